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

reel_add_python_test(nanogpt/pytorch_checkpoints against_pytorch.py Checkpoints)
reel_add_python_test(nanogpt/pytorch_gpt2 against_pytorch.py Gpt2)
