# PyTorch as an outside oracle. Compiling every case takes a minute, so a plain test run compiles a
# share of them; run.py with no options compiles them all.

function(reel_add_oracle name)
    reel_add_python_test(oracle/${name} run.py $<TARGET_FILE:reel_shared> ${ARGN})
endfunction()

# Python cannot load a library that was built with a sanitizer.
if(NOT REEL_SANITIZE)
    reel_add_oracle(eager --mode eager)
    reel_add_oracle(compiled --parts gpt f32 edges --share 0/8)
endif()
