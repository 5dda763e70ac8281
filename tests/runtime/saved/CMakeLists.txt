add_library(saved_sequence STATIC sequence.c ../../formats/samples.c)
target_link_libraries(saved_sequence PUBLIC tests_runtime)
target_link_libraries(tests_runtime_saved INTERFACE saved_sequence)
