// Continues a prompt with a model from the Hugging Face hub or a folder: example_generate [PROMPT [MODEL]]
#include <stdio.h>

#include <wick/wick.h>

int main(int argc, char **argv) {
    const char *prompt = argc > 1 ? argv[1] : "Once upon a time";
    wk_source *source = wk_source_open(argc > 2 ? argv[2] : "HuggingFaceTB/SmolLM2-135M-Instruct", NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_model *model = wk_model_open(source, NULL);

    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 40);
    char *text = wk_generate_text(model, tokenizer, prompt, options);
    const int exit_status = text ? 0 : 1;
    if (text)
        printf("%s%s\n", prompt, text);
    else
        fprintf(stderr, "%s\n", wk_last_error());

    wk_free(text);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    return exit_status;
}
