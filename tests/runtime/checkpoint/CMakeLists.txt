add_executable(copy_checkpoint copy_checkpoint.c)
target_link_libraries(copy_checkpoint PRIVATE reel::reel)
set_target_properties(copy_checkpoint PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
reel_add_python_test(runtime/checkpoint/safetensors_peer
                     safetensors_peer.py $<TARGET_FILE:copy_checkpoint>)
reel_add_python_test(runtime/checkpoint/torch_peer torch_peer.py $<TARGET_FILE:copy_checkpoint>)
target_link_libraries(test_runtime_checkpoint_load PRIVATE tests_formats)
