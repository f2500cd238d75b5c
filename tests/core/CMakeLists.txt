foreach(name capture devices errors interop ownership printing threads views)
    wick_device_test(${name})
    wick_sampled_test(${name} 1)
endforeach()
foreach(name fused_linears fused_rope)
    wick_kernel_test(${name} scenario.c)
    wick_sampled_test(${name} 40)
endforeach()

# It watches the process's size, in which ASan would keep all that the simulator frees.
if(WICK_SANITIZE AND TEST devices.metal-sim)
    set_property(TEST devices.metal-sim APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=2)
endif()
