add_library(random_programs STATIC generator.c steps_layout.c steps_numeric.c steps_scan.c
            steps_spatial.c)
target_link_libraries(random_programs PUBLIC test_support)
target_link_libraries(tests_fuzz INTERFACE random_programs tests_aot)
