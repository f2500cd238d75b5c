// The wick command as a user runs it: its output, its messages and its exit statuses.
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub/mock_hub.h"
#include "models/run_command.h"
#include "models/tiny_model.h"

static void generate_prints_text_or_json(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"eos_token_id\": 29,");

    WICK("generate", ON_TINY, "--prompt", "vwx");
    assert_output("yzé!\n");
    assert_contains(result.err, "prefill: 3 tokens");

    WICK("generate", ON_TINY, "--prompt=vwx", "--json", "--temperature", "0", "--dtype", "bf16", "--threads", "1");
    assert_output(
        "{\"text\":\"yzé!\",\"tokens\":[24,25,26,27,28,29],\"prompt_tokens\":3,\"finish_reason\":\"end_token\"}\n");
}

static void a_file_of_prompts_keeps_its_order_over_several_batches(void **unused) {
    (void)unused;
    enum { PROMPTS = 20 };
    write_model(counting_weights(), "");

    char prompts[2 * PROMPTS + 1] = "";
    char expected[3 * PROMPTS + 1] = "";
    for (size_t i = 0; i < PROMPTS; i++) {
        snprintf(prompts + 2 * i, 3, "%c\n", 'a' + (int)i);
        snprintf(expected + 3 * i, 4, "%c%c\n", 'b' + (int)i, 'c' + (int)i);
    }

    write_text("prompts", prompts);
    WICK("generate", ON_TINY, "--prompts", "prompts", "--max-tokens", "2");
    assert_output(expected);
}

static void blank_lines_are_not_prompts(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();

    write_text("in", "a\n \t\r\nb\n  ");
    WICK("generate", ON_TINY, "--prompts", "-", "--max-tokens", "1");
    assert_output("b\nc\n");
    WICK("chat", ON_TINY, "--max-tokens", "1");
    assert_output("y\ny\n");

    write_text("in", " \n\n");
    WICK("generate", ON_TINY, "--prompts", "-");
    assert_one_line(1, "standard input holds no prompts");
    WICK("chat", ON_TINY, "--prompts", "in");
    assert_one_line(1, "in holds no prompts");
}

static void a_seed_repeats_a_run(void **unused) {
    (void)unused;
    write_model(random_weights(), "");
    char first[sizeof result.out];

    WICK("generate", ON_TINY, "--prompt", "a", "--json", "--seed", "18446744073709551615");
    assert_printed("max_tokens");
    memcpy(first, result.out, sizeof first);
    WICK("generate", ON_TINY, "--prompt", "a", "--json", "--seed", "18446744073709551615");
    assert_output(first);

    WICK("generate", ON_TINY, "--prompt", "a", "--json", "--seed", "1");
    assert_printed("max_tokens");
    assert_string_not_equal(result.out, first);
}

static void the_context_is_a_clear_limit(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"max_position_embeddings\": 5,");

    WICK("generate", ON_TINY, "--prompt", "abc", "--max-tokens", "2000000000");
    assert_output("de\n");
    assert_contains(result.err, "context limit of 5 tokens");

    WICK("generate", ON_TINY, "--prompt", "abcde");
    assert_one_line(1, "the prompt has 5 tokens");
    write_text("in", "a\n\nabcdef\nb");
    WICK("generate", ON_TINY, "--prompts", "-");
    assert_one_line(1, "line 3: the prompt has 6 tokens");
    WICK("generate", ON_TINY, "--prompt", "");
    assert_one_line(1, "the prompt is empty");
    WICK("bench", ON_TINY, "--prompt-tokens", "3", "--new-tokens", "2");
    assert_one_line(1, "context of 5");
    WICK("bench", ON_TINY, "--prompt-tokens", "3", "--new-tokens", "1");
    assert_printed("decode");
}

static void chat_takes_turns(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    WICK("chat", ON_TINY, "--prompt", "hi");
    assert_one_line(1, "wick generate");

    write_chat_template();
    WICK("chat", ON_TINY, "--prompt", "hi", "--system", "be", "--json");
    assert_printed("\"prompt_tokens\":9,");

    write_text("in", "hi\r\nho");
    WICK("chat", ON_TINY);
    assert_output("yzé!\nyzé!\n");
    assert_contains(result.err, "prefill: 11 tokens");

    WICK("chat", ON_TINY, "--json");
    assert_printed("\"prompt_tokens\":16,");
    WICK("chat", ON_TINY, "--json", "--prompts", "in");
    assert_printed("\"prompt_tokens\":5,");
    assert_null(strstr(result.out, "\"prompt_tokens\":16,"));
}

