file(GLOB sources CONFIGURE_DEPENDS *.c encoders/*.c)
target_sources(wick-models PRIVATE ${sources})
