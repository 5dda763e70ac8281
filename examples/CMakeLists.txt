# Each example is one file that checks its own result, and so is also a test. The C blocks of
# the tutorial, joined in order, are one more, and so are the README's.

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(page docs/tutorial.md README.md)
    get_filename_component(name ${page} NAME_WE)
    string(TOLOWER ${name} name)
    add_custom_command(
        OUTPUT ${name}.c
        COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/${page} -DOUTPUT=${name}.c
                -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_code.cmake
        DEPENDS ${PROJECT_SOURCE_DIR}/${page} extract_code.cmake
        VERBATIM)
    list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endforeach()

foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE reel::reel m)
    set_target_properties(example_${name} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME examples/${name} COMMAND example_${name})
    set_tests_properties(examples/${name} PROPERTIES TIMEOUT 600
        ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endforeach()
target_link_libraries(example_llama PRIVATE lm_models)

# Python exports its model and checks its result.
add_executable(example_fine_tune pytorch/fine_tune.c)
target_include_directories(example_fine_tune PRIVATE .)
target_link_libraries(example_fine_tune PRIVATE reel::reel m)
set_target_properties(example_fine_tune PROPERTIES
    OUTPUT_NAME fine_tune RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
if(COMMAND reel_add_python_test)
    reel_add_python_test(examples/round_trip pytorch/round_trip.py $<TARGET_FILE:example_fine_tune>)
endif()

# The tutorial is C++ too. tests/package/check runs such a program.
foreach(standard 11 20)
    add_test(NAME examples/tutorial_as_c++${standard}
             COMMAND c++ -x c++ -std=c++${standard} -pedantic -Wall -Wextra -Werror -fsyntax-only
                     -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_BINARY_DIR}/tutorial.c)
endforeach()
