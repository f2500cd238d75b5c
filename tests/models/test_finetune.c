// wick finetune as a user runs it: what it learns, what it refuses, and how it resumes.
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/run_command.h"
#include "models/tiny_model.h"

#define TUNING "finetune", ON_TINY, "--threads", "1", "--context", "8", "--batch", "2"
#define TUNE(...) WICK(TUNING, "--input", "text", __VA_ARGS__)
#define TEXT "abcdefghijklmnopqrstuvwxyz\n\nabcdefghijklmnopqrstuvwxyz\n"
#define CHECKPOINT "/checkpoint.safetensors"

static void write_inputs(void) {
    write_model(random_weights(), "");
    write_text("text", TEXT);
}

static void assert_same_weights(const char *first, const char *second) {
    char path[64];
    snprintf(path, sizeof path, "%s/model.safetensors", first);
    static char bytes[2 * sizeof(tiny_weights)];
    read_text(path, bytes, sizeof bytes);
    const int64_t count = file_size(path);
    assert_in_range(count, 1, sizeof bytes - 1);

    snprintf(path, sizeof path, "%s/model.safetensors", second);
    assert_file_holds(path, bytes, (size_t)count);
}

// From the JSON of the last run.
static double loss_at(int step) {
    char start[32];
    snprintf(start, sizeof start, "{\"step\":%d,", step);
    assert_printed(start);
    return strtod(strstr(strstr(result.out, start), "\"loss\":") + strlen("\"loss\":"), NULL);
}

static void it_learns_the_text_in_every_dtype_and_with_lora(void **unused) {
    (void)unused;
    write_inputs();

    static const char *const ways[] = {"--dtype=f32", "--dtype=bf16", "--dtype=f16", "--lora"};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        const char *folder = ways[i] + 2;
        TUNE("-o", folder, ways[i], "--steps", "80", "--learning-rate", "0.02");
        assert_printed(folder);
        assert_contains(result.err, "52 tokens of text; 80 steps of 2 x 8 tokens");
        assert_contains(result.err, "step 80/80  loss ");

        WICK("generate", ON_TINY, "-m", folder, "--prompt", "abc", "--max-tokens", "5", "--temperature", "0");
        assert_output("defgh\n");
    }
    assert_int_equal(file_size("lora" CHECKPOINT), -1);
}

static void accumulating_and_recomputing_equal_one_large_batch(void **unused) {
    (void)unused;
    write_inputs();

    TUNE("-o", "large", "--json", "--epochs", "4", "--learning-rate", "0.01", "--clip", "0", "--batch", "6");
    assert_printed("\"steps\":5,");
    const double expected = loss_at(5);
    assert_true(expected < loss_at(1) - 1);

    TUNE("-o", "small", "--json", "--epochs", "4", "--learning-rate", "0.01", "--clip", "0", "--accumulate", "3",
         "--recompute");
    assert_true(fabs(loss_at(5) - expected) < 1e-4);
}

static void text_as_people_save_it_gives_the_same_weights(void **unused) {
    (void)unused;
    write_inputs();

    // In this tokenizer the letter z is a line feed, and y a carriage return.
    char tokenizer[2048];
    read_text(TINY "/tokenizer.json", tokenizer, sizeof tokenizer);
    const char *y = strstr(tokenizer, "\"y\": 24, \"z\": 25");
    char changed[sizeof tokenizer + 2];
    snprintf(changed, sizeof changed, "%.*s\"\\r\": 24, \"\\n\"%s", (int)(y - tokenizer), tokenizer, strstr(y, ": 25"));
    write_text(TINY "/tokenizer.json", changed);

    write_text("text", "abcdefg\n\nhijk\n");
    TUNE("-o", "clean");
    assert_contains(result.err, "14 tokens of text");

    write_text("in", "\xef\xbb\xbf"
                     "abcdefg\r\n\r\nhijk");
    WICK(TUNING, "--input", "-", "-o", "windows");
    assert_same_weights("clean", "windows");
}

