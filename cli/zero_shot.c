// wick zero-shot: scores each image against labels that the model was never trained on.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "image_files.h"
#include "output.h"
#include "session.h"
#include "signals.h"

enum { LARGEST_BATCH = 64 };

typedef struct job {
    session current;
    wk_tensor *labels; // their embeddings
    float *scores;     // for a batch
} job;

static wk_status embed_labels(job *work) {
    const session *current = &work->current;
    const text_list labels = current->given->labels;
    size_t *cut = calloc(labels.count, sizeof *cut);
    if (!cut) return wk_fail(WK_NO_MEMORY, "out of memory");

    work->labels = wk_embed_labels(current->model, current->tokenizer, labels.items, labels.count,
                                   WK_OPTIONS(wk_label_options, .cut = cut));
    for (size_t i = 0; i < labels.count; i++)
        if (cut[i])
            fprintf(stderr, "wick: label %zu was cut to the model's %" PRId64 " tokens, and lost %zu\n", i + 1,
                    wk_model_size(current->model, WK_MODEL_CONTEXT), cut[i]);
    free(cut);
    return wk_check(work->labels);
}

static wk_status print_as_json(const char *path, text_list labels, const float *scores) {
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < labels.count; i++) {
        json_object *entry = json_object_new_object();
        add_json_text(entry, "label", labels.items[i]);
        add_json_number(entry, "score", scores[i]);
        json_object_array_add(list, entry);
    }

    json_object *object = json_object_new_object();
    add_json_text(object, "image", path);
    json_object_object_add(object, "scores", list);
    return print_json(object);
}

static wk_status print_as_text(const char *path, text_list labels, const float *scores) {
    puts(path);
    for (size_t i = 0; i < labels.count; i++) printf("  %.6f  %s\n", (double)scores[i], labels.items[i]);
    return flush_output();
}

static wk_status score(job *work, const char *const *paths, wk_tensor *const *pixels, size_t count) {
    const arguments *given = work->current.given;
    const wk_model *model = work->current.model;
    const size_t labels = given->labels.count;

    wk_tensor *images = wk_embed_pixels(model, wk_stack(pixels, (int)count, 0));
    wk_status status = wk_read(wk_sigmoid(wk_match_logits(model, images, work->labels)), work->scores,
                               count * labels * sizeof *work->scores);
    for (size_t i = 0; i < count && status == WK_OK; i++)
        status = (given->json ? print_as_json : print_as_text)(paths[i], given->labels, work->scores + i * labels);
    return status;
}

// Only what the model reads is kept, since a photo is many times larger.
static wk_tensor *load_pixels(const job *work, const char *path) {
    const int64_t side = work->current.given->image_size;
    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_model_pixels(work->current.model, wk_image_load(path, NULL),
                                                WK_OPTIONS(wk_vision_options, .height = side, .width = side)));
}

// Scores the next few images and moves past them. Those before one that cannot be read still get their scores.
static wk_status run_batch(job *work, size_t *next) {
    enum { MOST_VALUES = 1 << 24 };
    if (check_interrupt() != WK_OK) return WK_CANCELLED;

    const text_list paths = work->current.given->images;
    const wk_scope scope = wk_scope_begin();

    wk_tensor *pixels[LARGEST_BATCH];
    wk_tensor *last = NULL;
    size_t count = 0;
    for (int64_t values = 0; count < LARGEST_BATCH && values < MOST_VALUES && *next + count < paths.count;) {
        last = load_pixels(work, paths.items[*next + count]);
        if (wk_check(last) != WK_OK) break;

        pixels[count++] = last;
        values += wk_numel(last);
    }

    wk_status status = count ? score(work, paths.items + *next, pixels, count) : WK_OK;
    if (status == WK_OK) status = wk_check(last);
    wk_scope_end(scope);
    *next += count;
    return status;
}

static wk_status run(const arguments *given) {
    job work = {.current = {.given = given, .task = WK_TASK_ZERO_SHOT},
                .scores = calloc(LARGEST_BATCH * given->labels.count, sizeof(float))};

    wk_status status = work.scores ? check_image_files(given) : wk_fail(WK_NO_MEMORY, "out of memory");
    if (status == WK_OK) status = open_source(&work.current, given->model, true);
    if (status == WK_OK) status = open_model(&work.current, 1, 0);
    if (status == WK_OK) status = open_tokenizer(&work.current);
    if (status == WK_OK) status = embed_labels(&work);
    for (size_t next = 0; next < given->images.count && status == WK_OK;) status = run_batch(&work, &next);

    wk_release(work.labels);
    free(work.scores);
    close_session(&work.current);
    return status;
}

static wk_status check(const arguments *given) {
    if (!given->images.count) return wk_fail(WK_INVALID, "give an image, with --image FILE");
    return given->labels.count ? WK_OK : wk_fail(WK_INVALID, "give one or more labels, each with --label TEXT");
}

const command zero_shot_command = {
    .name = "zero-shot",
    .summary = "Scores how well each label fits each image.\nA score is from 0 to 1, whatever the other labels are. "
               "Labels are used as typed,\nand do best as captions, such as \"a photo of a cat\".",
    .example = "--image cat.jpg --label \"a photo of a cat\" --label \"a photo of a dog\"",
    .groups = FLAGS_IMAGES | FLAGS_ZERO_SHOT | FLAGS_SOURCE | FLAGS_COMPUTE,
    .model = "google/siglip-base-patch16-224",
    .check = check,
    .run = run,
};
