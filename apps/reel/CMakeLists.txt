# The workloads are a library of their own, so that tests can compile them too.
file(GLOB workloads CONFIGURE_DEPENDS workloads/*.c)
add_library(reel_workloads STATIC ${workloads})
target_link_libraries(reel_workloads PUBLIC lm_models)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(reel_program ${sources})
target_link_libraries(reel_program PRIVATE
    reel_workloads apps_options reel::reel PkgConfig::JANSSON m)
set_target_properties(reel_program PROPERTIES OUTPUT_NAME reel)
