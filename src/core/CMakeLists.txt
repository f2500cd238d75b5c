target_sources(wick PRIVATE error.c)
