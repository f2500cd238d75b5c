// Prints the people, places and organizations in texts: example_entities MODEL TEXT...
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: example_entities MODEL TEXT...\n", stderr);
        return 2;
    }

    const size_t count = (size_t)argc - 2;
    wk_text *texts = calloc(count, sizeof *texts);
    if (!texts) {
        perror("example_entities");
        return 1;
    }
    for (size_t i = 0; i < count; i++) texts[i] = (wk_text){argv[i + 2], strlen(argv[i + 2])};

    wk_source *source = wk_source_open(argv[1], NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_model *model = wk_model_open(source, WK_OPTIONS(wk_model_options, .task = WK_TASK_NER));

    // One call takes all the texts, and batches them by length.
    const wk_entity_options options = {.size = sizeof options, .grouping = WK_GROUP_WORDS};
    wk_predictions *found = model ? wk_find_entities(model, tokenizer, texts, count, &options) : NULL;
    const bool done = found != NULL;
    if (!done) fprintf(stderr, "%s\n", wk_last_error());

    for (size_t text = 0; done && text < count; text++) {
        const wk_entity *entity;
        for (size_t i = 0; (entity = wk_predictions_entity(found, text, i)); i++)
            printf("text %zu: %s %.4f %.*s\n", text + 1, entity->label, entity->score,
                   (int)(entity->end_byte - entity->start_byte), texts[text].text + entity->start_byte);
    }

    wk_predictions_free(found);
    wk_model_close(model);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
    free(texts);
    return done ? 0 : 1;
}
