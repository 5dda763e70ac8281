add_library(test_scene STATIC scene.c)
target_link_libraries(test_scene PUBLIC test_support)
target_link_libraries(tests_autograd INTERFACE test_scene)
