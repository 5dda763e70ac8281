add_library(worked_cases STATIC sheet.c)
target_link_libraries(worked_cases PUBLIC test_support)
target_link_libraries(tests_faults INTERFACE worked_cases tests_aot)