static void bad_text_is_named(void **unused) {
    (void)unused;
    write_inputs();

    static const char *const cases[][2] = {
        {"", "text holds no text"},
        {"\xef\xbb\xbf \r\n\t\n", "text holds no text"},
        {"abcdefgh", "text is too short: it has 8 tokens, and a context of 8 needs 9"},
        {"abc\n\nd\xe9j\n", "text, line 3: "},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text("text", cases[i][0]);
        TUNE("-o", "tuned");
        assert_one_line(1, cases[i][1]);
    }
    assert_contains(result.err, "UTF-8");

    write_bytes("text", (char[]){'\xff', '\xfe', 'a', 0}, 4);
    TUNE("-o", "tuned");
    assert_one_line(1, "is it UTF-16?");
    assert_int_equal(truncate("text", (1 << 30) + 1), 0);
    TUNE("-o", "tuned");
    assert_one_line(1, "passes the limit of 1 GiB");
    WICK(TUNING, "--input", "missing", "-o", "tuned");
    assert_one_line(1, "cannot open missing");
    assert_int_equal(access("tuned", F_OK), -1);
}

static void wrong_calls_and_folders_are_refused_before_training(void **unused) {
    (void)unused;
    write_inputs();

    WICK(TUNING, "-o", "tuned");
    assert_one_line(2, "--input FILE");
    TUNE("--lora");
    assert_one_line(2, "--output");
    TUNE("-o", "tuned", "--steps", "1", "--epochs", "1");
    assert_one_line(2, "not both");
    TUNE("-o", "tuned", "--schedule", "step");
    assert_one_line(2, "cosine, linear or constant, not 'step'");
    TUNE("-o", "tuned", "--context", "701");
    assert_one_line(1, "passes the model's context of 700");
    TUNE("-o", "tuned", "--lora-target", "c_attn");
    assert_one_line(1, "no linear layer of the model matches 'c_attn'");

    TUNE("-o", TINY);
    assert_one_line(1, "is not empty");
    TUNE("-o", "text");
    assert_one_line(1, "cannot use text as the output folder");
    assert_file_text("text", TEXT);
    assert_int_equal(symlink("nowhere/at/all", "link"), 0);
    TUNE("-o", "link");
    assert_one_line(1, "link");

    assert_int_equal(mkdir("busy", 0700), 0);
    const int folder = open("busy", O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(folder, LOCK_EX), 0);
    TUNE("-o", "busy");
    assert_one_line(1, "another wick finetune is writing to busy");
    close(folder);
}

static void a_loss_that_is_not_finite_stops_it(void **unused) {
    (void)unused;
    write_inputs();

    for (const char *const *steps = (const char *[]){"1", "9", NULL}; *steps; steps++) {
        TUNE("-o", "tuned", "--steps", *steps, "--learning-rate", "1e38", "--weight-decay", "1e38");
        assert_int_equal(result.status, 1);
        assert_contains(result.err, "is not finite, so training has stopped; try a lower --learning-rate");
        assert_int_equal(file_size("tuned/model.safetensors"), -1);
    }
}

// A release that described a run otherwise could not resume from an earlier one's checkpoint.
static void a_checkpoint_describes_its_run_as_version_1_does(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_text("text", TEXT);
    TUNE("-o", "tuned", "--steps", "9", "--learning-rate", "1e38", "--weight-decay", "1e38", "--save-every", "1");

    wk_weights *checkpoint = wk_weights_open("tuned" CHECKPOINT);
    assert_non_null(checkpoint);
    assert_string_equal(
        wk_weights_metadata(checkpoint, "notes"),
        "{\"wick_finetune\":\"1\",\"model\":\"62cfe8be232d74eb\",\"text\":\"0090dce3e36c33e5\",\"--dtype\":\"f32\",\"--"
        "lora-rank\":\"0\",\"--lora-alpha\":\"0\",\"choice of "
        "layers\":\"8a22843380bafd54\",\"--context\":\"8\",\"--batch\":\"2\",\"--accumulate\":\"1\",\"count of "
        "ranks\":\"1\",\"--steps\":\"9\",\"--learning-rate\":\"1e+38\",\"--schedule\":\"cosine\",\"--warmup\":\"0\",\"-"
        "-weight-decay\":\"1e+38\",\"--clip\":\"1\",\"--seed\":\"0\"}");
    wk_weights_close(checkpoint);
}

