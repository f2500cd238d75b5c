wick_kernel_test(optimizers)
wick_device_test(layers)
wick_device_test(steady_memory small_run.c)

# Each example must learn its task.
function(wick_example_test name steps expected)
    add_test(NAME example_${name}
             COMMAND sh -c [[exec "$0" $1 "${WICK_TEST_DEVICE:-cpu}"]] $<TARGET_FILE:example_${name}> ${steps})
    set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
                                                    FAIL_REGULAR_EXPRESSION "Sanitizer")
endfunction()

wick_example_test(train_mlp 400 "step 1: loss 0[.][1-9].*step 400: loss 0[.]00")
wick_example_test(train_convnet 80 "accuracy: (9[0-9]|100)[.]")

if(WICK_MODELS)
    if(WICK_SANITIZE)
        wick_example_test(train_gpt 20 "step 20: loss [0-2][.]")
    else()
        wick_example_test(train_gpt 150 "A wick draws the wax up, and the flame burns the vapour")
    endif()

    wick_test(checkpoints "wick-test-support;wick-models" test_checkpoints.c small_run.c ../hub/scratch.c)
    set_tests_properties(checkpoints PROPERTIES SKIP_RETURN_CODE 77)
    target_compile_definitions(test_checkpoints PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

    # tests/parity/test_layers.py holds what this writes against PyTorch.
    add_executable(dump_layers dump_layers.c)
    set_target_properties(dump_layers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(dump_layers PRIVATE wick-models)
endif()
