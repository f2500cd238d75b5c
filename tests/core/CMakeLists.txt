foreach(name capture errors interop ownership printing views)
    wick_device_test(${name})
    wick_sampled_test(${name} 1)
endforeach()
foreach(name devices threads)
    wick_device_test(${name})
    wick_sampled_test(${name} 1 WICK_SIM_OPTIMIZE=1)
endforeach()
wick_device_test(trace trace_events.c)
wick_sampled_test(trace 1)
foreach(name fused_linears fused_rope)
    wick_kernel_test(${name} scenario.c)
    wick_sampled_test(${name} 40)
endforeach()
wick_kernel_test(fused_chains program.c)
wick_device_test(graph_memory program.c)

# A program takes a dozen kernels, so by default the simulator gets one. The self-test has more chains.
if(WICK_TEST_EVERY_CASE)
    wick_sampled_test(fused_chains 1)
elseif(NOT WICK_SANITIZE)
    wick_simulated_test(fused_chains.metal-sim
        COMMAND $<TARGET_FILE:test_fused_chains> an_expression_is_one_step SETTINGS WICK_TEST_SAMPLE=1000)
endif()

# It watches the process's size, in which ASan would keep all that the simulator frees.
if(WICK_SANITIZE AND TEST devices.metal-sim)
    set_property(TEST devices.metal-sim APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=2)
endif()
