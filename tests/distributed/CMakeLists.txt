set(launch ${CMAKE_CURRENT_SOURCE_DIR}/launch.sh)

# wick_group_test(NAME MPI RANKS COMMAND...) runs the command under that MPI's mpirun.
function(wick_group_test name mpi ranks)
    add_test(NAME ${name} COMMAND ${launch} ${mpi} ${ranks} ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

foreach(name collectives data_parallel)
    wick_device_test(${name})
    foreach(ranks 1 2 3)
        wick_group_test(${name}.openmpi_${ranks} openmpi ${ranks} $<TARGET_FILE:test_${name}>)
    endforeach()
endforeach()
wick_group_test(collectives.mpich_2 mpich 2 $<TARGET_FILE:test_collectives>)

wick_simulated_test(data_parallel.metal-sim COMMAND ${launch} openmpi 2 $<TARGET_FILE:test_data_parallel> "a_captured_*")
if(TEST data_parallel.metal-sim)
    set_tests_properties(data_parallel.metal-sim PROPERTIES SKIP_RETURN_CODE 77)
endif()

wick_group_test(example_train_parallel openmpi 2
                sh -c [[exec "$0" "${WICK_TEST_DEVICE:-cpu}"]] $<TARGET_FILE:example_train_parallel>)
set_tests_properties(example_train_parallel PROPERTIES
    PASS_REGULAR_EXPRESSION "step 300: loss 0[.]00[0-9]+ over 2 ranks" FAIL_REGULAR_EXPRESSION "Sanitizer")

# The stand-in is built with NVIDIA's header, against which it checks Wick's own declarations.
if(WICK_HAS_CUDA)
    find_path(WICK_NCCL_INCLUDE nccl.h HINTS ${WICK_CUDA_INCLUDE})
endif()
if(NOT WICK_NCCL_INCLUDE)
    add_test(NAME nccl_host COMMAND ${CMAKE_COMMAND} -E echo "Skipped: it needs the CUDA driver and nccl.h")
    set_tests_properties(nccl_host PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
    return()
endif()

add_library(fake-nccl SHARED fake_nccl.c)
target_include_directories(fake-nccl PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(fake-nccl SYSTEM PRIVATE ${WICK_NCCL_INCLUDE} ${WICK_CUDA_INCLUDE})
target_link_libraries(fake-nccl PRIVATE fake-cuda)
set_target_properties(fake-nccl PROPERTIES
    OUTPUT_NAME nccl SOVERSION 2 C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

wick_test_program(nccl_host "wick-test-support;fake-cuda;fake-nccl" test_nccl_host.c)
foreach(gpus own shared)
    wick_group_test(nccl_host.${gpus}_gpus openmpi 2 $<TARGET_FILE:test_nccl_host> ${gpus})
    set_tests_properties(nccl_host.${gpus}_gpus PROPERTIES ENVIRONMENT WICK_CACHE=${PROJECT_BINARY_DIR}/tests/gpu/cache)
endforeach()