// An output that cannot be written stops a run after its first step, which at this rate moves nothing.
static void masters_start_from_the_f32_values_in_the_file(void **unused) {
    (void)unused;
    const tiny_weights *weights = random_weights();
    write_model(weights, "");
    write_text("text", TEXT);
    run_wick("err", (const char *[]){"/bin/sh", "-c", "exec \"$0\" \"$@\" 1</dev/null", WICK_COMMAND, TUNING, "--input",
                                     "text", "-o", "tuned", "--json", "--dtype=bf16", "--learning-rate=1e-30", NULL});
    assert_contains(result.err, "stopped after step 1 of");

    wk_weights *checkpoint = wk_weights_open("tuned" CHECKPOINT);
    wk_tensor *master = wk_weights_get(checkpoint, "optimizer.model.layers.1.mlp.down_proj.weight.master");
    float values[WIDTH * INNER];
    assert_int_equal(wk_read(master, values, sizeof values), WK_OK);
    for (int i = 0; i < WIDTH * INNER; i++) assert_true(fabsf(values[i] - weights->layers[1].down[i]) < 1e-20F);
    wk_release(master);
    wk_weights_close(checkpoint);
}

#define LONG_RUN(way) "--json", "--steps", "1400", "--accumulate", "2", "--learning-rate", "0.001", way

