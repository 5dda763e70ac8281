# PyTorch as an outside oracle. Compiling every case takes a minute, so a plain test run compiles a
# share of them; run.py with no options compiles them all.
find_package(Python3 QUIET COMPONENTS Interpreter)

function(reel_add_oracle name)
    add_test(NAME oracle/${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py
             $<TARGET_FILE:reel_shared> ${ARGN})
    set_tests_properties(oracle/${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
        ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endfunction()

# Python cannot load a library that was built with a sanitizer.
if(Python3_FOUND AND NOT REEL_SANITIZE)
    reel_add_oracle(eager --mode eager)
    reel_add_oracle(compiled --parts gpt f32 --share 0/8)
endif()
