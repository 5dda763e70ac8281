# The models see only reel's public headers, so that the benchmark, the examples and the tests can
# link them with either build of reel.
add_library(lm_models STATIC models/gpt.c models/layers.c models/llama.c)
target_include_directories(lm_models PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(lm_models PUBLIC m)

pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(CURL REQUIRED libcurl) # its header only: it is opened when a download starts

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
get_target_property(models lm_models SOURCES)
list(REMOVE_ITEM sources ${models})
add_library(lm STATIC ${sources})
target_include_directories(lm SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(lm PUBLIC
    lm_models apps_common PkgConfig::PCRE2 Threads::Threads ${CMAKE_DL_LIBS})
