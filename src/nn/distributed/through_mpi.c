// Collectives through the host's memory, a piece at a time, so that no count is too large for MPI.
//
// MPI only moves bytes. For an all-reduce, each rank receives one slice of everyone's piece, combines the slices with
// the CPU's ops, and sends the result to all. That moves no more than a ring would, and unlike MPI's own
// reductions it takes every dtype, sums halves in f32, passes NaN on, and does not vary with the network.
#include <wick/ops.h>

#include "core/backend.h"
#include "nn/distributed/collectives.h"
#include "nn/distributed/group.h"
#include "nn/distributed/mpi_library.h"
#include "ops/operands.h"

enum { PIECE_BYTES = 4 << 20, SLICE_ALIGNMENT = 64 };

typedef struct piece {
    const wk_call *call;
    const wk_view *own; // what this rank brings
    size_t total;       // its bytes
    size_t start;
    size_t bytes;
} piece;

static wk_status agree(const piece *part, wk_status own) {
    static const char *const combinations[] = {"sum", "mean", "product", "minimum", "maximum"};
    const wk_collective_attributes *how = &part->call->attributes.collective;
    const char *dtype = wk_dtype_name(part->own->dtype);
    const wk_shape_text shape = wk_format_shape(wk_make_shape(part->own->sizes, part->own->rank));

    if (how->bucket)
        return wk_group_agree(own, "averages bucket %d of gradients, %s %s", how->bucket, dtype, shape.text);
    if (how->kind == WK_ALL_GATHER) return wk_group_agree(own, "gathers %s %s", dtype, shape.text);
    if (how->kind == WK_BROADCAST)
        return wk_group_agree(own, "broadcasts %s %s from rank %d", dtype, shape.text, how->argument);
    return wk_group_agree(own, "takes the %s of %s %s", combinations[how->argument], dtype, shape.text);
}

// NULL for an error tensor.
static char *memory_of(const wk_tensor *tensor) {
    return tensor->status == WK_OK ? (char *)tensor->view.storage->buffer.handle + wk_view_byte_offset(&tensor->view)
                                   : NULL;
}

static wk_tensor *host_tensor(wk_dtype dtype, wk_shape shape) {
    return wk_empty(wk_device_open("cpu"), dtype, shape);
}

// The piece as `bytes` of host memory: its own if that will do, else a copy that is padded with zeros. The values are
// fetched only if they are `needed`.
static wk_status bring(const piece *part, size_t bytes, bool needed, char **data) {
    wk_storage *storage = part->own->storage;
    const size_t offset = wk_view_byte_offset(part->own) + part->start;
    if (storage->device->host_memory && bytes == part->bytes) {
        *data = (char *)storage->buffer.handle + offset;
        return WK_OK;
    }

    wk_tensor *copy = host_tensor(WK_U8, WK_SHAPE((int64_t)bytes));
    *data = memory_of(copy);
    if (!*data || !needed) return wk_check(copy);

    memset(*data + part->bytes, 0, bytes - part->bytes);
    return storage->device->backend->download(storage->device, storage->buffer, offset, *data, part->bytes);
}

// Writes a piece's worth into the output, from its byte `start` on.
static wk_status deliver(const piece *part, size_t start, const char *data) {
    const wk_view *out = part->call->outputs[0];
    wk_device *device = out->storage->device;
    const size_t offset = wk_view_byte_offset(out) + start;
    if (device->host_memory && data == (char *)out->storage->buffer.handle + offset) return WK_OK;
    return device->backend->upload(device, out->storage->buffer, offset, data, part->bytes);
}

static wk_status broadcast(const piece *part) {
    const int root = part->call->attributes.collective.argument;
    const bool sends = wk_distributed_rank() == root;

    char *data = NULL;
    wk_status status = agree(part, bring(part, part->bytes, sends, &data));
    if (status == WK_OK) status = wk_mpi_broadcast(data, part->bytes, root);
    return status == WK_OK && !sends ? deliver(part, part->start, data) : status;
}