// The output is a pipe that holds less than half of it, so neither of two runs can end before its signal.
static void interrupt(const char *way, int signal_number) {
    unlink("out");
    assert_int_equal(mkfifo("out", 0600), 0);
    const int reader = open("out", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const pid_t child = start_wick("err", (const char *[]){WICK_COMMAND, TUNING, "--input", "text", "-o", "parts",
                                                           LONG_RUN(way), "--save-every", "29", NULL});
    assert_int_equal(fcntl(reader, F_SETFL, 0), 0);

    char byte;
    for (int lines = 0; lines < 30; lines += byte == '\n') assert_int_equal(read(reader, &byte, 1), 1);
    kill(child, signal_number);
    while (read(reader, &byte, 1) == 1) continue;

    close(reader);
    unlink("out");
    wait_for_wick(child);
}

static void check_resuming(const char *way) {
    write_inputs();
    TUNE("-o", "whole", LONG_RUN(way));
    assert_int_equal(result.status, 0);

    interrupt(way, SIGKILL);
    assert_int_equal(result.status, -1);
    assert_int_equal(file_size("parts/config.json"), -1);

    write_text("parts/.wick-1-0.part", "unfinished");
    interrupt(way, SIGINT);
    assert_int_equal(result.status, -1);
    assert_contains(result.err, "Resuming after step ");
    assert_contains(result.err, "parts holds the model so far, and the same command resumes");
    assert_int_equal(file_size("parts/.wick-1-0.part"), -1);
    WICK("generate", ON_TINY, "-m", "parts", "--prompt", "a", "--max-tokens", "1", "--json");
    assert_printed("max_tokens");

    TUNE("-o", "parts", LONG_RUN(way), "--seed", "1");
    assert_one_line(1, "is from a run with --seed 0, not 1");
    write_text("text", "z" TEXT);
    TUNE("-o", "parts", LONG_RUN(way));
    assert_one_line(1, "is from a run with another text");
    write_text("text", TEXT);

    assert_int_equal(rename(TINY, "original"), 0);
    write_model(random_weights(), "");
    TUNE("-o", "parts", LONG_RUN(way));
    assert_one_line(1, "is from a run with another model");

    TUNE("-o", "parts", LONG_RUN(way), "-m", "original");
    assert_int_equal(result.status, 0);
    assert_same_weights("whole", "parts");
    assert_int_equal(file_size("parts" CHECKPOINT), -1);
}

static void a_stopped_run_in_f16_resumes_to_the_same_weights(void **unused) {
    (void)unused;
    check_resuming("--dtype=f16");
}

static void a_stopped_run_with_lora_resumes_to_the_same_weights(void **unused) {
    (void)unused;
    check_resuming("--lora-rank=2");
}

// Each rank is a shell, whose script gets the command and its words.
#define IN_TWO_RANKS(script, ...)                                                                                      \
    run_wick("err", (const char *[]){LAUNCH, "openmpi", "2", "/bin/sh", "-c", script, WICK_COMMAND, TUNING, "--input", \
                                     "text", __VA_ARGS__, NULL})
#define PLAINLY "exec \"$0\" \"$@\""
#define SHORT_RUN "--json", "--steps", "6", "--accumulate", "2", "--learning-rate", "0.01"

static void skip_without_mpi(void) {
    enum { NO_MPI = 77 };
    if (result.status != NO_MPI) return;

    print_message("Skipped: %s", result.out);
    skip();
}

static void two_ranks_equal_one_on_the_joined_batch_and_resume(void **unused) {
    (void)unused;
    write_inputs();
    TUNE("-o", "one", SHORT_RUN, "--batch", "4");
    const double expected = loss_at(6);

    IN_TWO_RANKS(PLAINLY, "-o", "two", SHORT_RUN);
    skip_without_mpi();
    assert_true(fabs(loss_at(6) - expected) < 1e-4);

    // An output that cannot be written stops a run after its first step.
    IN_TWO_RANKS("exec \"$0\" \"$@\" 1</dev/null", "-o", "parts", SHORT_RUN);
    assert_contains(result.err, "stopped after step 1 of 6");
    TUNE("-o", "parts", SHORT_RUN);
    assert_one_line(1, "is from a run with another count of ranks");
    IN_TWO_RANKS(PLAINLY, "-o", "parts", SHORT_RUN);
    assert_contains(result.err, "Resuming after step 1");
    assert_same_weights("two", "parts");

    IN_TWO_RANKS("exec \"$0\" \"$@\" --seed $OMPI_COMM_WORLD_RANK", "-o", "apart", SHORT_RUN);
    assert_contains(result.err, "rank 1 has another text, model or setting than rank 0");
}

static void each_rank_writes_its_own_trace_and_one_prints_a_table(void **unused) {
    (void)unused;
    write_inputs();
    IN_TWO_RANKS(PLAINLY, "-o", "tuned", "--steps", "1", "--trace", "trace.json", "--profile");
    skip_without_mpi();
    assert_printed("tuned");
    assert_contains(result.err, "GFLOP/s\n");
    assert_null(strstr(strstr(result.err, "GFLOP/s\n") + 1, "GFLOP/s\n"));

    static const char *const paths[] = {"trace.json", "trace.json.1"};
    long processes[2];
    for (int rank = 0; rank < 2; rank++) {
        static char text[1 << 20];
        read_text(paths[rank], text, sizeof text);
        assert_contains(text, "\"name\":\"optimizer\"");
        assert_contains(text, "\"name\":\"collective\"");
        assert_string_equal(text + strlen(text) - strlen("]}\n"), "]}\n");
        processes[rank] = strtol(strstr(text, "\"pid\":") + strlen("\"pid\":"), NULL, 10);
    }
    assert_int_not_equal(processes[0], processes[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_learns_the_text_in_every_dtype_and_with_lora),
        SCRATCH_TEST(accumulating_and_recomputing_equal_one_large_batch),
        SCRATCH_TEST(text_as_people_save_it_gives_the_same_weights),
        SCRATCH_TEST(bad_text_is_named),
        SCRATCH_TEST(wrong_calls_and_folders_are_refused_before_training),
        SCRATCH_TEST(a_loss_that_is_not_finite_stops_it),
        SCRATCH_TEST(a_checkpoint_describes_its_run_as_version_1_does),
        SCRATCH_TEST(masters_start_from_the_f32_values_in_the_file),
        SCRATCH_TEST(a_stopped_run_in_f16_resumes_to_the_same_weights),
        SCRATCH_TEST(a_stopped_run_with_lora_resumes_to_the_same_weights),
        SCRATCH_TEST(two_ranks_equal_one_on_the_joined_batch_and_resume),
        SCRATCH_TEST(each_rank_writes_its_own_trace_and_one_prints_a_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
