target_link_libraries(tests_workloads INTERFACE reel_workloads reel::static)
