# The model and the program's parts are libraries that see only reel's public headers, so that the
# benchmark and the tests can link them with either build of reel.

pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(CURL REQUIRED libcurl) # its header only: it is opened when a download starts

file(GLOB_RECURSE parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM parts main.c)
add_library(nanogpt_parts STATIC ${parts})
target_include_directories(nanogpt_parts PUBLIC .)
target_include_directories(nanogpt_parts SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(nanogpt_parts PUBLIC
    lm_models apps_common PkgConfig::JANSSON PkgConfig::PCRE2 Threads::Threads ${CMAKE_DL_LIBS})

add_executable(nanogpt main.c)
target_link_libraries(nanogpt PRIVATE nanogpt_parts reel::reel)
