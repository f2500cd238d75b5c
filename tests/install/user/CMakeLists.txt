# A user's project. It fetches Wick from WICK_GIT if that is set, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES C CXX)

if(WICK_GIT)
    include(FetchContent)
    FetchContent_Declare(wick GIT_REPOSITORY ${WICK_GIT} GIT_TAG main)
    FetchContent_MakeAvailable(wick)
else()
    find_package(wick 0.1 REQUIRED)
endif()

# With no kind given, to show that Wick leaves the project's default alone.
add_library(own tensors.c)
target_link_libraries(own PRIVATE wick::wick)

foreach(kind "" _static)
    add_executable(tensors${kind} tensors.c)
    target_link_libraries(tensors${kind} PRIVATE wick::wick${kind})

    foreach(language c cpp)
        add_executable(story_${language}${kind} story.${language})
        target_link_libraries(story_${language}${kind} PRIVATE wick::models${kind})
    endforeach()
    target_compile_features(story_cpp${kind} PRIVATE cxx_std_17)
endforeach()

enable_testing()
install(TARGETS story_c_static)
