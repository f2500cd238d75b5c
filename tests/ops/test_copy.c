// Casts, copies and fills.
#include <math.h>
#include <string.h>

#include "support/expect.h"
#include "support/reference.h"

// Values whose cast to `target` is defined.
static array *castable(wk_dtype dtype, wk_dtype target, wk_shape shape, layout kind) {
    array *x = new_array(dtype, shape);
    randomize(x, is_float(target) ? 1e5 : 127);

    for (int64_t i = 0; i < x->count; i++) {
        if (is_float(dtype) && (target == WK_U8 || target == WK_U32)) x->values[i] = fabs(x->values[i]);
        if (i % 7 == 3) x->values[i] = 0;
    }
    return upload(x, kind);
}

static void casts_between_all_dtypes(void) {
    for (wk_dtype from = WK_BOOL; from <= WK_F64; from++) {
        for (wk_dtype to = WK_BOOL; to <= WK_F64; to++) {
            begin_case("cast to %s", wk_dtype_name(to));
            if (!holds(from) || !holds(to)) continue;

            const array *x = castable(from, to, WK_SHAPE(3, 347), (from + to) % 2 ? PACKED : TRANSPOSED);
            expect_array(wk_cast(x->tensor, to), reference_cast(x, to));
        }
    }
}

static void casts_between_floats_in_every_layout(void) {
    for (wk_dtype from = WK_F16; from <= WK_F32; from++) {
        for (wk_dtype to = WK_F16; to <= WK_F32; to++) {
            for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
                begin_case("cast to %s", wk_dtype_name(to));
                const array *x = castable(from, to, WK_SHAPE(2, 5, 40), kind);
                expect_array(wk_cast(x->tensor, to), reference_cast(x, to));
            }
        }
    }
}

static void every_16_bit_pattern(void) {
    enum { PATTERNS = 1 << 16 };
    static const wk_dtype targets[] = {WK_BOOL, WK_F16, WK_BF16, WK_F32, WK_F64};

    for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
        begin_case("every %s", wk_dtype_name(dtype));
        uint16_t *bits = scratch(PATTERNS, sizeof *bits);
        array *x = new_array(dtype, WK_SHAPE(PATTERNS));
        for (int i = 0; i < PATTERNS; i++) {
            bits[i] = (uint16_t)i;
            x->values[i] = load_number(dtype, bits, i);
        }

        wk_tensor *tensor = wk_from_data(device, dtype, x->shape, bits);
        for (int i = 0; i < COUNT(targets); i++) {
            begin_step("to %s", wk_dtype_name(targets[i]));
            if (holds(targets[i])) expect_array(wk_cast(tensor, targets[i]), reference_cast(x, targets[i]));
        }

        // A copy keeps even the payload of a NaN.
        uint16_t *copied = scratch(PATTERNS, sizeof *copied);
        expect_ok(wk_read(wk_clone(tensor), copied, PATTERNS * sizeof *copied));
        assert_memory_equal(copied, bits, PATTERNS * sizeof *copied);
    }
}

// The f32 halfway between each two neighbours, and the f32 on either side of it.
static void rounding_at_every_tie(void) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
        begin_case("ties of %s", wk_dtype_name(dtype));
        array *x = new_array(WK_F32, WK_SHAPE(1 << 16, 3));

        for (int64_t i = 1; i < 1 << 16; i++) {
            const uint16_t bits[] = {(uint16_t)(i - 1), (uint16_t)i};
            const float tie = (float)((load_number(dtype, bits, 0) + load_number(dtype, bits, 1)) / 2);
            x->values[3 * i] = nextafterf(tie, -INFINITY);
            x->values[3 * i + 1] = tie;
            x->values[3 * i + 2] = nextafterf(tie, INFINITY);
        }
        upload(x, PACKED);
        expect_array(wk_cast(x->tensor, dtype), reference_cast(x, dtype));
    }
}

