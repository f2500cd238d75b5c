target_sources(wick-models PRIVATE paths.c source.c)
