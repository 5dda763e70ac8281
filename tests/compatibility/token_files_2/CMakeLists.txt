# Token files whose meta.pkl gives the size of their ids. A later version changes none of them.
reel_add_test(compatibility/token_files_2 ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:nanogpt>)
