add_library(runtime_models STATIC models.c)
target_link_libraries(runtime_models PUBLIC test_support)
target_link_libraries(tests_runtime INTERFACE runtime_models)

foreach(allocator malloc calloc realloc aligned_alloc posix_memalign strdup free)
    target_link_options(test_runtime_allocation PRIVATE LINKER:--wrap=${allocator})
endforeach()

add_executable(copy_checkpoint copy_checkpoint.c)
target_link_libraries(copy_checkpoint PRIVATE reel::reel)
set_target_properties(copy_checkpoint PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    add_test(NAME runtime/safetensors_peer COMMAND Python3::Interpreter -B
             ${CMAKE_CURRENT_SOURCE_DIR}/safetensors_peer.py $<TARGET_FILE:copy_checkpoint>)
    set_tests_properties(runtime/safetensors_peer PROPERTIES SKIP_RETURN_CODE 77)
endif()
