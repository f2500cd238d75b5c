file(GLOB sources CONFIGURE_DEPENDS *.c encoders/*.c)
target_sources(wick-models PRIVATE ${sources})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS guess.metal)
file(READ guess.metal bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(CONFIGURE OUTPUT guess_source.c
     CONTENT "#include \"models/guess_source.h\"\nconst char wk_guess_source[] = {${bytes}0};\n")
target_sources(wick-models PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/guess_source.c)