static void edges_of_casts(void) {
    EXPECT_VALUES(wk_cast(VECTOR(WK_F32, 65519, 65520, -1e30)->tensor, WK_F16), WK_F16, WK_SHAPE(3), 65504, INFINITY,
                  -INFINITY);
    if (holds(WK_F64))
        EXPECT_VALUES(wk_cast(VECTOR(WK_F64, 1e-300, -0.0, NAN)->tensor, WK_BOOL), WK_BOOL, WK_SHAPE(3), 1, 0, 1);
    EXPECT_VALUES(wk_cast(VECTOR(WK_I64, 256, 0x1p32, 0)->tensor, WK_BOOL), WK_BOOL, WK_SHAPE(3), 1, 1, 0);
    EXPECT_VALUES(wk_cast(VECTOR(WK_F32, -0.9, 2.9, 0x1p62)->tensor, WK_I64), WK_I64, WK_SHAPE(3), 0, 2, 0x1p62);
    wk_tensor *halves = wk_arange(device, WK_F32, -8.5, 8, 1);
    EXPECT_VALUES(wk_cast(halves, WK_I64), WK_I64, WK_SHAPE(17), -8, -7, -6, -5, -4, -3, -2, -1, 0, 0, 1, 2, 3, 4, 5, 6,
                  7);
    EXPECT_VALUES(wk_narrow(wk_cast(wk_mul(halves, wk_number(0x1p28)), WK_I64), 0, 0, 2), WK_I64, WK_SHAPE(2),
                  -17 * 0x1p27, -15 * 0x1p27);
    EXPECT_VALUES(wk_cast(VECTOR(WK_F32, 4e9)->tensor, WK_U32), WK_U32, WK_SHAPE(1), 4e9);

    // None of these survives a detour through f32.
    if (holds(WK_F64))
        EXPECT_VALUES(wk_cast(VECTOR(WK_F64, 0x1p52 + 1)->tensor, WK_I64), WK_I64, WK_SHAPE(1), 0x1p52 + 1);
    if (holds(WK_F64))
        EXPECT_VALUES(wk_cast(VECTOR(WK_I64, 0x1p52 + 1)->tensor, WK_F64), WK_F64, WK_SHAPE(1), 0x1p52 + 1);
    EXPECT_VALUES(wk_cast(VECTOR(WK_I64, 0x1p52 + 0x1p30 + 1)->tensor, WK_I32), WK_I32, WK_SHAPE(1), 0x1p30 + 1);

    // A NaN whose payload lies wholly in the bits that are dropped must not become infinity.
    const uint32_t awkward[] = {0x7f800001, 0xffffffff, 0x80000000};
    for (wk_dtype dtype = WK_F16; dtype <= WK_BF16; dtype++) {
        wk_tensor *half = wk_cast(wk_from_data(device, WK_F32, WK_SHAPE(3), awkward), dtype);
        EXPECT_VALUES(wk_rsqrt(half), dtype, WK_SHAPE(3), NAN, NAN, -INFINITY);
    }
}

static void check_copy(array *destination, const array *source) {
    const array *wanted = reference_cast(reference_expand(source, destination->shape), destination->dtype);
    memcpy(destination->values, wanted->values, (size_t)wanted->count * sizeof(double));

    expect_ok(wk_check(wk_copy_(destination->tensor, source->tensor)));
    expect_storage(destination);
}

static void copies_between_all_layouts_leave_the_neighbours_alone(void) {
    static const wk_dtype pairs[][2] = {
        {WK_U8, WK_U8}, {WK_BF16, WK_BF16}, {WK_F32, WK_F32}, {WK_I64, WK_I64}, {WK_F16, WK_F32}, {WK_F32, WK_BF16},
    };

    for (int i = 0; i < COUNT(pairs); i++) {
        for (layout to = PACKED; to < WRITABLE_LAYOUT_COUNT; to++) {
            for (layout from = PACKED; from < LAYOUT_COUNT; from++) {
                begin_case("copy_");
                const wk_shape shape = WK_SHAPE(3, 5, (to + from) % 2 ? 19 : 32);
                array *destination = random_array(pairs[i][0], shape, to);
                check_copy(destination, random_array(pairs[i][1], shape, from));
            }
        }
    }
}

static void copies_broadcast(void) {
    const wk_shape sources[] = {WK_SHAPE(), WK_SHAPE(9), WK_SHAPE(4, 1), WK_SHAPE(3, 1, 9)};

    for (int i = 0; i < COUNT(sources); i++) {
        for (layout to = PACKED; to < WRITABLE_LAYOUT_COUNT; to++) {
            begin_case("copy_");
            array *destination = random_array(WK_I16, WK_SHAPE(3, 4, 9), to);
            check_copy(destination, random_array(WK_I16, sources[i], PACKED));
        }
    }
}

static void clones_of_many_shapes(void) {
    static const wk_dtype dtypes[] = {WK_I8, WK_F16, WK_F32, WK_I64};
    const wk_shape shapes[] = {
        WK_SHAPE(),          WK_SHAPE(0, 3),     WK_SHAPE(1, 1, 1),     WK_SHAPE(64, 64),
        WK_SHAPE(2, 33, 65), WK_SHAPE(257, 300), WK_SHAPE(70000, 1, 2), WK_SHAPE(2, 3, 2, 1, 2, 3, 2, 3),
    };

    for (int i = 0; i < COUNT(shapes); i++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            if (count_of(shapes[i]) > 100000 && (kind == SPACED || kind == PADDED)) continue;

            begin_case("clone");
            const array *x = random_array(dtypes[(i + kind) % COUNT(dtypes)], shapes[i], kind);
            wk_tensor *copy = wk_clone(x->tensor);
            assert_true(wk_is_contiguous(copy));
            expect_array(copy, x);
            expect_array(x->tensor, x);
        }
    }
}

