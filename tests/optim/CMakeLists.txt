target_link_libraries(tests_optim INTERFACE test_scene)
# The app's model is the yardstick, whether or not the app is built.
target_sources(test_optim_fusion PRIVATE
    ${PROJECT_SOURCE_DIR}/apps/lm/models/gpt.c ${PROJECT_SOURCE_DIR}/apps/lm/models/layers.c)
