pkg_check_modules(WICK_PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
target_link_libraries(wick-models PRIVATE PkgConfig::WICK_PCRE2)
target_sources(wick-models PRIVATE added.c decode.c encode.c encoding.c frame.c tokenizer.c)
target_sources(wick-models PRIVATE bpe.c trie.c unigram.c vocabulary.c wordpiece.c)
target_sources(wick-models PRIVATE characters.c charsmap.c finder.c normal_form.c pattern.c rewrite.c unicode.c)
target_sources(wick-models PRIVATE parts_decoders.c parts_normalizers.c parts_pre_tokenizers.c reader.c steps.c
               tokenizer_json.c)
target_sources(wick-models PRIVATE families.c families_sentencepiece.c families_text.c sentencepiece.c settings.c)
target_sources(wick-models PRIVATE chat_files.c gguf_splits.c tokenizer_from_gguf.c tokenizer_to_gguf.c)
target_sources(wick-models PRIVATE chat.c jinja/builtins.c jinja/parse_expression.c jinja/parse_template.c
               jinja/render.c jinja/run.c jinja/values.c)
target_sources(wick-models PRIVATE sampler.c)
