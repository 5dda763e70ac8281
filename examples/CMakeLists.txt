# Each example is one file that checks its own result, and so is also a test. The tutorial's code
# blocks, joined in order, are one more.

set(tutorial ${CMAKE_CURRENT_BINARY_DIR}/tutorial.c)
add_custom_command(
    OUTPUT ${tutorial}
    COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/tutorial.md -DOUTPUT=${tutorial}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_code.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/docs/tutorial.md extract_code.cmake
    VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS sources tutorial)
    get_filename_component(name ${source} NAME_WE)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE reel::reel m)
    set_target_properties(example_${name} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME examples/${name} COMMAND example_${name})
    set_tests_properties(examples/${name} PROPERTIES TIMEOUT 600
        ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endforeach()