static void a_mistyped_turn_is_asked_for_again(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();

    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    const int keeps_input = open(ptsname(terminal), O_RDONLY | O_NOCTTY);
    assert_int_equal(symlink(ptsname(terminal), "in"), 0);

    const char typed[] = "hi\nh\xc3\nho\n\4";
    assert_int_equal(write(terminal, typed, strlen(typed)), strlen(typed));
    WICK("chat", ON_TINY, "--json");
    close(keeps_input);
    close(terminal);

    assert_printed("\"prompt_tokens\":16,");
    assert_contains(result.err, "type the message again");
}

// At this temperature the model has no say, so a reply depends on the random stream alone.
static void each_turn_draws_new_numbers(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();

    char expected[2 * sizeof result.out] = "";
    for (int turn = 0; turn < 2; turn++) {
        WICK("chat", ON_TINY, "--temperature", "1e30", "--max-tokens", "9", "--prompt", "hi", "--seed",
             turn ? "6" : "5");
        assert_printed("\n");
        assert_string_not_equal(result.out, expected);
        snprintf(expected + strlen(expected), sizeof result.out, "%s", result.out);
    }

    write_text("in", "hi\nhi\n");
    WICK("chat", ON_TINY, "--temperature", "1e30", "--max-tokens", "9", "--seed", "5");
    assert_output(expected);
}

static void tokenize_reads_lines_as_people_save_them(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");

    WICK("tokenize", ON_TINY, "-s", "ab", "--sentence", "", "-s", "é<1>", "--json");
    assert_output("{\"ids\":[0,1]}\n{\"ids\":[]}\n{\"ids\":[26,27,29]}\n");

    const char *forms[] = {"ab\nz\n", "ab\nz", "\ufeffab\r\nz\r\n", "ab\rz\r", "\nab\r\n\r\nz\n\n"};
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        write_text("in", forms[i]);
        WICK("tokenize", ON_TINY);
        assert_output("0 1\n25\n");
    }

    write_text("texts", "\r\n\r\ncaf\xe9\r\n");
    WICK("tokenize", ON_TINY, "--input", "texts");
    assert_one_line(1, "texts, line 3: ");
    assert_contains(result.err, "UTF-8");

    write_bytes("texts", "a\0b\0", 4);
    WICK("tokenize", ON_TINY, "--input", "texts");
    assert_one_line(1, "UTF-16");
    WICK("tokenize", ON_TINY, "--input", "absent");
    assert_one_line(1, "cannot open absent");
    WICK("tokenize", ON_TINY, "--input", TINY);
    assert_one_line(1, "cannot read tiny");
}

static void bench_inspect_and_devices(void **unused) {
    (void)unused;
    write_config("");
    WICK("bench", ON_TINY, "--random-weights", "--batch", "3", "--prompt-tokens", "9", "--new-tokens", "4", "--json");
    assert_printed("\"prefill_tokens_per_s\":");
    assert_printed("\"decode_tokens_per_s\":");
    assert_null(strstr(result.out, "null"));

    write_text(TINY "/shards.index.json", "{}");
    WICK("bench", "--cpu", "-m", (TINY "/shards.index.json"), "--random-weights", "--new-tokens", "1");
    assert_printed("decode");

    assert_int_equal(rename(TINY "/config.json", "shape.json"), 0);
    WICK("bench", "--cpu", "-m", "shape.json", "--random-weights", "--new-tokens", "0", "--json");
    assert_printed("\"decode_tokens_per_s\":null");

    write_model(counting_weights(), "");
    WICK("inspect", TINY "/model.safetensors");
    assert_printed("safetensors: 21 tensors, 17568 parameters");
    WICK("inspect", TINY, "--json");
    assert_printed("{\"name\":\"lm_head.weight\",\"dtype\":\"f32\",\"shape\":[32,32],\"bytes\":4096}");

    WICK("devices", "--json");
    assert_printed("{\"name\":\"cpu\",");
}

