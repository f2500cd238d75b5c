cmake_minimum_required(VERSION 3.18)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    set(WICK_TOP_LEVEL ON)
else()
    set(WICK_TOP_LEVEL OFF)
    set(SKBUILD OFF) # another project's wheel is not Wick's
endif()

# pip cannot install system packages, so it stops with their names.
if(SKBUILD)
    execute_process(
        COMMAND ${CMAKE_COMMAND} -E env INSTALL_MISSING=no PYTHON=${Python_EXECUTABLE}
                sh ${CMAKE_CURRENT_LIST_DIR}/scripts/install-packages.sh wheel
        RESULT_VARIABLE lacking ERROR_VARIABLE names)
    if(lacking)
        message(FATAL_ERROR "${names}Install them with apt-get or brew, or your system's equivalents, and run pip again.")
    endif()
endif()

project(wick VERSION 0.1.0 LANGUAGES C)

option(WICK_MODELS "Build libwick-models and the wick command" ON)
option(WICK_CUDA "Build the CUDA driver if CUDA's headers are found" ON)
option(WICK_METAL_PRECOMPILE "Embed the common Metal kernels, compiled with xcrun" OFF)
option(WICK_PYTHON "Build the Python package if Python's headers are found" ${WICK_TOP_LEVEL})
option(WICK_TESTS "Build the tests, benchmarks and examples" ${WICK_TOP_LEVEL})
option(WICK_INSTALL "Make the rules for installing" ${WICK_TOP_LEVEL})
option(WICK_WERROR "Treat warnings as errors" OFF)
set(WICK_CPU_ISAS "avx512;avx2;neon;plain" CACHE STRING "The instruction sets to build CPU kernels for")
set(WICK_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(WICK_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    # A project that chose no build type keeps its own flags, and still gets optimized kernels.
    string(PREPEND CMAKE_C_FLAGS "${CMAKE_C_FLAGS_RELEASE} ")
endif()

if(WICK_TOP_LEVEL)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
elseif(NOT WICK_INSTALL AND NOT WICK_TESTS)
    # Another project builds only what it links.
    set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
if(WICK_WERROR)
    add_compile_options(-Werror)
endif()
if(WICK_SANITIZE)
    add_compile_options(-fsanitize=${WICK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${WICK_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig)

# Each folder adds its own sources and dependencies to one of the two libraries.
add_library(wick SHARED)
target_include_directories(wick PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_definitions(wick PRIVATE WK_VERSION="${PROJECT_VERSION}")
target_link_libraries(wick PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
foreach(folder core ops autograd nn cpu gpu)
    add_subdirectory(src/${folder})
endforeach()

add_subdirectory(sim)

if(WICK_MODELS)
    add_library(wick-models SHARED)
    target_include_directories(wick-models PRIVATE src)
    target_link_libraries(wick-models PUBLIC wick PRIVATE Threads::Threads m)
    foreach(folder formats text hub models)
        add_subdirectory(src/${folder})
    endforeach()
    add_subdirectory(cli)
    if(WICK_PYTHON)
        add_subdirectory(python)
    endif()
endif()

if(NOT SKBUILD)
    include(cmake/libraries.cmake)
endif()

if(WICK_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
    add_subdirectory(examples)
endif()

if(WICK_INSTALL AND NOT SKBUILD)
    include(cmake/install.cmake)
endif()
