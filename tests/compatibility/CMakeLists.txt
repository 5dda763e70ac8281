# What version 1 promised. A later version adds files beside these, and changes none of them.

add_executable(program_1 program_1.c interface_1.c)
target_link_libraries(program_1 PRIVATE reel::reel m)
add_test(NAME compatibility/program_1
         COMMAND program_1 ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint_1.safetensors)
add_test(NAME compatibility/nanogpt_1
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/nanogpt_1 $<TARGET_FILE:nanogpt>)
set_tests_properties(compatibility/program_1 compatibility/nanogpt_1 PROPERTIES TIMEOUT 600
    ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
