wick_device_test(custom_ops)
wick_sampled_test(custom_ops 1)

if(TARGET wick-metal-sim AND WICK_CLANG)
    wick_test(metal_handles "wick-test-support;wick-metal-sim" test_metal_handles.c)
    set_tests_properties(metal_handles PROPERTIES ENVIRONMENT "${WICK_SIMULATOR_SETTINGS}")
endif()
