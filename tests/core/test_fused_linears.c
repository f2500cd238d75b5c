// Linears fused with norms, gates and residuals give the results of the separate steps, as do those that must not fuse.
#include "core/scenario.h"

static const int64_t row_counts[] = {1, 2, 5, 13, 40};

struct operands {
    int64_t rows;
    int64_t n;
    int64_t k;
    array *x; // [1, rows, k]
    array *norm;
    array *weights[3]; // [n, k], but the last has fewer rows
    array *biases[3];
    array *residual; // [1, rows, n]
};

void change_operands(const operands *in) {
    change(in->x);
    change(in->residual);
}

static array *project(const operands *in, const array *x, int index) {
    return linear(x, in->weights[index], in->biases[index]);
}

static results norm_into_one(const operands *in) {
    return (results){{project(in, rms_norm(in->x, in->norm), 2)}};
}

static results three_of(const operands *in, const array *x) {
    results out = {{NULL}};
    for (int i = 0; i < 3; i++) out.kept[i] = project(in, x, 2 - i);
    return out;
}

static results three_siblings(const operands *in) {
    return three_of(in, in->x);
}

static results norm_into_three(const operands *in) {
    return three_of(in, rms_norm(in->x, in->norm));
}

static results norm_into_two_with_one_bias(const operands *in) {
    const array *normed = rms_norm(in->x, in->norm);
    array *first = linear(normed, in->weights[0], NULL);
    return (results){{first, project(in, normed, 2)}};
}

static results gate_of(const operands *in, const array *x, int gate) {
    const array *first = project(in, x, 0);
    const array *second = project(in, x, 1);
    return (results){{gate == 0 ? swiglu(first, second) : swiglu(second, first)}};
}

static results up_before_gate(const operands *in) {
    return gate_of(in, in->x, 1);
}

static results norm_into_gate(const operands *in) {
    return gate_of(in, rms_norm(in->x, in->norm), 0);
}

static results residual(const operands *in) {
    return (results){{add(in->residual, project(in, in->x, 0))}};
}

static results norm_into_residual(const operands *in) {
    return (results){{add(project(in, rms_norm(in->x, in->norm), 0), in->residual)}};
}

static const scenario fusable[] = {
    SCENARIO(norm_into_one),   SCENARIO(three_siblings),
    SCENARIO(norm_into_three), SCENARIO(norm_into_two_with_one_bias),
    SCENARIO(up_before_gate),  SCENARIO(norm_into_gate),
    SCENARIO(residual),        SCENARIO(norm_into_residual),
};

static results norm_kept(const operands *in) {
    array *normed = rms_norm(in->x, in->norm);
    return (results){{normed, project(in, normed, 0)}};
}

static results norm_kept_as_a_view(const operands *in) {
    const array *normed = rms_norm(in->x, in->norm);
    return (results){{narrow(normed, 2, 1, 2), project(in, normed, 0)}};
}

static results norm_used_later(const operands *in) {
    const array *normed = rms_norm(in->x, in->norm);
    array *y = project(in, normed, 0);
    return (results){{y, add(normed, in->x)}};
}

static results norm_into_four(const operands *in) {
    const array *normed = rms_norm(in->x, in->norm);
    results out = three_of(in, normed);
    out.kept[3] = linear(normed, in->weights[0], NULL);
    return out;
}

static results norm_without_weight(const operands *in) {
    return (results){{project(in, rms_norm(in->x, NULL), 0)}};
}

static results norm_seen_through_its_last_row(const operands *in) {
    return (results){{project(in, narrow(rms_norm(in->x, in->norm), 1, in->rows - 1, 1), 0)}};
}

static results norm_of_each_half_of_a_row(const operands *in) {
    const array *halves = reshape(in->x, WK_SHAPE(2 * in->rows, in->k / 2));
    const array *normed = rms_norm(halves, narrow(in->norm, 0, 0, in->k / 2));
    return (results){{project(in, reshape(normed, in->x->shape), 0)}};
}

static results siblings_of_which_one_is_normed(const operands *in) {
    array *first = project(in, rms_norm(in->x, in->norm), 0);
    return (results){{first, project(in, in->x, 1)}};
}

static results gate_kept(const operands *in) {
    array *gate = project(in, in->x, 0);
    return (results){{gate, swiglu(gate, project(in, in->x, 1))}};
}

static results up_used_twice(const operands *in) {
    const array *gate = project(in, in->x, 0);
    const array *up = project(in, in->x, 1);
    return (results){{add(swiglu(gate, up), up)}};
}

static results gate_with_itself(const operands *in) {
    const array *gate = project(in, in->x, 0);
    array *other = project(in, in->x, 1);
    return (results){{other, swiglu(gate, gate)}};
}

static results gate_seen_through_slices(const operands *in) {
    const array *gate = project(in, in->x, 0);
    const array *up = project(in, in->x, 1);
    return (results){{swiglu(narrow(gate, 2, 0, in->n / 2), narrow(up, 2, in->n / 2, in->n / 2))}};
}

static results residual_broadcast(const operands *in) {
    return (results){{add(project(in, in->x, 0), narrow(in->residual, 2, 1, 1))}};
}

