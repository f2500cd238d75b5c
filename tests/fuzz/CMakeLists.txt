option(WICK_FUZZ "Build wick-fuzz with libFuzzer, which needs clang" OFF)

# The linker can replace what the libraries call only if they are static.
set(library $<IF:$<BOOL:${WICK_FUZZ}>,wick-models-static,wick-models>)

add_library(wick-fuzz-targets STATIC checks.c folder.c targets.c use_files.c use_text.c)
target_sources(wick-fuzz-targets PRIVATE arguments.c calls.c calls_models.c calls_networks.c calls_tensors.c)
target_include_directories(wick-fuzz-targets PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wick-fuzz-targets PUBLIC ${library} PkgConfig::WICK_UTF8PROC m)

# Runs inputs without libFuzzer, so that any build can check the targets or show a finding again.
add_executable(wick-fuzz-replay replay.c)
set_target_properties(wick-fuzz-replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(wick-fuzz-replay PRIVATE wick-fuzz-targets)

wick_test(random_calls wick-fuzz-targets test_random_calls.c)
wick_test(findings wick-models test_findings.c ../hub/scratch.c)

# Every build compiles these too, so that they stay in step.
add_library(wick-fuzz-entry OBJECT libfuzzer.c small_machine.c)
target_link_libraries(wick-fuzz-entry PUBLIC wick-fuzz-targets PkgConfig::WICK_JSON_C)

if(WICK_FUZZ)
    # The CPU's kernels are another target, and stay without the counters, which would make them ten times as slow.
    foreach(target wick wick-models wick-fuzz-targets)
        target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endforeach()

    add_executable(wick-fuzz)
    set_target_properties(wick-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_link_libraries(wick-fuzz PRIVATE wick-fuzz-entry)
    target_link_options(wick-fuzz PRIVATE -fsanitize=fuzzer)
    foreach(function mmap munmap wk_usable_memory malloc calloc aligned_alloc)
        target_link_options(wick-fuzz PRIVATE LINKER:--wrap=${function})
    endforeach()
endif()
