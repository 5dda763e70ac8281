add_executable(test_sharded_1 program.c)
target_link_libraries(test_sharded_1 PRIVATE reel::reel m)
reel_add_test(compatibility/sharded_1 test_sharded_1 read ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint)
