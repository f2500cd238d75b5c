// The ops that work by index or position: wk_embedding, wk_rope and wk_cache_write_, and every index error.
#include <stdio.h>

#include "support/expect.h"
#include "support/reference.h"

// From 0 to `limit` - 1, with both ends among them where there is room.
static array *random_indices(wk_dtype dtype, wk_shape shape, int64_t limit, layout kind) {
    array *indices = new_array(dtype, shape);
    for (int64_t i = 0; i < indices->count; i++)
        indices->values[i] = (double)(i == 0 ? limit - 1 : i == 1 ? 0 : random_below(limit));
    return upload(indices, kind);
}

static void check_embedding(wk_dtype id_dtype, wk_shape id_shape, layout id_layout, const array *table) {
    const array *ids = random_indices(id_dtype, id_shape, table->shape.sizes[0], id_layout);
    expect_array(wk_embedding(ids->tensor, table->tensor), reference_embedding(ids, table));
}

static void embedding_of_every_dtype_and_width(void) {
    static const int64_t widths[] = {0, 1, 3, 8, 64, 577, 4104};

    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) {
            begin_case("embedding");
            if (!holds(dtype)) continue;

            const array *table = random_array(dtype, WK_SHAPE(11, widths[i]), PACKED);
            check_embedding(i % 2 ? WK_I32 : WK_I64, WK_SHAPE(2, 7), PACKED, table);
        }
    }
}

static void embedding_in_every_layout(void) {
    const wk_shape shapes[] = {WK_SHAPE(), WK_SHAPE(0), WK_SHAPE(9), WK_SHAPE(2, 3, 4)};

    for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
        for (int i = 0; i < COUNT(shapes); i++) {
            begin_case("embedding");
            const array *table = random_array(i % 2 ? WK_BF16 : WK_F32, WK_SHAPE(50, 16), kind);
            check_embedding(WK_I64, shapes[i], kind, table);
            check_embedding(WK_I32, shapes[i], kind, table);
        }
    }

    begin_case("embedding");
    check_embedding(WK_I64, WK_SHAPE(70000), PACKED, random_array(WK_F16, WK_SHAPE(70000, 2), PACKED));
}

static void check_rope(const array *x, wk_dtype table_dtype, wk_shape table_shape, layout first, layout second) {
    const array *cosines = random_array(table_dtype, table_shape, first);
    const array *sines = random_array(table_dtype, table_shape, second);

    for (wk_rope_pairing pairing = WK_ROPE_HALVES; pairing <= WK_ROPE_ADJACENT; pairing++) {
        begin_step("pairing %d", pairing);
        expect_array(wk_rope(x->tensor, cosines->tensor, sines->tensor, pairing),
                     reference_rope(x, cosines, sines, pairing));
    }
}

static void rope_of_whole_and_partial_heads(void) {
    static const int64_t sizes[][2] = {{2, 1},  {5, 1},   {8, 4},   {20, 10},  {21, 10},   {64, 32},
                                       {64, 8}, {80, 16}, {96, 48}, {128, 64}, {512, 256}, {6, 0}};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(sizes); i++) {
            for (int64_t length = 1; length < 100; length += 36) {
                begin_case("rope");
                const array *x = random_array(dtype, WK_SHAPE(2, 3, length, sizes[i][0]), PACKED);
                check_rope(x, length == 37 ? dtype : WK_F32, WK_SHAPE(length, sizes[i][1]), PACKED, PACKED);
            }
        }
    }
}

static void rope_broadcasts_its_tables(void) {
    const wk_shape pairs[][2] = {
        {WK_SHAPE(16), WK_SHAPE(8)},
        {WK_SHAPE(5, 16), WK_SHAPE(8)},
        {WK_SHAPE(3, 5, 16), WK_SHAPE(3, 1, 8)},
        {WK_SHAPE(2, 3, 5, 16), WK_SHAPE(2, 1, 5, 8)},
        {WK_SHAPE(2, 5, 3, 16), WK_SHAPE(2, 5, 1, 8)},
        {WK_SHAPE(2, 3, 5, 16), WK_SHAPE(2, 3, 5, 8)},
        {WK_SHAPE(2, 3, 0, 16), WK_SHAPE(0, 8)},
        {WK_SHAPE(1, 1, 66000, 2), WK_SHAPE(66000, 1)},
        {WK_SHAPE(66000, 1, 1, 2), WK_SHAPE(1)},
    };

    for (int i = 0; i < COUNT(pairs); i++) {
        begin_case("rope");
        check_rope(random_array(WK_F32, pairs[i][0], PACKED), WK_F32, pairs[i][1], PACKED, PACKED);
    }
}

static void rope_in_every_layout(void) {
    for (int pair = 0; pair < LAYOUT_COUNT * LAYOUT_COUNT; pair++) {
        begin_case("rope");
        const array *x = random_array(WK_F16 + random_below(3), WK_SHAPE(2, 3, 5, 32), pair / LAYOUT_COUNT);
        const layout kind = pair % LAYOUT_COUNT;
        check_rope(x, WK_F32, WK_SHAPE(2, 1, 5, 16), kind, pair % 2 ? kind : PACKED);
    }
}

static void check_cache_write(array *cache, int64_t length, layout kind, wk_dtype start_dtype) {
    wk_shape shape = cache->shape;
    shape.sizes[2] = length;
    const array *values = random_array(cache->dtype, shape, kind);
    const array *starts =
        random_indices(start_dtype, WK_SHAPE(shape.sizes[0]), cache->shape.sizes[2] - length + 1, kind);

    reference_cache_write(cache, values, starts);
    expect_array(wk_cache_write_(cache->tensor, values->tensor, starts->tensor), cache);
    expect_storage(cache);
}

