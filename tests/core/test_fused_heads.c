// Three projections fused with their RoPE and cache writes give the results of the separate steps, as do the cases that
// must not fuse.
#include <string.h>

#include "core/scenario.h"
#include "support/blocks.h"

enum { PARTS = 3, CACHED_HEADS = 2, CAPACITY = 5 };

struct operands {
    array *x; // [sequences, positions, k]
    array *norm;
    array *weights[PARTS];
    array *biases[PARTS];
    array *cosines;
    array *sines;
    array *caches[2];
    array *starts;
    wk_rope_pairing pairing;
};

typedef struct sizes {
    int64_t sequences;
    int64_t positions;
    int64_t head;
    int64_t angles;
    int64_t k;
} sizes;

void change_operands(const operands *in) {
    change(in->x);
    change(in->sines);
    for (int64_t i = 0; i < in->starts->count; i++) in->starts->values[i] = (double)random_below(CAPACITY - 1);
    upload_again(in->starts);
}

static operands random_operands(wk_dtype dtype, sizes size, wk_rope_pairing pairing) {
    static const int64_t heads[] = {3, CACHED_HEADS, CACHED_HEADS};
    operands in = {.pairing = pairing};
    in.x = random_array(dtype, WK_SHAPE(size.sequences, size.positions, size.k), PACKED);
    in.norm = random_below(2) ? random_array(dtype, WK_SHAPE(size.k), PACKED) : NULL;
    for (int i = 0; i < PARTS; i++) {
        in.weights[i] = random_array(dtype, WK_SHAPE(heads[i] * size.head, size.k), PACKED);
        in.biases[i] = random_below(3) ? random_array(dtype, WK_SHAPE(heads[i] * size.head), PACKED) : NULL;
    }
    for (int i = 0; i < 2; i++)
        in.caches[i] =
            random_array(dtype, WK_SHAPE(size.sequences, CACHED_HEADS, CAPACITY, size.head), i ? PADDED : PACKED);

    in.cosines =
        random_array(WK_F32, WK_SHAPE(random_below(4) ? size.sequences : 1, 1, size.positions, size.angles), PACKED);
    in.sines = random_array(WK_F32, in.cosines->shape, PACKED);
    in.starts = upload(new_array(WK_I64, WK_SHAPE(size.sequences)), PACKED);
    change_operands(&in);
    return in;
}

static wk_shape shape_of_heads(const operands *in, int part) {
    const int64_t head = in->caches[0]->shape.sizes[3];
    return WK_SHAPE(in->x->shape.sizes[0], in->x->shape.sizes[1], wk_size(in->weights[part]->tensor, 0) / head, head);
}

// Gives the queries, and the projected values.
static results project_and_write(const operands *in, int keys) {
    const array *x = in->norm ? rms_norm(in->x, in->norm) : in->x;
    array *heads[PARTS];
    for (int i = 0; i < PARTS; i++)
        heads[i] = transpose(reshape(linear(x, in->weights[i], in->biases[i]), shape_of_heads(in, i)), 1, 2);

    array *q = rope(heads[0], in->cosines, in->sines, in->pairing);
    cache_write(in->caches[0], rope(heads[keys], in->cosines, in->sines, in->pairing), in->starts);
    cache_write(in->caches[1], heads[PARTS - keys], in->starts);
    return (results){{q, heads[2]}};
}

static results all_in_one(const operands *in) {
    return (results){{project_and_write(in, 1).kept[0]}};
}

static results values_kept(const operands *in) {
    return project_and_write(in, 1);
}

static results values_come_first(const operands *in) {
    return (results){{project_and_write(in, 2).kept[0]}};
}

static const scenario fusable = SCENARIO(all_in_one);

static size_t check_heads(const scenario *what, wk_dtype dtype, sizes size, wk_rope_pairing pairing) {
    begin_case("%s, pairing %d", what->name, pairing);
    const operands in = random_operands(dtype, size, pairing);
    return check_scenario(what, &in, in.caches, COUNT(in.caches));
}

static void projections_with_rope_and_cache_writes(void) {
    static const sizes cases[] = {{1, 1, 64, 32, 96},   {2, 1, 16, 8, 40},  {4, 1, 128, 64, 64}, {7, 1, 32, 16, 64},
                                  {1, 1, 48, 24, 40},   {1, 1, 32, 8, 40},  {1, 1, 10, 5, 40},   {1, 2, 16, 8, 40},
                                  {1, 1, 512, 256, 40}, {13, 1, 32, 16, 72}};
    for (int i = 0; i < 2 * COUNT(cases); i++)
        check_heads(&fusable, WK_F16 + i / 2 % 3, cases[i / 2], (wk_rope_pairing)(i % 2));

    static const scenario unfusable[] = {SCENARIO(values_kept), SCENARIO(values_come_first)};
    for (int i = 0; i < COUNT(unfusable); i++) check_heads(&unfusable[i], WK_F16, cases[0], WK_ROPE_HALVES);
}

