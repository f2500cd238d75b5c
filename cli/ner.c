// wick ner: the named entities of each text.
#include <stdio.h>

#include "output.h"
#include "text_stream.h"

static wk_predictions *predict(const session *current, const wk_text *texts, const wk_text *pairs, size_t count) {
    (void)pairs;
    const arguments *given = current->given;
    const wk_grouping grouping = given->whole_words ? WK_GROUP_WORDS
                                 : given->group     ? WK_GROUP_TOKENS
                                                    : WK_GROUP_NOTHING;
    return wk_find_entities(current->model, current->tokenizer, texts, count,
                            WK_OPTIONS(wk_entity_options, .grouping = grouping));
}

static wk_status print_as_json(const wk_predictions *predictions, size_t text) {
    json_object *entities = json_object_new_array();
    const wk_entity *entity;
    for (size_t i = 0; (entity = wk_predictions_entity(predictions, text, i)); i++) {
        json_object *object = json_object_new_object();
        add_json_text(object, "entity", entity->label);
        json_object_object_add(object, "word", json_object_new_string_len(entity->word, (int)entity->word_length));
        add_json_number(object, "score", entity->score);
        add_json_integer(object, "start", (int64_t)entity->start);
        add_json_integer(object, "end", (int64_t)entity->end);
        add_json_integer(object, "index", (int64_t)entity->index);
        json_object_array_add(entities, object);
    }

    json_object *object = json_object_new_object();
    json_object_object_add(object, "entities", entities);
    return print_json(object);
}

static wk_status print(const session *current, const wk_predictions *predictions, size_t text) {
    if (current->given->json) return print_as_json(predictions, text);

    const wk_entity *entity;
    for (size_t i = 0; (entity = wk_predictions_entity(predictions, text, i)); i++) {
        fputs(i ? "; " : "", stdout);
        for (size_t at = 0; at < entity->word_length; at++)
            putchar((unsigned char)entity->word[at] < ' ' ? ' ' : entity->word[at]);
        printf(" (%s %.4f, %zu-%zu)", entity->label, entity->score, entity->start, entity->end);
    }
    puts(wk_predictions_entity(predictions, text, 0) ? "" : "no entities");
    return flush_output();
}

static wk_status run(const arguments *given) {
    return run_text_task(given, &(text_task){WK_TASK_NER, predict, print});
}

const command ner_command = {
    .name = "ner",
    .summary =
        "Finds named entities in texts.\nEach comes with its label, its score, and its start and end in characters.",
    .example = "-s \"Ada Lovelace lived in London.\" --group",
    .groups = FLAGS_SENTENCES | FLAGS_NER | FLAGS_LABELS | FLAGS_ENCODER | FLAGS_SOURCE | FLAGS_COMPUTE,
    .model = "dslim/bert-base-NER",
    .check = check_text_task,
    .run = run,
};
