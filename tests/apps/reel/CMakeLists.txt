# These look inside the library, so they do without the fixture of the other programs.
set_target_properties(tests_apps_reel PROPERTIES
    INTERFACE_LINK_LIBRARIES "reel_workloads;apps_options;test_support")
add_dependencies(test_apps_reel_program reel_program)

add_executable(small_losses small_losses.c)
target_link_libraries(small_losses PRIVATE reel_workloads reel::reel)
set_target_properties(small_losses PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
reel_add_python_test(apps/reel/peers peers_agree.py $<TARGET_FILE:small_losses>)
