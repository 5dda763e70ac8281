# All but main() is a library, so that the tests can link it.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM parts main.c)
# Before it opens a context it must know if it is one of several ranks, by the library's own rules.
add_library(nanogpt_parts STATIC ${parts} ${PROJECT_SOURCE_DIR}/dist/launcher.c)
target_link_libraries(nanogpt_parts PUBLIC lm)

add_executable(nanogpt main.c)
target_link_libraries(nanogpt PRIVATE nanogpt_parts reel::reel)
