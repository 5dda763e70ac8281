# Version 3 of nanogpt's checkpoint. A later version changes none of these files.
reel_add_test(compatibility/nanogpt_3 ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:nanogpt>)
