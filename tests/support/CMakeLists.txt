add_library(wick-test-support STATIC array.c expect.c harness.c numbers.c reference_elementwise.c reference_layers.c)
target_sources(wick-test-support PRIVATE attention_problem.c blocks.c reference_attention.c)
target_include_directories(wick-test-support PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wick-test-support PUBLIC wick PkgConfig::CMOCKA m)

# The float64 arrays and loops take longer than the kernels that they check, and touch none of Wick's memory.
if(WICK_SANITIZE)
    set_source_files_properties(
        array.c expect.c numbers.c reference_attention.c reference_elementwise.c reference_layers.c
        PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-O3")
endif()

# wick_device_test(NAME [SOURCE...]) builds test_NAME.c into a program that tests the device in $WICK_TEST_DEVICE.
function(wick_device_test name)
    wick_test(${name} wick-test-support test_${name}.c ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# wick_kernel_test does the same, but registers the program as NAME.ISA for each of the CPU's instruction sets.
function(wick_kernel_test name)
    wick_test_program(${name} wick-test-support test_${name}.c ${ARGN})
    get_target_property(isas wick WICK_ISAS)
    list(TRANSFORM isas REPLACE avx512 "avx512bf16;avx512")
    foreach(isa ${isas})
        add_test(NAME ${name}.${isa} COMMAND test_${name})
        set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT WICK_CPU_ISA=${isa} SKIP_RETURN_CODE 77)
    endforeach()
endfunction()

option(WICK_TEST_EVERY_CASE "Run every case of the op tests on the simulator, not a sample" OFF)
find_program(WICK_CLANG NAMES clang++-19 clang++)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/kernels)

# The tests share their kernels, with those in Python too. Most spend far longer compiling them than running them,
# and the others set WICK_SIM_OPTIMIZE=1.
set(WICK_TEST_CACHE ${PROJECT_BINARY_DIR}/tests/cache CACHE PATH "Where the tests keep their compiled kernels")
set(simulator_settings WICK_CACHE=${WICK_TEST_CACHE})
if(NOT WICK_TEST_EVERY_CASE)
    list(APPEND simulator_settings WICK_SIM_OPTIMIZE=0)
endif()
set(WICK_SIMULATOR_SETTINGS ${simulator_settings} CACHE INTERNAL "The environment of a test that uses the simulator")

# wick_simulated_test(NAME COMMAND WORD... [SETTINGS NAME=VALUE...]) registers a test on metal-sim. The kernels that it
# uses are listed in the build's tests/kernels/NAME, for the dialect check.
function(wick_simulated_test name)
    cmake_parse_arguments(PARSE_ARGV 1 given "" "" "COMMAND;SETTINGS")
    if(NOT TARGET wick-metal-sim)
        return()
    elseif(NOT WICK_CLANG)
        add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: the simulator needs clang++")
        set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
        return()
    endif()

    # Sanitized kernels must be compiled anew, and slowly. The other tests are there for the host's code.
    if(WICK_SANITIZE MATCHES address AND (name MATCHES "^selftest" OR WICK_TEST_EVERY_CASE))
        list(APPEND given_SETTINGS WICK_SIM_ASAN=1)
    endif()
    add_test(NAME ${name} COMMAND sh -c [[: >"$WICK_METAL_LOG" && exec env "$@"]] sh
                                  WICK_TEST_DEVICE=metal-sim ${given_SETTINGS} ${given_COMMAND})
    set_tests_properties(${name} PROPERTIES
        LABELS metal-sim
        ENVIRONMENT "${WICK_SIMULATOR_SETTINGS};WICK_METAL_LOG=${PROJECT_BINARY_DIR}/tests/kernels/${name}")
    if(WICK_TEST_EVERY_CASE)
        set_tests_properties(${name} PROPERTIES TIMEOUT 7200)
    endif()
endfunction()

# wick_sampled_test(NAME SAMPLE [SETTING...]) registers test_NAME as NAME.metal-sim, where it runs one case in SAMPLE.
# Under sanitizers the self-test stands in for the samples.
function(wick_sampled_test name sample)
    if(WICK_TEST_EVERY_CASE)
        set(sample 1)
    elseif(WICK_SANITIZE AND sample GREATER 1)
        return()
    endif()
    wick_simulated_test(${name}.metal-sim COMMAND $<TARGET_FILE:test_${name}>
                        SETTINGS WICK_TEST_SAMPLE=${sample} ${ARGN})
endfunction()
