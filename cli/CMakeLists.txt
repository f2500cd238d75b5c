add_executable(wick-command arguments.c bench.c chat.c devices.c generate.c inspect.c lines.c main.c output.c
                            session.c tokenize.c)
set_target_properties(wick-command PROPERTIES OUTPUT_NAME wick RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(wick-command PRIVATE wick-models PkgConfig::JSON_C m)