static void help_and_wrong_calls(void **unused) {
    (void)unused;
    const char *commands[] = {"generate", "chat", "tokenize", "bench", "inspect", "devices"};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        WICK("--help");
        assert_printed(commands[i]);
        WICK(commands[i], "--help");
        assert_printed("--json");
        WICK("help", commands[i]);
        assert_printed("--json");
        WICK(commands[i], "--nonsense");
        assert_one_line(2, "no flag --nonsense");
    }
    WICK("--version");
    assert_printed(wk_version());

    const char *wrong[][3] = {
        {"--max-tokens", "0", "--max-tokens takes"},
        {"--top-k", "1.5", "--top-k takes"},
        {"--temperature", "nan", "--temperature takes"},
        {"--top-p", "1.1", "at most 1"},
        {"--repeat-penalty", "0", "above 0"},
        {"--seed", "-1", "--seed takes"},
        {"--dtype", "i8", "--dtype takes"},
        {"--prompts", "in", "not both"},
        {"--prompt", "b", "--prompt may be given only once"},
        {"--system", "x", "no flag --system"},
        {"--json", "stray", "'stray' was not expected (a prompt goes after --prompt"},
        {"--json", "--seed", "--seed needs a value"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        WICK("generate", ON_TINY, "--prompt", "a", wrong[i][0], wrong[i][1]);
        assert_one_line(2, wrong[i][2]);
    }

    WICK("generate", "--cpu", "--device", "cuda", "--prompt", "a");
    assert_one_line(2, "disagree");
    WICK("tokenize", "--input", "one", "--input", "two");
    assert_one_line(2, "--input may be given only once");
    WICK("generate");
    assert_one_line(2, "give --prompt");
    WICK("inspect");
    assert_one_line(2, "give a FILE");
    WICK("sing");
    assert_one_line(2, "no command 'sing'");
}

