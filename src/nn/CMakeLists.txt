file(GLOB sources CONFIGURE_DEPENDS *.c distributed/*.c)
target_sources(wick PRIVATE ${sources})
