target_sources(wick-models PRIVATE config.c generate.c generate_text.c generation_config.c gpt2.c llama.c model.c
                                   parameters.c pass.c rope.c state.c)
target_sources(wick-models PRIVATE model_save.c trainable.c whole_pass.c)
