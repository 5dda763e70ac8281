# A user's project. With REEL_URL it fetches reel, and otherwise it finds the installed one.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(REEL_URL)
    include(FetchContent)
    FetchContent_Declare(reel GIT_REPOSITORY ${REEL_URL} GIT_TAG ${REEL_TAG})
    FetchContent_MakeAvailable(reel)
else()
    find_package(reel 1 REQUIRED)
endif()

add_executable(train train.c)
target_link_libraries(train PRIVATE reel::reel)
add_executable(train_static train.c)
target_link_libraries(train_static PRIVATE reel::static)
