target_sources(wick PRIVATE cuda/absent.c)