static void writes_leave_the_neighbours_alone(void) {
    for (layout kind = PACKED; kind < WRITABLE_LAYOUT_COUNT; kind++) {
        begin_case("write");
        array *x = random_array(WK_I16, WK_SHAPE(2, 3, 5), kind);

        int16_t fresh[2 * 3 * 5];
        for (int i = 0; i < COUNT(fresh); i++) x->values[i] = fresh[i] = (int16_t)(i - 7);
        expect_ok(wk_write(x->tensor, fresh, sizeof fresh));
        expect_storage(x);
    }
}

static void fills(void) {
    static const int64_t lengths[] = {0, 1, 3, 16, 67, 100003};

    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        for (int i = 0; i < COUNT(lengths); i++) {
            begin_case("full and zeros, %s [%lld]", wk_dtype_name(dtype), (long long)lengths[i]);
            if (!holds(dtype)) continue;

            array *wanted = new_array(dtype, WK_SHAPE(lengths[i]));
            expect_array(wk_zeros(device, dtype, wanted->shape), wanted);

            const bool is_unsigned = dtype == WK_U8 || dtype == WK_U32;
            const double value = dtype == WK_BOOL ? 1 : is_float(dtype) ? -0.1 : is_unsigned ? 200 : -100;
            for (int64_t j = 0; j < wanted->count; j++) wanted->values[j] = round_to(dtype, value);
            expect_array(wk_full(device, dtype, wanted->shape, value), wanted);
        }
    }

    EXPECT_VALUES(wk_full(device, WK_F16, WK_SHAPE(), -INFINITY), WK_F16, WK_SHAPE(), -INFINITY);
    EXPECT_VALUES(wk_full(device, WK_BF16, WK_SHAPE(), NAN), WK_BF16, WK_SHAPE(), NAN);
    EXPECT_VALUES(wk_full(device, WK_I64, WK_SHAPE(), -0x1p63), WK_I64, WK_SHAPE(), -0x1p63);
}

static void moves_to_the_cpu_and_back(void) {
    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
        begin_case("to");
        const array *x = random_array(WK_BF16, WK_SHAPE(3, 4, 5), kind);
        wk_tensor *on_host = wk_to(x->tensor, cpu);
        assert_ptr_equal(wk_device_of(on_host), cpu);
        expect_array(on_host, x);
        expect_array(wk_to(wk_transpose(on_host, 0, 2), device), reference_transpose(x, 0, 2));

        array *destination = random_array(WK_F32, x->shape, kind % WRITABLE_LAYOUT_COUNT);
        array source = *x;
        source.tensor = on_host;
        check_copy(destination, &source);
    }
}

static void uploads_are_done_with_the_callers_memory(void) {
    wk_tensor *tensors[3];
    float value = 0;
    for (int i = 0; i < COUNT(tensors); i++) {
        value = (float)i + 1;
        tensors[i] = wk_from_data(device, WK_F32, WK_SHAPE(), &value);
    }

    // Each write must wait its turn behind the op that reads the value before it.
    wk_tensor *sum = wk_zeros(device, WK_F32, WK_SHAPE());
    wk_tensor *term = wk_empty(device, WK_F32, WK_SHAPE());
    for (int i = 1; i <= 1000; i++) {
        value = (float)i;
        expect_ok(wk_write(term, &value, sizeof value));
        sum = wk_add(sum, term);
    }

    EXPECT_VALUES(sum, WK_F32, WK_SHAPE(), 500500);
    for (int i = 0; i < COUNT(tensors); i++) EXPECT_VALUES(tensors[i], WK_F32, WK_SHAPE(), i + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(casts_between_all_dtypes),
        TEST(casts_between_floats_in_every_layout),
        TEST(every_16_bit_pattern),
        TEST(rounding_at_every_tie),
        TEST(edges_of_casts),
        TEST(copies_between_all_layouts_leave_the_neighbours_alone),
        TEST(copies_broadcast),
        TEST(clones_of_many_shapes),
        TEST(writes_leave_the_neighbours_alone),
        TEST(fills),
        TEST(moves_to_the_cpu_and_back),
        TEST(uploads_are_done_with_the_callers_memory),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
