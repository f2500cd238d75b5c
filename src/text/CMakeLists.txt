pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
target_link_libraries(wick-models PRIVATE PkgConfig::PCRE2)
target_sources(wick-models PRIVATE added.c bpe.c decode.c encode.c pattern.c reader.c steps.c tokenizer.c
               tokenizer_json.c unicode.c vocabulary.c)
target_sources(wick-models PRIVATE chat_files.c gguf_splits.c tokenizer_from_gguf.c tokenizer_to_gguf.c)
target_sources(wick-models PRIVATE chat.c jinja/builtins.c jinja/parse_expression.c jinja/parse_template.c
               jinja/render.c jinja/run.c jinja/values.c)
target_sources(wick-models PRIVATE sampler.c)
