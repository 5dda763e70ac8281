add_library(runtime_models STATIC models.c)
target_link_libraries(runtime_models PUBLIC test_support)
target_link_libraries(tests_runtime INTERFACE runtime_models)

target_link_options(test_runtime_allocation PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=strdup,--wrap=free)
