pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The time limit, in seconds, of every test that sets none of its own.
file(WRITE ${PROJECT_BINARY_DIR}/CTestConfiguration.ini "TimeOut: 300\n")

# Listed in every build, so that clang-tidy finds its flags.
add_library(quiet-forks OBJECT EXCLUDE_FROM_ALL support/quiet_forks.c)

# wick_test_program(NAME LIBRARY SOURCE...) builds one cmocka program, build/tests/test_NAME.
function(wick_test_program name library)
    add_executable(test_${name} ${ARGN})
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(test_${name} PRIVATE ${library} PkgConfig::CMOCKA Threads::Threads m)
    if(WICK_SANITIZE MATCHES address AND CMAKE_SYSTEM_NAME STREQUAL Linux)
        target_link_libraries(test_${name} PRIVATE quiet-forks)
    endif()
endfunction()

# wick_test(NAME LIBRARY SOURCE...) builds it and registers it.
function(wick_test name library)
    wick_test_program(${name} "${library}" ${ARGN})
    add_test(NAME ${name} COMMAND test_${name})
endfunction()

add_subdirectory(support)
add_subdirectory(core)
add_subdirectory(ops)
add_subdirectory(autograd)
add_subdirectory(custom)
add_subdirectory(nn)
add_subdirectory(gpu)
add_subdirectory(distributed)
add_subdirectory(sim)
if(TARGET wick-metal-sim)
    add_subdirectory(metal)
endif()
if(WICK_MODELS)
    foreach(folder formats text hub models faults threads install limits fuzz)
        add_subdirectory(${folder})
    endforeach()
endif()
if(TARGET wick-sim-kernels)
    include(sim/test_kernels.cmake)
endif()
