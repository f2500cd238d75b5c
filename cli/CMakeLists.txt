add_library(wick-command-parts OBJECT arguments.c bench.c chat.c devices.c generate.c inspect.c lines.c main.c output.c
                                      session.c tokenize.c)
target_sources(wick-command-parts PRIVATE perplexity.c quantize.c)
target_sources(wick-command-parts PRIVATE classify.c embed.c labels.c ner.c text_stream.c)
target_sources(wick-command-parts PRIVATE describe.c image_files.c zero_shot.c)
target_sources(wick-command-parts PRIVATE completion.c signals.c spelling.c tracing.c)
file(GLOB checks CONFIGURE_DEPENDS selftest/*.c)
list(FILTER checks EXCLUDE REGEX "/trial[.]c$")
target_sources(wick-command-parts PRIVATE ${checks})
file(GLOB finetune CONFIGURE_DEPENDS finetune/*.c)
target_sources(wick-command-parts PRIVATE ${finetune})
target_link_libraries(wick-command-parts PUBLIC wick-models PkgConfig::WICK_JSON_C PkgConfig::WICK_UTF8PROC m)

# The tests link the same parts with trials that spoil their results.
add_executable(wick-command selftest/trial.c)
set_target_properties(wick-command PROPERTIES OUTPUT_NAME wick RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(wick-command PRIVATE wick-command-parts)
