# The simulator's kernel compiler and scheduler, without the Metal objects around them.
foreach(part asan cache compile library run simd sources)
    wick_test(kernels_${part} wick-sim-kernels
        ${CMAKE_CURRENT_LIST_DIR}/test_kernels_${part}.c ${CMAKE_CURRENT_LIST_DIR}/test_kernels_support.c)
    target_include_directories(test_kernels_${part} PRIVATE ${PROJECT_SOURCE_DIR}/sim)
    set_tests_properties(kernels_${part} PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT WICK_CACHE=${PROJECT_BINARY_DIR}/tests/kernel-cache)
endforeach()
target_compile_definitions(test_kernels_sources PRIVATE KERNEL_FOLDER="${PROJECT_SOURCE_DIR}/src/gpu/kernels")
