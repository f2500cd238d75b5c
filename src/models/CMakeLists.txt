target_sources(wick-models PRIVATE gguf_config.c gguf_names.c gguf_settings.c gguf_write.c mix.c random_weights.c)
target_sources(wick-models PRIVATE config.c generate.c generate_text.c generation_config.c gpt2.c llama.c model.c
                                   parameters.c pass.c rope.c state.c)
target_sources(wick-models PRIVATE model_save.c trainable.c whole_pass.c)
target_sources(wick-models PRIVATE layer_parts.c replay.c task.c)
target_sources(wick-models PRIVATE describe.c embed_images.c moondream.c phi.c siglip.c tower.c vision_tower.c zero_shot.c)
