// wick finetune: settles the settings, runs the steps, reports on them, and saves.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../clock.h"
#include "../output.h"
#include "../signals.h"
#include "job.h"

enum {
    DEFAULT_EPOCHS = 3,
    DEFAULT_CONTEXT = 512,
    DEFAULT_RANK = 16,
    LONGEST_DEFAULT_WARMUP = 100,
    SECONDS_BETWEEN_CHECKPOINTS = 300,
    SECONDS_BETWEEN_LINES = 1,
};

static bool output_failed;

static bool must_stop(void) {
    return output_failed || is_interrupted();
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t windows_a_step(const tuning_job *job) {
    return job->settings.batch * job->settings.accumulate * job->ranks;
}

static wk_status settle(tuning_job *job) {
    tuning_flags *settings = &job->settings;
    settings->lora |= settings->lora_rank || settings->lora_alpha > 0 || settings->lora_targets.count;
    if (settings->lora && !settings->lora_rank) settings->lora_rank = DEFAULT_RANK;
    if (settings->lora_alpha == 0) settings->lora_alpha = (double)settings->lora_rank;
    if (settings->learning_rate == 0) settings->learning_rate = settings->lora ? 5e-4 : 5e-5;

    const int64_t limit = wk_model_size(job->current.model, WK_MODEL_CONTEXT);
    if (!settings->context) settings->context = smaller(DEFAULT_CONTEXT, limit);
    if (settings->context > limit)
        return wk_fail(WK_INVALID, "--context %" PRId64 " passes the model's context of %" PRId64, settings->context,
                       limit);

    const wk_status status =
        cut_corpus(&job->text, job->current.given->input, wk_model_size(job->current.model, WK_MODEL_VOCABULARY),
                   settings->context, settings->seed);
    if (status != WK_OK) return status;

    const double epochs = settings->epochs > 0 ? settings->epochs : DEFAULT_EPOCHS;
    const double steps = ceil(epochs * (double)job->text.windows / (double)windows_a_step(job));
    if (!settings->steps) settings->steps = (int64_t)fmin(fmax(steps, 1), INT32_MAX);
    if (settings->warmup < 0) settings->warmup = smaller(settings->steps / 10, LONGEST_DEFAULT_WARMUP);
    return WK_OK;
}

static double epochs_after(const tuning_job *job, int64_t steps) {
    return (double)steps * (double)windows_a_step(job) / (double)job->text.windows;
}

static void announce(const tuning_job *job) {
    const tuning_flags *settings = &job->settings;
    const wk_model *model = job->current.model;
    if (job->ranks > 1) fprintf(stderr, "%d ranks; the first on ", job->ranks);
    fprintf(stderr, "%s, %s; training %" PRId64 " parameters", wk_device_name(job->current.device),
            wk_dtype_name(wk_model_dtype(model)), job->trained_values);
    if (settings->lora) fprintf(stderr, " in adapters of rank %" PRId64, settings->lora_rank);
    fprintf(stderr, "\n%zu tokens of text; %" PRId64 " step%s of %" PRId64 " x %" PRId64 " tokens, %.2f epochs\n",
            wk_encoding_length(job->text.encoding), settings->steps, settings->steps == 1 ? "" : "s",
            windows_a_step(job), settings->context, epochs_after(job, settings->steps));
    if (job->resumes) fprintf(stderr, "Resuming after step %" PRId64 " from %s\n", job->step, job->checkpoint);
}

// The steps since the last line of progress.
typedef struct stretch {
    double start;
    double loss_sum;
    int64_t steps;
} stretch;

static void print_progress(const tuning_job *job, const stretch *recent, const step_result *last) {
    const double step_seconds = (now() - recent->start) / (double)recent->steps;
    const int64_t left = (int64_t)(step_seconds * (double)(job->settings.steps - job->step));
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  loss %.4f  rate %.2e  %.0f tokens/s  %" PRId64 ":%02d:%02d left%s\n",
            job->step, job->settings.steps, recent->loss_sum / (double)recent->steps, last->learning_rate,
            (double)(windows_a_step(job) * job->settings.context) / step_seconds, left / 3600, (int)(left / 60 % 60),
            (int)(left % 60), isfinite(last->grad_norm) ? "" : "  (skipped, to lower the loss scale)");
}

static wk_status print_step(const tuning_job *job, const step_result *result, double seconds) {
    json_object *object = json_object_new_object();
    add_json_integer(object, "step", job->step);
    add_json_integer(object, "steps", job->settings.steps);
    add_json_number(object, "epoch", epochs_after(job, job->step));
    add_json_number(object, "loss", result->loss);
    add_json_number(object, "learning_rate", result->learning_rate);
    add_json_number(object, "grad_norm", result->grad_norm);
    add_json_number(object, "tokens_per_s", (double)(windows_a_step(job) * job->settings.context) / seconds);
    return print_json(object);
}

static bool checkpoint_is_due(const tuning_job *job, double last_saved) {
    const int64_t every = job->settings.save_every;
    if (job->step == job->settings.steps || must_stop()) return false;
    return every ? job->step % every == 0 : now() - last_saved >= SECONDS_BETWEEN_CHECKPOINTS;
}

