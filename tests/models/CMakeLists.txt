set(tiny_model tiny_model.c ../hub/scratch.c)

wick_test(model wick-models test_model.c ${tiny_model})
wick_test(state wick-models test_state.c reference_llama.c ${tiny_model})
wick_test(sampler wick-models test_sampler.c ../hub/scratch.c)
wick_test(generate wick-models test_generate.c reference_llama.c ${tiny_model})

wick_test(command wick-models test_command.c ../hub/mock_hub.c ${tiny_model})
target_compile_definitions(test_command PRIVATE WICK_COMMAND="$<TARGET_FILE:wick-command>")
add_dependencies(test_command wick-command)
