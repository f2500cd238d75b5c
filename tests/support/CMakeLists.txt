add_library(wick-test-support STATIC array.c expect.c harness.c numbers.c reference_elementwise.c reference_layers.c)
target_include_directories(wick-test-support PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wick-test-support PUBLIC wick PkgConfig::CMOCKA m)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(WICK_TEST_ISAS avx512bf16 avx512 avx2 plain PARENT_SCOPE)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(WICK_TEST_ISAS neon plain PARENT_SCOPE)
else()
    set(WICK_TEST_ISAS plain PARENT_SCOPE)
endif()

# wick_device_test(NAME [SOURCE...]) builds test_NAME.c into a program that tests the device in $WICK_TEST_DEVICE.
function(wick_device_test name)
    wick_test(${name} wick-test-support test_${name}.c ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# wick_kernel_test does the same, but registers the program as NAME.ISA for each of the CPU's instruction sets.
function(wick_kernel_test name)
    wick_test_program(${name} wick-test-support test_${name}.c ${ARGN})
    foreach(isa ${WICK_TEST_ISAS})
        add_test(NAME ${name}.${isa} COMMAND test_${name})
        set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT WICK_CPU_ISA=${isa} SKIP_RETURN_CODE 77)
    endforeach()
endfunction()