// An output that cannot be written stops the run as Ctrl-C does.
static void report(const tuning_job *job, stretch *recent, const step_result *result, double seconds, bool is_first) {
    if (job->current.given->json && print_step(job, result, seconds) != WK_OK) {
        fprintf(stderr, "wick: %s\n", wk_last_error());
        output_failed = true;
    }

    recent->loss_sum += result->loss;
    recent->steps++;
    if (is_first || job->step == job->settings.steps || now() - recent->start >= SECONDS_BETWEEN_LINES) {
        print_progress(job, recent, result);
        *recent = (stretch){.start = now()};
    }
}

// Runs to the last step, or until any rank is asked to stop.
static wk_status train(tuning_job *job) {
    const int64_t first = job->step + 1;
    double last_saved = now();
    stretch recent = {.start = now()};

    while (job->step < job->settings.steps) {
        double stopping = must_stop();
        if (sum_over_ranks(job, &stopping, 1) != WK_OK) return wk_last_status();
        if (stopping > 0) break;

        const double start = now();
        step_result result;
        if (run_step(job, &result) != WK_OK) return wk_last_status();
        if (job->rank > 0) continue;

        report(job, &recent, &result, now() - start, job->step == first);

        // Stopping for a checkpoint that fails would lose more than going on could.
        if (checkpoint_is_due(job, last_saved)) {
            if (save_checkpoint(job) != WK_OK) fprintf(stderr, "wick: %s; training goes on\n", wk_last_error());
            last_saved = now();
        }
    }
    return WK_OK;
}

static wk_status stop_early(tuning_job *job) {
    fprintf(stderr, "Saving the model so far\n");
    if (save_checkpoint(job) != WK_OK || check_weights(job) != WK_OK || save_model(job) != WK_OK)
        return wk_last_status();
    return wk_fail(WK_CANCELLED,
                   "stopped after step %" PRId64 " of %" PRId64
                   "; %s holds the model so far, and the same command resumes",
                   job->step, job->settings.steps, job->settings.output);
}

// The checkpoint comes first, so that a failure or a kill among the model's files costs nothing. One that cannot be
// written must not keep the model, which is smaller, from being saved.
static wk_status finish(tuning_job *job) {
    if (check_weights(job) != WK_OK) return wk_last_status();

    const bool kept = save_checkpoint(job) == WK_OK;
    if (save_model(job) != WK_OK)
        return wk_fail(wk_last_status(), "%s%s", wk_last_error(),
                       kept ? "; the checkpoint is safe, and the same command saves the model from it" : "");
    if (remove_checkpoint(job) != WK_OK) return wk_last_status();

    if (job->current.given->json)
        fprintf(stderr, "Saved %s\n", job->settings.output);
    else
        puts(job->settings.output);
    return WK_OK;
}

static wk_status prepare(tuning_job *job) {
    session *current = &job->current;
    wk_status status = join_ranks(job);
    if (status == WK_OK && job->rank == 0) status = claim_folder(job);
    if (status == WK_OK) status = open_source(current, current->given->model, false);
    if (status == WK_OK) status = open_tokenizer(current);
    if (status == WK_OK) status = read_corpus(&job->text, current->given->input, current->tokenizer);
    if (status == WK_OK) status = open_model(current, 0, 0);
    if (status == WK_OK) status = settle(job);
    if (status == WK_OK) status = prepare_training(job);
    if (status == WK_OK && !job->resumes) status = refine_masters(job);
    if (status == WK_OK) status = capture_step(job);
    if (status == WK_OK) status = describe_identity(job);
    if (status == WK_OK) status = check_same_run(job);
    if (status == WK_OK && job->rank == 0) status = prepare_folder(job);
    return status == WK_OK ? share_progress(job) : status;
}

static wk_status run(const arguments *given) {
    tuning_job job = {.current = {.given = given}, .settings = given->tuning, .folder = -1};
    wk_status status = prepare(&job);
    if (status == WK_OK) {
        begin_keeping_work();
        if (job.rank == 0) announce(&job);
        status = train(&job);
    }
    if (status == WK_OK && job.rank == 0) status = job.step < job.settings.steps ? stop_early(&job) : finish(&job);

    release_folder(&job);
    free_training(&job);
    free_corpus(&job.text);
    close_session(&job.current);
    return status;
}

static wk_status check(const arguments *given) {
    const tuning_flags *flags = &given->tuning;
    if (!given->input) return wk_fail(WK_INVALID, "give the text to train on, with --input FILE");
    if (!flags->output || !*flags->output) return wk_fail(WK_INVALID, "give a folder for the model, with --output");
    if (flags->steps && flags->epochs > 0) return wk_fail(WK_INVALID, "give --steps or --epochs, not both");

    const char *schedule = flags->schedule;
    if (strcmp(schedule, "cosine") != 0 && strcmp(schedule, "linear") != 0 && strcmp(schedule, "constant") != 0)
        return wk_fail(WK_INVALID, "--schedule takes cosine, linear or constant, not '%s'", schedule);
    return WK_OK;
}

const command finetune_command = {
    .name = "finetune",
    .summary = "Tunes a model on a text file, fully or with LoRA.\nIt writes a folder that wick generate and "
               "transformers load. After an interruption, the same command resumes.",
    .example = "--input notes.txt --output tuned --lora",
    .groups = FLAGS_FINETUNE | FLAGS_SOURCE | FLAGS_COMPUTE,
    .check = check,
    .run = run,
};
