foreach(allocator malloc calloc realloc aligned_alloc posix_memalign strdup free)
    target_link_options(test_runtime_compile_allocation PRIVATE LINKER:--wrap=${allocator})
endforeach()
