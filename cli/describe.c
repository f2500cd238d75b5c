// wick describe: answers questions about images, as a stream. An image is computed once for all of its questions.
#include <stdlib.h>
#include <string.h>

#include "image_files.h"
#include "lines.h"
#include "session.h"

typedef struct job {
    session current;
    line *questions; // whose texts are its own
    size_t count;
} job;

static wk_status add_question(void *context, line question) {
    job *work = context;
    line *larger = realloc(work->questions, (work->count + 1) * sizeof *larger);
    if (larger) work->questions = larger;

    question.text = larger ? strdup(question.text) : NULL;
    if (!question.text) return wk_fail(WK_NO_MEMORY, "out of memory");
    work->questions[work->count++] = question;
    return WK_OK;
}

static wk_status read_questions(job *work) {
    const arguments *given = work->current.given;
    if (given->prompts) return for_each_prompt(given->prompts, add_question, work);
    if (given->prompt && !*given->prompt) return wk_fail(WK_INVALID, "the prompt is empty");
    return add_question(work, (line){.text = given->prompt ? given->prompt : "Describe this image."});
}

static wk_status ask_about(job *work, const char *path) {
    session *current = &work->current;
    const wk_generate_options options = generation_options(current, true);
    wk_tensor *image = wk_image_load(path, NULL);

    wk_status status = wk_check(image);
    for (size_t i = 0; i < work->count && status == WK_OK; i++) {
        const line question = work->questions[i];
        wk_generation *answer =
            wk_describe(current->state, current->tokenizer, i ? NULL : image, question.text, &options);
        status = !answer && question.file ? fail_at_line(question.file, question.number)
                                          : report_generation(current, answer);
    }
    wk_release(image);
    return status;
}

static wk_status run(const arguments *given) {
    enum { PLANNED_TOKENS = 1024 };

    job work = {.current = {.given = given, .task = WK_TASK_DESCRIBE}};
    wk_status status = check_image_files(given);
    if (status == WK_OK) status = read_questions(&work);
    if (status == WK_OK) status = open_source(&work.current, given->model, true);
    if (status == WK_OK) status = open_model(&work.current, 1, PLANNED_TOKENS);
    if (status == WK_OK) status = open_tokenizer(&work.current);
    if (status == WK_OK) status = open_state(&work.current, 1);
    for (size_t i = 0; i < given->images.count && status == WK_OK; i++)
        status = ask_about(&work, given->images.items[i]);
    if (status == WK_OK) report_speed(&work.current);

    for (size_t i = 0; i < work.count; i++) free((void *)work.questions[i].text);
    free(work.questions);
    close_session(&work.current);
    return status;
}

static wk_status check(const arguments *given) {
    return given->images.count ? WK_OK : wk_fail(WK_INVALID, "give an image, with --image FILE");
}

const command describe_command = {
    .name = "describe",
    .summary = "Describes an image, or answers a question about it.\nThe question is --prompt, or each line of "
               "--prompts, or else \"Describe this image.\"",
    .example = "--image cat.jpg --prompt \"What is the cat doing?\"",
    .groups = FLAGS_IMAGES | FLAGS_GENERATE | FLAGS_SOURCE | FLAGS_COMPUTE,
    .model = "vikhyatk/moondream1",
    .greedy = true,
    .check = check,
    .run = run,
};