// A back end may decline any fusion. But if it declined this one, the tests here would test little.
static void a_single_position_does_fuse(void) {
    if (device == cpu) {
        print_message("skipped: only a GPU, where each launch costs, takes this fusion\n");
        skip();
    }
    if (check_heads(&fusable, WK_F16, (sizes){1, 1, 64, 32, 96}, WK_ROPE_HALVES) != 1) fail_case("wanted 1 step");
}

// Leaves the projections in `held` if there is one, which keeps them from fusing with what follows.
static wk_graph *capture_step(const operands *in, wk_tensor **q, wk_tensor **held) {
    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = in->norm ? wk_rms_norm(in->x->tensor, in->norm->tensor, 1e-5) : in->x->tensor;
    wk_tensor *heads[PARTS];
    for (int i = 0; i < PARTS; i++) {
        wk_tensor *projected = wk_linear(x, in->weights[i]->tensor, tensor_of(in->biases[i]));
        heads[i] = wk_transpose(wk_reshape(projected, shape_of_heads(in, i)), 1, 2);
    }
    *q = wk_retain(wk_rope(heads[0], in->cosines->tensor, in->sines->tensor, in->pairing));
    wk_tensor *k = wk_rope(heads[1], in->cosines->tensor, in->sines->tensor, in->pairing);
    wk_cache_write_(in->caches[0]->tensor, k, in->starts->tensor);
    wk_cache_write_(in->caches[1]->tensor, heads[2], in->starts->tensor);
    if (held) *held = wk_retain(heads[2]);
    wk_scope_end(scope);
    return wk_capture_end();
}

// Gives the queries and both caches, which start as zeros.
static void run_step(const operands *in, bool fuses, array **got) {
    wk_tensor *q = NULL;
    wk_tensor *held = NULL;
    for (int i = 0; i < 2; i++) wk_copy_(in->caches[i]->tensor, wk_zeros(device, in->x->dtype, WK_SHAPE()));
    wk_graph *graph = capture_step(in, &q, fuses ? NULL : &held);
    expect_ok(wk_graph_run(graph));
    for (int i = 0; i < PARTS; i++) got[i] = download(i ? in->caches[i - 1]->tensor : q);
    wk_graph_free(graph);
    wk_release(q);
    wk_release(held);
}

// Other tests hold both the quantized products and RoPE to float64.
static void quantized_weights_give_the_bits_of_two_steps(void) {
    static const sizes cases[] = {{1, 1, 64, 32, 256},  {2, 1, 128, 64, 512}, {4, 1, 16, 8, 256},
                                  {1, 1, 48, 24, 2304}, {6, 1, 64, 32, 512},  {19, 1, 128, 64, 1280}};
    for (int i = 0; i < 2 * COUNT(cases); i++) {
        begin_case("quantized, pairing %d", i % 2);
        const operands in = random_operands(i == 5 ? WK_F32 : WK_BF16, cases[i / 2], (wk_rope_pairing)(i % 2));
        for (int part = 0; part < PARTS; part++) {
            array *weight = in.weights[part];
            weight->tensor = random_blocks(part == 2 ? WK_Q6_K : WK_Q4_0 + i / 2 * 7 % 10, weight->shape)->tensor;
        }

        array *got[2][PARTS];
        for (int fuses = 0; fuses < 2; fuses++) run_step(&in, fuses, got[fuses]);
        for (int part = 0; part < PARTS; part++) {
            assert_true(got[0][part] && got[1][part]);
            if (memcmp(got[0][part]->values, got[1][part]->values, (size_t)got[0][part]->count * sizeof(double)) != 0)
                fail_case("result %d differs", part);
        }
    }
}

static void a_start_past_the_cache_is_reported(void) {
    begin_case("a bad start");
    const operands in = random_operands(WK_F16, (sizes){1, 1, 64, 32, 96}, WK_ROPE_HALVES);
    in.starts->values[0] = CAPACITY;
    upload_again(in.starts);

    wk_tensor *q = NULL;
    wk_graph *graph = capture_step(&in, &q, NULL);
    assert_true(wk_graph_run(graph) == WK_INVALID || wk_synchronize(device) == WK_INVALID);
    assert_non_null(strstr(wk_last_error(), "wk_cache_write_"));
    for (int i = 0; i < 2; i++) expect_array(in.caches[i]->tensor, in.caches[i]);
    wk_graph_free(graph);
    wk_release(q);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(projections_with_rope_and_cache_writes),
        TEST(a_single_position_does_fuse),
        TEST(quantized_weights_give_the_bits_of_two_steps),
        TEST(a_start_past_the_cache_is_reported),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
