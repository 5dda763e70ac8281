# PyTorch as an outside oracle. Compiling every case takes a minute, so a plain test run compiles a
# share of them; run.py with no options compiles them all.
set(REEL_PYTHON python3 CACHE STRING "A Python that has PyTorch, for the comparison with it")
find_program(oracle_python NAMES $ENV{REEL_PYTHON} ${REEL_PYTHON} NO_CACHE)

function(reel_add_oracle name)
    add_test(NAME oracle/${name} COMMAND ${oracle_python} -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py
             $<TARGET_FILE:reel_shared> ${ARGN})
    set_tests_properties(oracle/${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
        ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endfunction()

# Python cannot load a library that was built with a sanitizer.
if(oracle_python AND NOT REEL_SANITIZE)
    reel_add_oracle(eager --mode eager)
    reel_add_oracle(compiled --parts gpt f32 --share 0/8)
endif()
