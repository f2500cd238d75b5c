foreach(name attention copy elementwise linear norms positions selection)
    wick_kernel_test(${name})
endforeach()
wick_device_test(large)
