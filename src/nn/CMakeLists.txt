file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(wick PRIVATE ${sources})
