# The folders here, or rooms, mirror those of the sources, to any depth.
#
# Every tests/ROOM/test_NAME.c is a cmocka program: the target test_ROOM_NAME (with _ for each / in
# ROOM), the file tests/ROOM/test_NAME in the build folder, and the test ROOM/NAME. It links
# reel_internal, so it can call internals.
#
# A room's other .c files are helpers, in the target tests_ROOM, for its tests and for those of the
# rooms inside it. A room that has a CMakeLists.txt says there what tests_ROOM holds or links.

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
    message(STATUS "reel: leaving out the tests, which need cmocka")
    return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC reel_internal PkgConfig::CMOCKA)

# reel_add_test(NAME COMMAND...): a test that finds the sources, the build and the kernel cache
# through its environment, and that is skipped if it exits with 77.
function(reel_add_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set(environment REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache
        REEL_SOURCE_DIR=${PROJECT_SOURCE_DIR} REEL_BUILD_DIR=${PROJECT_BINARY_DIR})
    set_tests_properties(${name} PROPERTIES
        SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

# reel_add_python_test(NAME SCRIPT ARGUMENT...): the same for a script in the calling room.
# It runs under the python3 that is on the PATH when the tests run.
function(reel_add_python_test name script)
    reel_add_test(${name} ${PROJECT_SOURCE_DIR}/tests/support/run_python
                  ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
endfunction()

function(reel_add_room room outer_helpers)
    string(REPLACE / _ stem ${room})
    file(GLOB programs CONFIGURE_DEPENDS ${room}/test_*.c)
    file(GLOB helpers CONFIGURE_DEPENDS ${room}/*.c)
    file(GLOB own_rules CONFIGURE_DEPENDS ${room}/CMakeLists.txt)
    list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
    if(helpers AND NOT own_rules)
        add_library(tests_${stem} STATIC ${helpers})
        target_link_libraries(tests_${stem} PUBLIC ${outer_helpers})
    else()
        add_library(tests_${stem} INTERFACE)
        target_link_libraries(tests_${stem} INTERFACE ${outer_helpers})
    endif()
    foreach(program IN LISTS programs)
        string(REGEX REPLACE ".*/test_(.*)\\.c$" "\\1" name ${program})
        add_executable(test_${stem}_${name} ${program})
        target_link_libraries(test_${stem}_${name} PRIVATE tests_${stem})
        # Its own code runs for less time than optimising it would take.
        target_compile_options(test_${stem}_${name} PRIVATE -O0)
        set_target_properties(test_${stem}_${name} PROPERTIES
            OUTPUT_NAME test_${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${room})
        reel_add_test(${room}/${name} test_${stem}_${name})
    endforeach()
    if(own_rules)
        add_subdirectory(${room})
    endif()
    reel_add_rooms_in(${room}/ tests_${stem})
endfunction()

function(reel_add_rooms_in folder outer_helpers)
    file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}*)
    # package/ holds a user's project, which is built apart.
    list(FILTER entries EXCLUDE REGEX "^(support|package)$|__pycache__")
    foreach(entry IN LISTS entries)
        if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${entry})
            reel_add_room(${entry} ${outer_helpers})
        endif()
    endforeach()
endfunction()

reel_add_rooms_in("" test_support)
