if(NOT TARGET nanogpt)
    message(FATAL_ERROR "The tests need the programs: turn REEL_BUILD_APPS on, or REEL_BUILD_TESTS off")
endif()

# These tests link the shared library, as the program does: its names may equal internal ones.
add_library(nanogpt_fixture STATIC
    fixture.c ../support/compare.c ../support/environment.c)
target_link_libraries(nanogpt_fixture PUBLIC nanogpt_parts reel::reel PkgConfig::CMOCKA)
set_target_properties(tests_nanogpt PROPERTIES INTERFACE_LINK_LIBRARIES nanogpt_fixture)
foreach(name train sample ranks)
    add_dependencies(test_nanogpt_${name} nanogpt)
endforeach()

add_executable(write_logits write_logits.c)
target_link_libraries(write_logits PRIVATE nanogpt_parts reel::reel)

find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    foreach(group Checkpoints Gpt2)
        string(TOLOWER nanogpt/pytorch_${group} name)
        add_test(NAME ${name}
                 COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/against_pytorch.py ${group})
        set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
            ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache;REEL_BUILD_DIR=${PROJECT_BINARY_DIR}")
    endforeach()
endif()
