add_library(thread-jobs OBJECT jobs.c ../models/tiny_model.c ../hub/scratch.c)
target_include_directories(thread-jobs PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(thread-jobs PRIVATE TESTS="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(thread-jobs PUBLIC wick-models PkgConfig::CMOCKA)

wick_test(sharing thread-jobs test_sharing.c)
if(WICK_SANITIZE MATCHES thread AND CMAKE_SYSTEM_NAME STREQUAL Linux)
    target_sources(test_sharing PRIVATE dawdle.c)
endif()

# Listed in every build, so that clang-tidy finds its flags.
add_library(dawdle OBJECT EXCLUDE_FROM_ALL dawdle.c)

wick_test(fork thread-jobs test_fork.c ../hub/mock_hub.c)
string(COMPARE NOTEQUAL "${WICK_SANITIZE}" "" sanitized)
target_compile_definitions(test_fork PRIVATE IS_SANITIZED=${sanitized})
if(NOT WICK_SANITIZE)
    wick_simulated_test(fork.metal-sim COMMAND $<TARGET_FILE:test_fork>)
endif()

# Sanitizers replace the same functions.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT WICK_SANITIZE)
    wick_test(fork_locks wick-models test_fork_locks.c ../hub/scratch.c)
    target_link_libraries(test_fork_locks PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()
