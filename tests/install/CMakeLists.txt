# A user's project, which check.sh builds against an installed Wick.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES C)

find_package(wick 0.1 REQUIRED)

add_executable(with-core user.c)
target_link_libraries(with-core PRIVATE wick::wick)

add_executable(with-models user.c)
target_compile_definitions(with-models PRIVATE USE_MODELS)
target_link_libraries(with-models PRIVATE wick::models)
