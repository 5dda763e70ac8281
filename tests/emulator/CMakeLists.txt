# The emulator is part of every test program, and exported to the kernels that they load.

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
target_sources(test_support PRIVATE ${sources})
target_compile_definitions(test_support PRIVATE EMULATOR_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_options(test_support INTERFACE LINKER:--export-dynamic-symbol=emulator_*)

add_test(NAME emulator/self_check COMMAND sh -c
    "\"$0/compile\" 90 \"$0/self_check.cu\" self_check -fsanitize=address && ./self_check"
    ${CMAKE_CURRENT_SOURCE_DIR})
