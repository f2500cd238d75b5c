wick_test(disk_cache "" test_disk_cache.c ${PROJECT_SOURCE_DIR}/src/gpu/disk_cache.c)

set(chain_sources core/op_table.c gpu/chain_source.c gpu/operands.c)
list(TRANSFORM chain_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(print_chain print_chain.c ${chain_sources})
target_include_directories(print_chain PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(print_chain PRIVATE wick wick-gpu-text ${CMAKE_DL_LIBS})
set_target_properties(print_chain PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(NOT WICK_HAS_CUDA)
    add_test(NAME cuda_host COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this build has no CUDA driver")
    set_tests_properties(cuda_host PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
    return()
endif()

set(gemm_sources core/view.c gpu/operands.c gpu/ops/gemm.c gpu/cuda/gemm.c)
list(TRANSFORM gemm_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
wick_test(cuda_gemm wick test_cuda_gemm.c fake_cublas.c ${gemm_sources})
target_include_directories(test_cuda_gemm SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})

# Linked under the real library's name, it is what the driver's dlopen finds. It has a folder to itself, so that no
# other program does.
add_library(fake-cuda SHARED fake_cuda.c)
target_include_directories(fake-cuda PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src
                                             ${PROJECT_SOURCE_DIR}/include)
target_include_directories(fake-cuda SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})
set_target_properties(fake-cuda PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

if(WICK_HAS_NVTX)
    add_library(fake-nsight SHARED fake_nsight.c)
    target_include_directories(fake-nsight SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})
    set_target_properties(fake-nsight PROPERTIES
        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    wick_test(nvtx "wick-test-support;fake-nsight" test_nvtx.c)
    set_tests_properties(nvtx PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT NVTX_INJECTION64_PATH=${CMAKE_CURRENT_BINARY_DIR}/libfake-nsight.so)
else()
    add_test(NAME nvtx COMMAND ${CMAKE_COMMAND} -E echo "Skipped: CUDA's headers lack nvtx3/nvToolsExt.h")
    set_tests_properties(nvtx PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
endif()

wick_test_program(cuda_host "wick;fake-cuda" test_cuda_host.c)

# Nearly all of their time is NVRTC's, and nothing runs its code.
set(cache WICK_CACHE=${WICK_TEST_CACHE} WICK_CUDA_QUICK_COMPILE=1)
add_test(NAME cuda_host.sm_90 COMMAND test_cuda_host 90)
set_tests_properties(cuda_host.sm_90 PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${cache}")

# The simulator takes the same host code through the sanitizers.
if(NOT WICK_SANITIZE)
    add_test(NAME cuda_host.sm_75_portable COMMAND test_cuda_host 75)
    set_tests_properties(cuda_host.sm_75_portable PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT "${cache};WICK_CUDA_PORTABLE=1")
    add_test(NAME cuda_host.sm_75_tiled COMMAND test_cuda_host 75)
    set_tests_properties(cuda_host.sm_75_tiled PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT "${cache};WICK_CUDA_PORTABLE=2")
endif()

add_test(NAME cuda_host.unknown_architecture COMMAND test_cuda_host 999)
set_tests_properties(cuda_host.unknown_architecture PROPERTIES
    PASS_REGULAR_EXPRESSION "sm_999, which this release of NVRTC does not compile for"
    SKIP_REGULAR_EXPRESSION "was not found")