static wk_status all_gather(const piece *part) {
    const size_t size = (size_t)wk_distributed_size();
    wk_tensor *all = host_tensor(WK_U8, WK_SHAPE((int64_t)(size * part->bytes)));

    char *data = NULL;
    wk_status status = agree(part, wk_check(all) == WK_OK ? bring(part, part->bytes, true, &data) : wk_last_status());
    if (status == WK_OK) status = wk_mpi_all_gather(data, memory_of(all), part->bytes);
    for (size_t rank = 0; status == WK_OK && rank < size; rank++)
        status = deliver(part, rank * part->total + part->start, memory_of(all) + rank * part->bytes);
    return status;
}

// In the ranks' order. Over so few rows, elementwise ops are faster than a reduction.
static wk_tensor *combine(wk_tensor *slices, int combination) {
    static wk_tensor *(*const steps[])(wk_tensor *, wk_tensor *) = {wk_add_, wk_add_, wk_mul_, wk_minimum_,
                                                                    wk_maximum_};
    const wk_dtype dtype = wk_dtype_of(slices);
    const int64_t size = wk_size(slices, 0);
    wk_tensor *wide = wk_cast(slices, dtype == WK_F16 || dtype == WK_BF16 ? WK_F32 : dtype);

    wk_tensor *total = wk_select(wide, 0, 0);
    for (int64_t rank = 1; rank < size; rank++) total = steps[combination](total, wk_select(wide, 0, rank));
    return wk_cast(combination == WK_COMBINE_MEAN ? wk_div_(total, wk_integer(size)) : total, dtype);
}

static wk_status all_reduce(const piece *part) {
    const wk_dtype dtype = part->own->dtype;
    const int64_t size = wk_distributed_size();
    const int64_t slice = ((int64_t)(part->bytes / wk_dtype_bytes(dtype, 1)) + size - 1) / size;
    const size_t slice_bytes = wk_dtype_bytes(dtype, slice);
    wk_tensor *slices = host_tensor(dtype, WK_SHAPE(size, slice));

    char *data = NULL;
    wk_status status = wk_check(slices);
    status = agree(part, status == WK_OK ? bring(part, (size_t)size * slice_bytes, true, &data) : status);
    if (status == WK_OK) status = wk_mpi_all_to_all(data, memory_of(slices), slice_bytes);
    if (status != WK_OK) return status;

    wk_tensor *combined = combine(slices, part->call->attributes.collective.argument);
    status = agree(part, wk_check(combined));
    if (status == WK_OK) status = wk_mpi_all_gather(memory_of(combined), data, slice_bytes);
    return status == WK_OK ? deliver(part, part->start, data) : status;
}

wk_status wk_run_through_mpi(const wk_call *call, void *stream) {
    (void)stream;
    static wk_status (*const runs[])(const piece *) = {all_reduce, broadcast, all_gather};
    const int kind = call->attributes.collective.kind;
    piece part = {.call = call, .own = call->inputs[0] ? call->inputs[0] : call->outputs[0]};
    part.total = wk_dtype_bytes(part.own->dtype, wk_view_numel(part.own));

    const size_t size = (size_t)wk_distributed_size();
    const size_t share = (PIECE_BYTES / size + SLICE_ALIGNMENT) / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
    const size_t most = kind == WK_ALL_GATHER ? share : share * size;

    wk_group_lock();
    wk_status status = WK_OK;
    for (; status == WK_OK && part.start < part.total; part.start += part.bytes) {
        part.bytes = part.total - part.start < most ? part.total - part.start : most;
        const wk_scope scope = wk_scope_begin();
        status = runs[kind](&part);
        wk_scope_end(scope);
    }
    wk_group_unlock();
    return status == WK_OK ? WK_OK : wk_fail(status, "%s: %s", wk_collective_name(kind), wk_last_error());
}
