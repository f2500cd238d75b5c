// A user's C program, which prints five tokens of a model's. Usage: story MODEL PROMPT
#include <stdio.h>

#include <wick/wick.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;

    wk_source *source = wk_source_open(argv[1], NULL);
    wk_tokenizer *tokenizer = source ? wk_tokenizer_open(source) : NULL;
    wk_model *model = tokenizer ? wk_model_open(source, NULL) : NULL;
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 5);
    char *text = model ? wk_generate_text(model, tokenizer, argv[2], options) : NULL;
    const bool failed = !text;
    puts(failed ? wk_last_error() : text);

    wk_free(text);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    return failed;
}
