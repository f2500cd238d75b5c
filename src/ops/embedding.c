// Looking up rows of a table.
#include "autograd/record.h"
#include "ops/places.h"
#include "ops/quantized.h"

static wk_status check_embedding(wk_tensor *ids, wk_tensor *table) {
    wk_status status = wk_check_any_operands("wk_embedding", 2, 2, (wk_tensor *[]){ids, table});
    if (status == WK_OK) status = wk_check_indices("wk_embedding", "ids", ids);
    if (status != WK_OK) return status;

    if (wk_rank(table) != 2)
        return wk_fail(WK_INVALID, "wk_embedding: the table must be [entries, width], not %s", WK_SIZES_TEXT(table));
    if (wk_rank(ids) == WK_MAX_RANK)
        return wk_fail(WK_INVALID, "wk_embedding: rank %d is out of range (0 to %d)", WK_MAX_RANK + 1, WK_MAX_RANK);
    return wk_check_block_rows("wk_embedding", table);
}

// `dtype` is the table's, unless that is quantized.
static wk_tensor *look_up(wk_tensor *ids, wk_tensor *table, wk_dtype dtype) {
    wk_shape shape = wk_shape_of(ids);
    shape.sizes[shape.rank++] = wk_size(table, 1);

    const wk_scope scope = wk_scope_begin();
    if (wk_size(table, 1) == 0) {
        const wk_index_attributes rows = {.size = wk_size(table, 0), .fault = WK_OP_EMBEDDING};
        const wk_status status = wk_check_only(ids, rows);
        return wk_scope_keep(scope, status == WK_OK ? wk_empty(wk_device_of(table), dtype, shape) : wk_error_tensor());
    }
    if (wk_is_quantized(wk_dtype_of(table)))
        return wk_scope_keep(scope, wk_reshape(wk_dequantized_rows(table, wk_as_indices(ids), dtype), shape));

    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_EMBEDDING,
        .inputs = {wk_as_indices(ids), wk_with_packed_rows(table)},
        .outputs = {wk_empty_as(table, WK_SHAPE(wk_numel(ids), wk_size(table, 1)))},
    });
    return wk_scope_keep(scope, wk_reshape(out, shape));
}

static wk_tensor *embed(wk_tensor *ids, wk_tensor *table, int64_t padding_row) {
    wk_record record = {WK_OP_EMBEDDING, &wk_embedding_rule, {table, ids}, WK_SETTINGS(padding_row)};
    wk_begin_record(&record);
    return wk_end_record(&record,
                         look_up(ids, table, wk_is_quantized(wk_dtype_of(table)) ? WK_F32 : wk_dtype_of(table)));
}

wk_tensor *wk_embedding(wk_tensor *ids, wk_tensor *table) {
    return check_embedding(ids, table) == WK_OK ? embed(ids, table, -1) : wk_error_tensor();
}

wk_tensor *wk_embedding_as(wk_tensor *ids, wk_tensor *table, wk_dtype dtype) {
    if (check_embedding(ids, table) != WK_OK) return wk_error_tensor();
    if (dtype != WK_F32 && dtype != WK_F16 && dtype != WK_BF16) {
        wk_fail(WK_INVALID, "wk_embedding_as: the result must be f32, f16 or bf16, not %s", wk_dtype_name(dtype));
        return wk_error_tensor();
    }
    if (wk_is_quantized(wk_dtype_of(table))) return look_up(ids, table, dtype);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_cast(embed(ids, table, -1), dtype));
}

wk_tensor *wk_padded_embedding(wk_tensor *ids, wk_tensor *table, int64_t padding_index) {
    if (check_embedding(ids, table) != WK_OK) return wk_error_tensor();

    const int64_t rows = wk_size(table, 0);
    if (padding_index >= -rows && padding_index < rows)
        return embed(ids, table, padding_index < 0 ? padding_index + rows : padding_index);

    wk_fail(WK_INVALID, "wk_padded_embedding: padding index %" PRId64 " is out of range for table %s", padding_index,
            WK_SIZES_TEXT(table));
    return wk_error_tensor();
}
