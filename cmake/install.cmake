# What `cmake --install` lays down, and the Debian package that `cpack` makes of it. Every path is
# relative, so the installed tree may be moved.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/reel)

install(DIRECTORY include/reel TYPE INCLUDE)
install(TARGETS reel_shared reel_static EXPORT reel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT reel NAMESPACE reel:: FILE reelConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(generated/reelConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/reelConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH library_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN private_libraries " " private_flags)
configure_file(cmake/reel.pc.in generated/reel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/reel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs/ TYPE DOC)

if(REEL_BUILD_APPS)
    file(RELATIVE_PATH program_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    # One path for both trees. CMake would pad the build's with empty entries, which mean "here".
    set_target_properties(nanogpt reel_program PROPERTIES
        INSTALL_RPATH "$ORIGIN;$ORIGIN/${program_to_library}" BUILD_WITH_INSTALL_RPATH ON)
    install(TARGETS nanogpt reel_program)
    install(DIRECTORY apps/nanogpt/configs DESTINATION ${CMAKE_INSTALL_DATADIR}/reel)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The reel project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "reel records a model, derives its gradients and compiles the whole training\n"
    "step into fused kernels for NVIDIA GPUs and for CPUs. This package has the\n"
    "library, its headers, and the programs nanogpt and reel.")
list(JOIN CPACK_PACKAGE_DESCRIPTION "" CPACK_PACKAGE_DESCRIPTION)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# dpkg cannot see what is opened or started at run time. Without a compiler the CPU is interpreted.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | clang, libc6-dev, libcurl4, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, libjansson-dev")
include(CPack)