static results residual_of_one_row(const operands *in) {
    return (results){{add(project(in, in->x, 0), narrow(in->residual, 1, 0, 1))}};
}

static results product_broadcast(const operands *in) {
    return (results){{add(project(in, narrow(in->x, 1, 0, 1), 0), in->residual)}};
}

static results product_kept(const operands *in) {
    array *y = project(in, in->x, 0);
    return (results){{y, add(y, in->residual)}};
}

static results product_added_to_itself(const operands *in) {
    const array *y = project(in, in->x, 0);
    return (results){{add(y, y)}};
}

static results product_transposed(const operands *in) {
    const array *y = transpose(project(in, in->x, 0), 1, 2);
    return (results){{add(y, reshape(in->residual, y->shape))}};
}

static results sum_of_siblings(const operands *in) {
    const array *first = project(in, in->x, 0);
    return (results){{add(first, project(in, in->x, 1))}};
}

static results sibling_that_takes_the_first_as_bias(const operands *in) {
    const array *row = narrow(in->x, 1, 0, 1);
    array *first = project(in, row, 0);
    array *second = linear(row, in->weights[1], reshape(first, WK_SHAPE(in->n)));
    return (results){{first, second}};
}

static const scenario unfusable[] = {
    SCENARIO(norm_kept),
    SCENARIO(norm_kept_as_a_view),
    SCENARIO(norm_used_later),
    SCENARIO(norm_into_four),
    SCENARIO(norm_without_weight),
    SCENARIO(norm_seen_through_its_last_row),
    SCENARIO(norm_of_each_half_of_a_row),
    SCENARIO(siblings_of_which_one_is_normed),
    SCENARIO(gate_kept),
    SCENARIO(up_used_twice),
    SCENARIO(gate_with_itself),
    SCENARIO(gate_seen_through_slices),
    SCENARIO(residual_broadcast),
    SCENARIO(residual_of_one_row),
    SCENARIO(product_broadcast),
    SCENARIO(product_kept),
    SCENARIO(product_added_to_itself),
    SCENARIO(product_transposed),
    SCENARIO(sum_of_siblings),
    SCENARIO(sibling_that_takes_the_first_as_bias),
};

static size_t check_linears(const scenario *what, wk_dtype dtype, const int64_t sizes[3], layout kind, bool biased) {
    begin_case("%s", what->name);
    operands in = {.rows = sizes[0], .n = sizes[1], .k = sizes[2]};
    in.x = random_array(dtype, WK_SHAPE(1, in.rows, in.k), kind);
    in.norm = random_array(dtype, WK_SHAPE(in.k), kind);
    in.residual = random_array(dtype, WK_SHAPE(1, in.rows, in.n), kind == OFFSET ? OFFSET : PACKED);

    for (int i = 0; i < 3; i++) {
        const int64_t n = i == 2 ? in.n / 3 : in.n;
        in.weights[i] = random_array(dtype, WK_SHAPE(n, in.k), i == 1 ? kind : PACKED);
        if (biased) in.biases[i] = random_array(dtype, WK_SHAPE(n), kind);
    }
    return check_scenario(what, &in, NULL, 0);
}

static void fused_linears(void) {
    for (const scenario *what = fusable; what < fusable + COUNT(fusable); what++) {
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
            for (int i = 0; i < COUNT(row_counts); i++) {
                check_linears(what, dtype, (int64_t[]){row_counts[i], 48, 576}, PACKED, i % 2);
                check_linears(what, dtype, (int64_t[]){row_counts[i], 67, 72}, SPACED, true);
                check_linears(what, dtype, (int64_t[]){row_counts[i], 19, 37}, PACKED, true);
                check_linears(what, dtype, (int64_t[]){row_counts[i], 24, 64}, OFFSET, true);
            }
        }
    }
}

static void fused_linears_of_large_sizes(void) {
    static const int64_t sizes[][3] = {{1, 12, 4096}, {8, 6, 4104},   {2, 6, 14336},
                                       {1, 1500, 32}, {130, 132, 40}, {35, 54, 520}};

    for (int i = 0; i < COUNT(fusable); i++)
        for (int j = 0; j < COUNT(sizes); j++)
            check_linears(&fusable[i], WK_F16 + (i + j) % 3, sizes[j], PACKED, j % 2);
}

static void linears_that_must_not_fuse(void) {
    for (const scenario *what = unfusable; what < unfusable + COUNT(unfusable); what++)
        for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
            for (int i = 0; i < COUNT(row_counts); i++)
                check_linears(what, dtype, (int64_t[]){row_counts[i], 24, 64}, PACKED, i % 2);
}

// A back end may decline any fusion. But if it declined these, the tests above would test little.
static void a_single_row_does_fuse(void) {
    for (const scenario *what = fusable; what < fusable + COUNT(fusable); what++)
        if (check_linears(what, WK_BF16, (int64_t[]){1, 48, 576}, PACKED, true) != 1) fail_case("wanted 1 step");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(fused_linears),
        TEST(fused_linears_of_large_sizes),
        TEST(linears_that_must_not_fuse),
        TEST(a_single_row_does_fuse),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
