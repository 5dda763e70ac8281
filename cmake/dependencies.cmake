# What the library needs from the system, gathered in the target reel_dependencies.
# NVRTC, cuBLASLt, cuDNN, NCCL and MPI are opened at run time, so none is linked.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_library(reel_dependencies INTERFACE)
target_link_libraries(reel_dependencies INTERFACE
    PkgConfig::JANSSON Threads::Threads ${CMAKE_DL_LIBS} m)
# The same as plain flags, for those who link the installed libreel.a.
set(private_libraries ${JANSSON_LDFLAGS} -lpthread -ldl -lm)

if(REEL_CUDA)
    find_package(CUDAToolkit 12.8 QUIET)
endif()
if(REEL_CUDA AND CUDAToolkit_FOUND)
    set(REEL_WITH_CUDA ON)
    list(PREPEND private_libraries ${CUDA_cudart_static_LIBRARY} -lrt)
    target_link_libraries(reel_dependencies INTERFACE CUDA::cudart_static)
    target_compile_definitions(reel_dependencies INTERFACE REEL_WITH_CUDA)
    message(STATUS "reel: building for GPUs and CPUs, with CUDA ${CUDAToolkit_VERSION}")
else()
    message(STATUS "reel: building for CPUs only; GPUs need the CUDA toolkit, 12.8 or later")
endif()