static void a_wrong_call_hints_at_the_right_one(void **unused) {
    (void)unused;
    const char *wrong[][3] = {
        {"genrate", "--cpu", "'genrate' (did you mean generate?); see"},
        {"version", "--cpu", "(did you mean --version?)"},
        {"--cpu", "generate", "'--cpu' (flags go after the command)"},
        {"generate", "--max_tokens=3", "--max_tokens (did you mean --max-tokens?)"},
        {"generate", "--max-new-tokens", "(did you mean --max-tokens?)"},
        {"generate", "--temp", "(did you mean --temperature?)"},
        {"generate", "--promt", "(did you mean --prompt?)"},
        {"generate", "-prompts", "(did you mean --prompts?)"},
        {"generate", "--lora", "no flag --lora; see"},
        {"generate", "--a-flag-with-a-name-that-is-longer-than-any-that-there-is", "there-is; see"},
        {"quantize", "--quantize=Q8_0", "(the type goes after --type)"},
        {"tokenize", "--quantize=Q8_0", "no flag --quantize"},
        {"quantize", "model.gguf", "(the model goes after -m)"},
        {"perplexity", "text.txt", "goes after --input"},
        {"embed", "texts.txt", "a file after --input"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        WICK(wrong[i][0], wrong[i][1]);
        assert_one_line(2, wrong[i][2]);
    }

    WICK("tokenize", "-s", "a", "-m", "https://127.0.0.1/acme/model");
    assert_one_line(1, "is an address; give the model's id");
    make_parents("empty/");
    WICK("generate", "--cpu", "-m", "empty", "--prompt", "a");
    assert_one_line(1, "empty has no config.json");
    write_text("lone.safetensors", "");
    WICK("generate", "--cpu", "-m", "lone.safetensors", "--prompt", "a");
    assert_one_line(1, "lone.safetensors has no config.json beside it");

    write_model(counting_weights(), "");
    WICK("quantize", "-m", TINY, "--dtype", "f16", "-o", "absent/tiny.gguf");
    assert_contains(result.err, "--dtype is ignored: --type chooses, and it is Q4_K_M");
}

static void network_failures_give_one_line(void **unused) {
    (void)unused;
    WICK("generate", "--cpu", "-m", "acme/absent", "--prompt", "a");
    assert_one_line(1, "acme/absent");

    set_network(false);
    WICK("generate", "--cpu", "-m", MODEL, "--prompt", "a");
    assert_one_line(1, "cannot be reached");

    set_network(true);
    mock.ceiling = WEIGHTS_BYTES / 2;
    WICK("inspect", MODEL);
    assert_one_line(1, "cut off");
}

static void a_template_that_is_not_cached_is_not_called_absent(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_text(CACHE "/refs/main", OLD_COMMIT);
    assert_int_equal(mkdir(CACHE "/snapshots", 0700), 0);
    assert_int_equal(rename(TINY, CACHE "/snapshots/" OLD_COMMIT), 0);

    set_network(false);
    WICK("chat", "--cpu", "-m", MODEL, "--prompt", "a");
    assert_one_line(1, "chat_template.jinja of " MODEL " is not in the cache");
}

static void a_named_file_is_never_replaced_by_its_neighbour(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_text(TINY "/other-tokenizer.json", "{}");

    WICK("tokenize", "-m", (TINY "/tokenizer.json"), "-s", "ab");
    assert_output("0 1\n");
    WICK("tokenize", "-m", (TINY "/other-tokenizer.json"), "-s", "ab");
    assert_one_line(1, "other-tokenizer.json would not be read");
    WICK("inspect", TINY "/other-tokenizer.json");
    assert_one_line(1, "other-tokenizer.json would not be read");
}

static void only_a_terminal_gets_a_progress_bar(void **unused) {
    (void)unused;
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    const char *path = ptsname(terminal);
    const int keeps_output = open(path, O_WRONLY | O_NOCTTY);

    mock.ceiling = WEIGHTS_BYTES / 2;
    WICK_WITH_ERRORS_TO(path, "inspect", MODEL);
    assert_int_equal(result.status, 1);

    char shown[4096] = "";
    for (size_t used = 0; !strchr(shown, '\n');) {
        const ssize_t count = read(terminal, shown + used, sizeof shown - 1 - used);
        assert_true(count > 0);
        used += (size_t)count;
    }
    close(keeps_output);
    close(terminal);

    assert_contains(shown, "\rmodel.safetensors [....................] 0 B / 585.9 KiB");
    assert_contains(shown, "\r\033[Kwick: ");
    WICK("inspect", MODEL);
    assert_null(strchr(result.err, '\r'));
}

static void ctrl_c_keeps_a_download_for_the_next_run(void **unused) {
    (void)unused;
    mock.ceiling = WEIGHTS_BYTES / 2;
    mock.stalls = true;
    signal(SIGINT, SIG_DFL);
    const pid_t child = start_wick("err", (const char *[]){WICK_COMMAND, "inspect", MODEL, NULL});
    while (file_size(PARTIAL) < WEIGHTS_BYTES / 2) usleep(1000);
    kill(child, SIGINT);
    wait_for_wick(child);
    assert_int_equal(result.status, -1);
    assert_contains(result.err, "the download of " WEIGHTS " from " MODEL " was cancelled; try again to resume");

    // The mock's weights are noise, so they arrive and are then found damaged.
    mock.ceiling = WEIGHTS_BYTES;
    mock.stalls = false;
    WICK("inspect", MODEL);
    assert_one_line(1, "--refresh checks the cached files");
    assert_file_holds(BLOB, mock.weights, WEIGHTS_BYTES);
    assert_int_equal(mock.weight_bytes_sent, WEIGHTS_BYTES);
}

static void broken_models_give_one_line(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    assert_int_equal(truncate(TINY "/model.safetensors", 20000), 0);
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "model.safetensors");

    tiny_weights *weights = counting_weights();
    weights->norm[0] = NAN;
    write_model(weights, "");
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "the weights may be damaged");

    assert_int_equal(truncate(TINY "/tokenizer.json", 100), 0);
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "tokenizer.json is not valid JSON");

    write_model(counting_weights(), "");
    assert_int_equal(rename(TINY "/model.safetensors", TINY "/one.safetensors"), 0);
    write_text(
        TINY "/model.safetensors.index.json",
        "{\"weight_map\": {\"lm_head.weight\": \"one.safetensors\", \"model.norm.weight\": \"two.safetensors\"}}");
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "two.safetensors");

    write_text(TINY "/config.json", "{\"model_type\": \"lla");
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "config.json");

    write_config("\"hidden_size\": 1048576, \"intermediate_size\": 16777216, \"head_dim\": 8,");
    WICK("generate", ON_TINY, "--prompt", "a");
    assert_one_line(1, "not enough memory");
    WICK("bench", ON_TINY, "--random-weights");
    assert_one_line(1, "not enough memory");

    WICK("generate", "-m", TINY, "--prompt", "a", "--device", "abacus");
    assert_one_line(1, "abacus");
}

// Every test runs beside the mock, so that not even a mistaken model name can reach the real hub.
static void selftest_passes_right_results(void **unused) {
    (void)unused;
    WICK("selftest", "--cpu");
    assert_printed("\nok      softmax, f32 3x37\n");
    assert_string_equal(strrchr(result.out, ','), ", 0 failed\n");

    WICK("selftest", "--cpu", "--json");
    assert_printed("{\"check\":\"softmax, f32 3x37\",\"result\":\"passed\"}\n");
    assert_printed("\"failed\":0,\"skipped\":0}\n");

    WICK("selftest", "--device", "abacus");
    assert_one_line(1, "abacus");
}

static void selftest_takes_a_sample(void **unused) {
    (void)unused;
    WICK("selftest", "--cpu", "--sample", "100");
    assert_int_equal(result.status, 0);

    int passed = 0;
    for (const char *line = result.out; (line = strstr(line, "\nok ")); line++) passed++;
    assert_in_range(passed, 2, 9);
}

