file(GLOB sources CONFIGURE_DEPENDS *.c rules/*.c)
target_sources(wick PRIVATE ${sources})
