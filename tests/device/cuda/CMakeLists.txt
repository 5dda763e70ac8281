if(NOT REEL_WITH_CUDA)
    return()
endif()

add_executable(older_drivers older_drivers.c)
target_link_libraries(older_drivers PRIVATE test_support)
set_target_properties(older_drivers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(faked cudaDriverGetVersion cudaGetDeviceCount cudaGetDeviceProperties cudaSetDevice
        cudaStreamCreateWithFlags cudaStreamDestroy cudaGetDriverEntryPointByVersion
        cudaDeviceGetAttribute cudaMemGetInfo cudaLibraryLoadData cudaLibraryGetKernelCount
        cudaLaunchKernelExC rtc_open cublas_open dnn_open)
    target_link_options(older_drivers PRIVATE LINKER:--wrap=${faked})
endforeach()
reel_add_test(device/cuda/older_drivers older_drivers)

list(GET CUDAToolkit_INCLUDE_DIRS 0 toolkit_headers)
reel_add_test(device/cuda/entry_points ${CMAKE_CURRENT_SOURCE_DIR}/entry_points ${toolkit_headers})
