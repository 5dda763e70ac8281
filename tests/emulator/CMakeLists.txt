# The emulator is part of every test program, and exported to the kernels that they load.

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
target_sources(test_support PRIVATE ${sources})
target_compile_definitions(test_support PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
target_link_options(test_support INTERFACE LINKER:--export-dynamic-symbol=emulator_*)

# The matrix units check their own addresses, and are most of an emulated matmul's time.
set_source_files_properties(tensor_cores.c TARGET_DIRECTORY test_support PROPERTIES
    COMPILE_OPTIONS "-O2;-fno-sanitize=all")

add_test(NAME emulator/self_check COMMAND sh -c
    "\"$0/compile\" 90 \"$0/self_check.cu\" self_check -fsanitize=address && ./self_check"
    ${CMAKE_CURRENT_SOURCE_DIR})

# reel_test_emulated(TEST CARD ARGUMENT...): runs a test a second time, through the CUDA emitter.
function(reel_test_emulated test card)
    string(REPLACE / _ program test_${test})
    reel_add_test(emulated/${test}/${card} ${program} ${ARGN})
    set_property(TEST emulated/${test}/${card} APPEND PROPERTY
                 ENVIRONMENT REEL_TEST_DEVICE=emulated:${card})
endfunction()

reel_test_emulated(inductor/indexing/scatter sm_90)
reel_test_emulated(inductor/indexing/scans sm_75)
reel_test_emulated(inductor/emit/kernels sm_90)
reel_test_emulated(inductor/emit/tiles sm_90)
reel_test_emulated(inductor/matmul/matmul sm_90)
reel_test_emulated(inductor/matmul/grouped sm_90 test_rows_*)
reel_test_emulated(inductor/matmul/grouped sm_75 test_narrow_operands)
reel_test_emulated(inductor/matmul/heads sm_90 test_any_*)
reel_test_emulated(inductor/matmul/fp8 sm_90)
reel_test_emulated(inductor/matmul/activations sm_90)
reel_test_emulated(inductor/attention/full_card sm_90 short_heads_hold_*)
reel_test_emulated(inductor/attention/gradient_riders sm_90 test_two_passes_*)
reel_test_emulated(inductor/convolution/convolution sm_90)
reel_test_emulated(inductor/convolution/depthwise sm_90)
reel_test_emulated(inductor/convolution/windows sm_90)
reel_test_emulated(fuzz/programs sm_90 0 100)
reel_test_emulated(inductor/scan/scan sm_90 layers_*)
reel_test_emulated(inductor/scan/resident sm_90)
reel_test_emulated(inductor/indexing/ctc_paths sm_90)
