pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

# The reel program needs the options alone, and so does without utf8proc.
add_library(apps_options STATIC options.c)
target_include_directories(apps_options PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_library(apps_common STATIC errors.c files.c gzip.c json.c pool.c unicode.c)
target_link_libraries(apps_common PUBLIC
    apps_options reel_formats reel::reel PkgConfig::UTF8PROC PkgConfig::ZLIB)
