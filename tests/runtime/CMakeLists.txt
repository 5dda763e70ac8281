add_library(runtime_models STATIC models.c)
target_link_libraries(runtime_models PUBLIC test_support)
target_link_libraries(tests_runtime INTERFACE runtime_models)

foreach(allocator malloc calloc realloc aligned_alloc posix_memalign strdup free)
    target_link_options(test_runtime_allocation PRIVATE LINKER:--wrap=${allocator})
endforeach()