static void every_check_of_selftest_notices_a_wrong_result(void **unused) {
    (void)unused;
    run_wick("err", (const char *[]){WICK_SPOILED, "selftest", "--cpu", NULL});
    assert_int_equal(result.status, 1);
    assert_contains(result.out, "\nFAILED  softmax, f32 3x37: result 0 is wrong in ");
    assert_contains(result.out, "\n0 passed, ");
    assert_contains(result.err, "wick: cpu failed ");

    run_wick("err", (const char *[]){WICK_SPOILED, "selftest", "--cpu", "--json", NULL});
    assert_int_equal(result.status, 1);
    assert_contains(result.out, "\"result\":\"failed\",\"reason\":\"the fault reported is '', not '");
}

static int count_in_trace(const char *words) {
    static char text[1 << 20];
    read_text("trace.json", text, sizeof text);
    assert_true(strlen(text) > 3 && strcmp(text + strlen(text) - 3, "]}\n") == 0);

    int count = 0;
    for (const char *next = text; (next = strstr(next, words)); next++) count++;
    return count;
}

static void a_trace_and_a_profile_leave_the_output_alone(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"eos_token_id\": 29,");
    WICK("generate", ON_TINY, "--prompt", "vwx", "--trace", "trace.json", "--profile");
    assert_output("yzé!\n");
    assert_contains(result.err, "GFLOP/s\n");
    assert_contains(result.err, "\nattention ");

    // On a GPU each span shows on its track too. A layer's also shows once for each of the two captures.
    const int tracks = strcmp(test_device_name(), "cpu") == 0 ? 1 : 2;
    assert_int_equal(count_in_trace("\"prefill\""), tracks);
    assert_int_equal(count_in_trace("\"decode\""), 5 * tracks);
    assert_int_equal(count_in_trace("\"layer 0\""), 6 * tracks + 2);

    WICK("generate", ON_TINY, "--prompt", "vwx", "--max-tokens", "1", "--profile-shapes");
    assert_contains(result.err, "] -> f32[");
}

static void a_trace_that_fails_or_a_command_that_does_gives_one_line(void **unused) {
    (void)unused;
    WICK("generate", "--cpu", "-m", "./absent", "--prompt", "a", "--trace", "trace.json", "--profile");
    assert_one_line(1, "absent");
    assert_int_equal(count_in_trace("process_name"), 1);

    WICK("selftest", "--cpu", "--trace", "no/trace.json");
    assert_one_line(1, "cannot write the trace no/trace.json: No such file or directory");
    write_text("notes", "{\"mine\": 1}");
    WICK("selftest", "--cpu", "--trace", "notes");
    assert_one_line(1, "cannot write the trace notes: it exists, and is not one of Wick's traces");
    assert_file_holds("notes", "{\"mine\": 1}", strlen("{\"mine\": 1}"));
    WICK("selftest", "--cpu", "--metal-capture", "a.gputrace");
    assert_one_line(1, "needs a Metal device");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(generate_prints_text_or_json),
        MOCK_TEST(a_file_of_prompts_keeps_its_order_over_several_batches),
        MOCK_TEST(blank_lines_are_not_prompts),
        MOCK_TEST(a_seed_repeats_a_run),
        MOCK_TEST(the_context_is_a_clear_limit),
        MOCK_TEST(chat_takes_turns),
        MOCK_TEST(each_turn_draws_new_numbers),
        MOCK_TEST(tokenize_reads_lines_as_people_save_them),
        MOCK_TEST(bench_inspect_and_devices),
        MOCK_TEST(help_and_wrong_calls),
        MOCK_TEST(a_wrong_call_hints_at_the_right_one),
        MOCK_TEST(a_trace_and_a_profile_leave_the_output_alone),
        MOCK_TEST(a_trace_that_fails_or_a_command_that_does_gives_one_line),
        MOCK_TEST(network_failures_give_one_line),
        MOCK_TEST(only_a_terminal_gets_a_progress_bar),
        MOCK_TEST(ctrl_c_keeps_a_download_for_the_next_run),
        MOCK_TEST(broken_models_give_one_line),
        MOCK_TEST(a_mistyped_turn_is_asked_for_again),
        MOCK_TEST(a_template_that_is_not_cached_is_not_called_absent),
        MOCK_TEST(a_named_file_is_never_replaced_by_its_neighbour),
        MOCK_TEST(selftest_passes_right_results),
        MOCK_TEST(selftest_takes_a_sample),
        MOCK_TEST(every_check_of_selftest_notices_a_wrong_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
