# Every tests/ROOM/test_NAME.c is a cmocka program: the target test_ROOM_NAME, the file
# tests/ROOM/test_NAME in the build folder, and the test ROOM/NAME. It links reel_internal, so
# it can call internals.
#
# A room's other .c files are helpers for its tests, in the target tests_ROOM. A room that has a
# CMakeLists.txt says there what else tests_ROOM holds or links.

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
    message(STATUS "reel: leaving out the tests, which need cmocka")
    return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC reel_internal PkgConfig::CMOCKA)

function(reel_add_room_tests room)
    file(GLOB programs CONFIGURE_DEPENDS ${room}/test_*.c)
    file(GLOB helpers CONFIGURE_DEPENDS ${room}/*.c)
    file(GLOB own_rules CONFIGURE_DEPENDS ${room}/CMakeLists.txt)
    list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
    if(helpers AND NOT own_rules)
        add_library(tests_${room} STATIC ${helpers})
        target_link_libraries(tests_${room} PUBLIC test_support)
    else()
        add_library(tests_${room} INTERFACE)
        target_link_libraries(tests_${room} INTERFACE test_support)
    endif()
    foreach(program IN LISTS programs)
        string(REGEX REPLACE ".*/test_(.*)\\.c$" "\\1" name ${program})
        add_executable(test_${room}_${name} ${program})
        target_link_libraries(test_${room}_${name} PRIVATE tests_${room})
        set_target_properties(test_${room}_${name} PROPERTIES
            OUTPUT_NAME test_${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${room})
        add_test(NAME ${room}/${name} COMMAND test_${room}_${name})
        set_tests_properties(${room}/${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
            ENVIRONMENT "REEL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache;REEL_SOURCE_DIR=${PROJECT_SOURCE_DIR};REEL_BUILD_DIR=${PROJECT_BINARY_DIR}")
    endforeach()
    if(own_rules)
        add_subdirectory(${room})
    endif()
endfunction()

file(GLOB rooms CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(room IN LISTS rooms)
    if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${room} AND NOT room STREQUAL "support")
        reel_add_room_tests(${room})
    endif()
endforeach()
