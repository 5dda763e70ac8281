# These look inside the library, so they do without the fixture of the other programs.
set_target_properties(tests_apps_reel PROPERTIES
    INTERFACE_LINK_LIBRARIES "reel_workloads;apps_options;test_support")
add_dependencies(test_apps_reel_program reel_program)
