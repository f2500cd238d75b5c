wick_test(tokenizer wick-models test_tokenizer.c ../hub/scratch.c)
target_compile_definitions(test_tokenizer PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
wick_test(chat wick-models test_chat.c ../hub/scratch.c)
wick_test(tokenizer_files wick-models test_tokenizer_files.c ../hub/scratch.c)
