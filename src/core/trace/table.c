// Summing calls by op, and laying the sums out as text.
#include "core/trace/table.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/array.h"
#include "core/hash.h"
#include "core/memory_stream.h"

// A run whose shapes keep changing would otherwise grow the table for ever.
enum { MOST_SHAPED_ROWS = 1024 };
static const char other_operands[] = "other shapes";

static uint64_t key_of(const wk_trace_row *row) {
    return wk_hash(wk_hash((uintptr_t)row->device, row->op, strlen(row->op)), row->operands, strlen(row->operands));
}

static wk_trace_row *find(const wk_op_sums *sums, const wk_trace_row *like) {
    const uint64_t key = key_of(like);
    for (size_t i = 0; i < sums->count; i++) {
        if (sums->keys[i] != key) continue;

        wk_trace_row *row = &sums->rows[i];
        if (row->device == like->device && !strcmp(row->op, like->op) && !strcmp(row->operands, like->operands))
            return row;
    }
    return NULL;
}

static wk_trace_row *add_row(wk_op_sums *sums, const wk_trace_row *like) {
    if (!wk_make_room(&sums->rows, &sums->capacity, sums->count, sizeof *sums->rows) ||
        !wk_make_room(&sums->keys, &sums->key_capacity, sums->count, sizeof *sums->keys))
        return NULL;

    const size_t op_bytes = strlen(like->op) + 1;
    const size_t operand_bytes = strlen(like->operands) + 1;
    char *texts = malloc(op_bytes + operand_bytes);
    if (!texts) return NULL;

    memcpy(texts, like->op, op_bytes);
    memcpy(texts + op_bytes, like->operands, operand_bytes);
    sums->keys[sums->count] = key_of(like);
    sums->rows[sums->count] = (wk_trace_row){.device = like->device, .op = texts, .operands = texts + op_bytes};
    return &sums->rows[sums->count++];
}

bool wk_add_to_sums(wk_op_sums *sums, const wk_trace_row *part) {
    wk_trace_row like = *part;
    wk_trace_row *row = find(sums, &like);
    if (!row && sums->count >= MOST_SHAPED_ROWS && *like.operands) {
        like.operands = other_operands;
        row = find(sums, &like);
    }
    if (!row) row = add_row(sums, &like);
    if (!row) return false;

    row->count += part->count;
    row->seconds += part->seconds;
    row->bytes += part->bytes;
    row->flops += part->flops;
    return true;
}

static int slower_first(const void *left, const void *right) {
    const wk_trace_row *a = left;
    const wk_trace_row *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

void wk_sort_sums(wk_op_sums *sums) {
    if (sums->count) qsort(sums->rows, sums->count, sizeof *sums->rows, slower_first);
}

static void print_rate(FILE *out, double amount, double seconds) {
    if (amount > 0 && seconds > 0)
        fprintf(out, " %10.1f", amount / seconds / 1e9);
    else
        fprintf(out, " %10s", "-");
}

static void print_row(FILE *out, const wk_trace_row *row, int width, double all_seconds) {
    fprintf(out, "%-*s %8" PRId64 " %11.3f %10.1f %6.1f%%", width, row->op, row->count, row->seconds * 1e3,
            row->count ? row->seconds * 1e6 / (double)row->count : 0,
            all_seconds > 0 ? 100 * row->seconds / all_seconds : 0);
    print_rate(out, row->bytes, row->seconds);
    print_rate(out, row->flops, row->seconds);
    fprintf(out, "%s%s\n", *row->operands ? "  " : "", row->operands);
}

static void print_device(FILE *out, const wk_op_sums *sums, const wk_device *device) {
    const wk_trace_row *end = sums->rows + sums->count;
    wk_trace_row total = {.op = "total", .operands = ""};
    size_t width = strlen("op on ") + strlen(wk_device_name(device));
    for (const wk_trace_row *row = sums->rows; row < end; row++) {
        if (row->device != device) continue;

        total.count += row->count;
        total.seconds += row->seconds;
        total.bytes += row->bytes;
        total.flops += row->flops;
        if (strlen(row->op) > width) width = strlen(row->op);
    }

    fprintf(out, "op on %-*s %8s %11s %10s %7s %10s %10s\n", (int)(width - strlen("op on ")), wk_device_name(device),
            "count", "ms", "us each", "share", "GB/s", "GFLOP/s");
    for (const wk_trace_row *row = sums->rows; row < end; row++)
        if (row->device == device) print_row(out, row, (int)width, total.seconds);
    print_row(out, &total, (int)width, total.seconds);
}

char *wk_format_sums(const wk_op_sums *sums) {
    wk_memory_stream stream = {0};
    FILE *out = wk_memory_stream_open(&stream);
    if (out && sums->count == 0) fputs("no op ran\n", out);

    for (size_t i = 0; out && i < sums->count; i++) {
        size_t first = 0;
        while (sums->rows[first].device != sums->rows[i].device) first++;
        if (first < i) continue;

        if (i > 0) fputc('\n', out);
        print_device(out, sums, sums->rows[i].device);
    }

    char *text = wk_memory_stream_close(&stream);
    if (!text) wk_fail_host_memory();
    return text;
}

void wk_free_sums(wk_op_sums *sums) {
    for (size_t i = 0; i < sums->count; i++) free((char *)sums->rows[i].op);
    free(sums->rows);
    free(sums->keys);
}
