// Scores an image against captions, with SigLIP: example_zero_shot MODEL IMAGE LABEL...
#include <stdio.h>

#include <wick/wick.h>

int main(int argc, char **argv) {
    if (argc < 4) {
        fputs("usage: example_zero_shot MODEL IMAGE LABEL...\n", stderr);
        return 2;
    }

    wk_source *source = wk_source_open(argv[1], NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_model *model = wk_model_open(source, NULL);

    wk_scope scope = wk_scope_begin();
    wk_tensor *image = model ? wk_image_load(argv[2], NULL) : NULL;
    const char *const *labels = (const char *const *)argv + 3;
    char *scores =
        model ? wk_to_string(wk_zero_shot(model, tokenizer, &image, 1, labels, (size_t)argc - 3, NULL)) : NULL;
    wk_scope_end(scope);

    const bool done = scores != NULL;
    fprintf(done ? stdout : stderr, "%s\n", done ? scores : wk_last_error());
    wk_free(scores);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    return done ? 0 : 1;
}
