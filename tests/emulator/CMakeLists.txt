# The emulator is part of every test program, and exported to the kernels that they load.

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
target_sources(test_support PRIVATE ${sources})
target_compile_definitions(test_support PRIVATE EMULATOR_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_options(test_support INTERFACE LINKER:--export-dynamic-symbol=emulator_*)

add_test(NAME emulator/self_check COMMAND sh -c
    "\"$0/compile\" 90 \"$0/self_check.cu\" self_check -fsanitize=address && ./self_check"
    ${CMAKE_CURRENT_SOURCE_DIR})

# Test programs that run a second time, through the CUDA emitter.
function(reel_test_emulated room name card)
    add_test(NAME emulated/${room}/${name}/${card} COMMAND test_${room}_${name})
    set_tests_properties(emulated/${room}/${name}/${card} PROPERTIES TIMEOUT 600
        ENVIRONMENT "REEL_TEST_DEVICE=emulated:${card};REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endfunction()

reel_test_emulated(inductor scatter sm_90)
reel_test_emulated(inductor scans sm_75)
reel_test_emulated(inductor kernels sm_90)
reel_test_emulated(inductor matmul sm_90)
reel_test_emulated(inductor tuning sm_90)
reel_test_emulated(partition budget sm_90)
