set(tiny_model tiny_model.c ../hub/scratch.c)

wick_test(model wick-models test_model.c ${tiny_model})
wick_test(state wick-models test_state.c reference_llama.c ${tiny_model})
wick_test(sampler wick-models test_sampler.c ../hub/scratch.c)
