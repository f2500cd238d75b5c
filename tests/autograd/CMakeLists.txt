foreach(name gradients gradient_memory custom_gradients)
    wick_device_test(${name})
endforeach()
wick_sampled_test(gradients 1)
