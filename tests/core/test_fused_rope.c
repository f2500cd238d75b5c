// RoPE fused with cache writes gives the results of the separate steps, as do the cases that must not fuse.
#include "core/scenario.h"

static const int64_t lengths[] = {1, 2, 5, 8, 40};

struct operands {
    array *heads[3]; // q, k and v
    array *cosines;
    array *sines;
    array *caches[2];
    array *starts;
    wk_rope_pairing pairing;
};

void change_operands(const operands *in) {
    for (int i = 0; i < 3; i++) change(in->heads[i]);
    change(in->cosines);

    in->starts->values[0] += 1;
    in->starts->values[1] -= 2;
    upload_again(in->starts);
}

// The keys' pairing and the values' starts are given, so that a scenario can make them differ.
static results rope_and_write(const operands *in, wk_rope_pairing key_pairing, const array *value_starts) {
    array *q = rope(in->heads[0], in->cosines, in->sines, in->pairing);
    array *k = rope(in->heads[1], in->cosines, in->sines, key_pairing);
    cache_write(in->caches[0], k, in->starts);
    cache_write(in->caches[1], in->heads[2], value_starts);
    return (results){{q, k}};
}

static results rope_and_cache(const operands *in) {
    return (results){{rope_and_write(in, in->pairing, in->starts).kept[0]}};
}

static results keys_kept(const operands *in) {
    return rope_and_write(in, in->pairing, in->starts);
}

static results pairings_differ(const operands *in) {
    return (results){{rope_and_write(in, 1 - in->pairing, in->starts).kept[0]}};
}

static results starts_differ(const operands *in) {
    return (results){{rope_and_write(in, in->pairing, VECTOR(WK_I64, 3, 1)).kept[0]}};
}

static results tables_differ(const operands *in) {
    array *q = rope(in->heads[0], in->cosines, in->sines, in->pairing);
    cache_write(in->caches[0], rope(in->heads[1], in->cosines, in->cosines, in->pairing), in->starts);
    cache_write(in->caches[1], in->heads[2], in->starts);
    return (results){{q}};
}

static results values_are_the_turned_keys(const operands *in) {
    array *q = rope(in->heads[0], in->cosines, in->sines, in->pairing);
    const array *k = rope(in->heads[1], in->cosines, in->sines, in->pairing);
    cache_write(in->caches[0], k, in->starts);
    cache_write(in->caches[1], k, in->starts);
    return (results){{q}};
}

static results both_go_to_one_cache(const operands *in) {
    operands same = *in;
    same.caches[1] = same.caches[0];
    return rope_and_cache(&same);
}

static const scenario fusable = SCENARIO(rope_and_cache);
static const scenario unfusable[] = {
    SCENARIO(keys_kept),
    SCENARIO(pairings_differ),
    SCENARIO(starts_differ),
    SCENARIO(tables_differ),
    SCENARIO(values_are_the_turned_keys),
    SCENARIO(both_go_to_one_cache),
};

static size_t check_ropes(const scenario *what, wk_dtype dtype, int64_t length, int64_t dim, int64_t angles,
                          layout kind) {
    operands in = {.pairing = (wk_rope_pairing)random_below(2)};
    begin_case("%s, pairing %d", what->name, in.pairing);

    for (int i = 0; i < 3; i++) in.heads[i] = random_array(dtype, WK_SHAPE(2, i == 0 ? 6 : 2, length, dim), kind);
    for (int i = 0; i < 2; i++)
        in.caches[i] = random_array(dtype, WK_SHAPE(2, 2, length + 6, dim), i == 1 ? kind : PACKED);
    in.cosines = random_array(WK_F32, WK_SHAPE(2, 1, length, angles), PACKED);
    in.sines = random_array(WK_F32, in.cosines->shape, PACKED);
    in.starts = VECTOR(WK_I64, 0, 6);
    return check_scenario(what, &in, in.caches, COUNT(in.caches));
}

static void ropes_and_cache_writes(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(lengths); i++) {
            check_ropes(&fusable, dtype, lengths[i], 128, 64, HEADS_LAST);
            check_ropes(&fusable, dtype, lengths[i], 80, 16, PACKED);
            check_ropes(&fusable, dtype, lengths[i], 21, 10, PADDED);
            for (int j = 0; j < COUNT(unfusable); j++) check_ropes(&unfusable[j], dtype, lengths[i], 16, 8, HEADS_LAST);
        }
    }
}

// A back end may decline any fusion. But if it declined this one, the tests above would test little.
static void a_single_position_does_fuse(void) {
    if (device == cpu) {
        print_message("skipped: only a GPU, where each launch costs, takes this fusion\n");
        skip();
    }
    if (check_ropes(&fusable, WK_BF16, 1, 64, 32, HEADS_LAST) != 1) fail_case("wanted 1 step");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(ropes_and_cache_writes),
        TEST(a_single_position_does_fuse),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
