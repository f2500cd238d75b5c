foreach(name attention copy elementwise linear norms positions selection)
    wick_kernel_test(${name})
endforeach()
wick_device_test(large)

# The simulator compiles each kernel that a case needs, so tests of many kernels get a thinner sample.
wick_sampled_test(attention 40)
wick_sampled_test(copy 40)
wick_sampled_test(elementwise 200)
wick_sampled_test(linear 40)
wick_sampled_test(norms 40)
wick_sampled_test(positions 40)
wick_sampled_test(selection 40)
