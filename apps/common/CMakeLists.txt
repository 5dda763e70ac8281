add_library(apps_common STATIC options.c)
target_include_directories(apps_common PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