static void cache_write_of_many_sizes(void) {
    static const int64_t widths[] = {1, 7, 20, 64, 128, 512};
    static const int64_t lengths[] = {0, 1, 5, 19};

    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) {
        for (int i = 0; i < COUNT(widths); i++) {
            for (int j = 0; j < COUNT(lengths); j++) {
                begin_case("cache_write_");
                array *cache = random_array(dtype, WK_SHAPE(3, 2, 19, widths[i]), PACKED);
                check_cache_write(cache, lengths[j], PACKED, j % 2 ? WK_I64 : WK_I32);
            }
        }
    }
}

static void cache_write_in_every_layout(void) {
    static const layout cache_layouts[] = {PACKED, OFFSET, PADDED, SPACED, HEADS_LAST};

    for (int i = 0; i < COUNT(cache_layouts); i++) {
        for (layout kind = PACKED; kind < LAYOUT_COUNT; kind++) {
            begin_case("cache_write_");
            array *cache = random_array(WK_F16 + (i + kind) % 3, WK_SHAPE(3, 2, 9, 16), cache_layouts[i]);
            check_cache_write(cache, 4, kind, WK_I64);
        }
    }
}

static void cache_write_from_the_cache_itself(void) {
    array *cache = random_array(WK_F32, WK_SHAPE(1, 2, 300, 16), PACKED);
    const array *starts = VECTOR(WK_I64, 1);

    reference_cache_write(cache, reference_narrow(cache, 2, 0, 299), starts);
    expect_array(wk_cache_write_(cache->tensor, wk_narrow(cache->tensor, 2, 0, 299), starts->tensor), cache);
}

// The CPU reports the index at once and a GPU at the next read. Either reports it once, and works afterwards.
static void expect_index_error(wk_tensor *result, double index) {
    char text[32];
    snprintf(text, sizeof text, "%.0f", index);

    if (device == cpu) expect_error(result, WK_INVALID, text);
    expect_status(download(result) ? WK_OK : wk_last_status(), WK_INVALID, text);
    expect_ok(wk_synchronize(device));
    EXPECT_VALUES(wk_neg(VECTOR(WK_F32, 2)->tensor), WK_F32, WK_SHAPE(1), -2);
}

// Each test below allows 0 to 12. The third would be in range if it were cut to 32 bits.
static const double bad_indices[] = {-1, 13, 0x1p32 + 1, 0x1p62, -0x1p63};

static void ids_out_of_range(void) {
    for (int i = 0; i < COUNT(bad_indices); i++) {
        begin_case("embedding");
        const array *table = random_array(WK_F32, WK_SHAPE(13, 8), PACKED);
        expect_index_error(wk_embedding(VECTOR(WK_I64, 0, bad_indices[i], 12)->tensor, table->tensor), bad_indices[i]);
    }

    begin_case("embedding in an empty table");
    expect_index_error(wk_embedding(VECTOR(WK_I32, 0)->tensor, wk_zeros(device, WK_F32, WK_SHAPE(0, 8))), 0);
}

static void starts_out_of_range(void) {
    for (int i = 0; i < COUNT(bad_indices); i++) {
        begin_case("cache_write_");
        const array *cache = random_array(WK_F16, WK_SHAPE(1, 2, 15, 8), SPACED);
        const array *values = random_array(WK_F16, WK_SHAPE(1, 2, 3, 8), PACKED);
        wk_tensor *starts = VECTOR(WK_I64, bad_indices[i])->tensor;
        expect_index_error(wk_cache_write_(cache->tensor, values->tensor, starts), bad_indices[i]);
        expect_storage(cache);
    }
}

static void key_lengths_out_of_range(void) {
    for (int i = 0; i < COUNT(bad_indices); i++) {
        for (int64_t length = 1; length < 100; length += 69) {
            begin_case("attention");
            const wk_dtype dtype = i % 2 ? WK_F32 : WK_BF16;
            wk_tensor *q = random_array(dtype, WK_SHAPE(2, 2, length, 64), PACKED)->tensor;
            wk_tensor *k = random_array(dtype, WK_SHAPE(2, 1, 12, 64), PACKED)->tensor;
            wk_tensor *lengths = VECTOR(WK_I64, 12, bad_indices[i])->tensor;
            expect_index_error(wk_attention(q, k, k, WK_OPTIONS(wk_attention_options, .key_lengths = lengths)),
                               bad_indices[i]);
        }
    }
}

static void an_index_error_is_not_lost_with_its_tensor(void) {
    wk_tensor *table = wk_zeros(device, WK_F32, WK_SHAPE(4, 8));
    wk_tensor *ids = VECTOR(WK_I64, 77)->tensor;

    const wk_scope scope = wk_scope_begin();
    const wk_status at_once = wk_check(wk_embedding(ids, table));
    wk_scope_end(scope);

    expect_status(at_once != WK_OK ? at_once : wk_synchronize(device), WK_INVALID, "77");
    expect_ok(wk_synchronize(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(embedding_of_every_dtype_and_width),
        TEST(embedding_in_every_layout),
        TEST(rope_of_whole_and_partial_heads),
        TEST(rope_broadcasts_its_tables),
        TEST(rope_in_every_layout),
        TEST(cache_write_of_many_sizes),
        TEST(cache_write_in_every_layout),
        TEST(cache_write_from_the_cache_itself),
        TEST(ids_out_of_range),
        TEST(starts_out_of_range),
        TEST(key_lengths_out_of_range),
        TEST(an_index_error_is_not_lost_with_its_tensor),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
