if(NOT TARGET nanogpt)
    message(FATAL_ERROR "The tests need the programs: turn REEL_BUILD_APPS on, or REEL_BUILD_TESTS off")
endif()

# These tests link the shared library, as the programs do: their names may equal internal ones.
add_library(apps_fixture STATIC
    fixture.c mock_hub.c ../formats/samples.c ../support/compare.c ../support/environment.c
    ../support/shares.c)
target_link_libraries(apps_fixture PUBLIC nanogpt_parts reel::reel PkgConfig::CMOCKA)
set_target_properties(tests_apps PROPERTIES INTERFACE_LINK_LIBRARIES apps_fixture)
