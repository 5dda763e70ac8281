# The models see only reel's public headers, so that the benchmark, the examples and the tests can
# link them with either build of reel.
add_library(lm_models STATIC models/gpt.c models/llama.c)
target_include_directories(lm_models PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(lm_models PUBLIC m)
