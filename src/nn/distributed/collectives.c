// The collectives' entry points: checking, packing, and picking the transport.
#include "nn/distributed/collectives.h"

#include <wick/autograd.h>
#include <wick/ops.h>

#include "core/backend.h"
#include "nn/distributed/group.h"
#include "ops/operands.h"

static wk_status find_transport(const char *function, wk_device *device, wk_collective_attributes *how) {
    if (wk_group_join(function) != WK_OK) return wk_last_status();
    if (!wk_group_uses_mpi()) return WK_OK;

    const wk_status status = wk_nccl_communicator(device, &how->communicator);
    how->run = how->communicator ? wk_run_through_nccl : wk_run_through_mpi;
    return status == WK_OK ? WK_OK : wk_fail(status, "%s: %s", function, wk_last_error());
}

const char *wk_distributed_transport(wk_device *device) {
    static const char FUNCTION[] = "wk_distributed_transport";
    wk_collective_attributes how = {0};
    if ((device ? find_transport(FUNCTION, device, &how) : wk_fail_no_device(FUNCTION)) != WK_OK) return NULL;
    return how.communicator ? "nccl" : how.run ? "mpi" : "none";
}

static wk_status check_argument(const char *function, const wk_tensor *tensor, const wk_collective_attributes *how) {
    if (how->kind == WK_BROADCAST && (how->argument < 0 || how->argument >= wk_distributed_size()))
        return wk_fail(WK_INVALID, "%s: there is no rank %d in a group of %d", function, how->argument,
                       wk_distributed_size());
    if (how->kind != WK_ALL_REDUCE) return WK_OK;

    if (how->argument < WK_COMBINE_SUM || how->argument > WK_COMBINE_MAX)
        return wk_fail(WK_INVALID, "%s: %d is no wk_combination", function, how->argument);
    if (how->argument == WK_COMBINE_MEAN && !(WK_REALS >> wk_dtype_of(tensor) & 1))
        return wk_fail(WK_INVALID, "%s: a mean needs floats, not %s", function, wk_dtype_name(wk_dtype_of(tensor)));
    return wk_check_dtype(function, WK_OP_COLLECTIVE, wk_dtype_of(tensor));
}

static wk_status prepare(wk_tensor *tensor, wk_collective_attributes *how) {
    const char *function = wk_collective_name(how->kind);
    if (wk_check_operand(function, tensor) != WK_OK || wk_group_join(function) != WK_OK ||
        check_argument(function, tensor, how) != WK_OK ||
        (how->kind != WK_ALL_GATHER && wk_check_writable(function, tensor) != WK_OK))
        return wk_last_status();

    if (wk_is_grad_enabled() && wk_requires_grad(tensor))
        return wk_fail(WK_UNSUPPORTED, "%s has no gradient; give it wk_detach of the tensor", function);
    return find_transport(function, wk_device_of(tensor), how);
}

static wk_tensor *run_in_place(wk_tensor *tensor, wk_collective_attributes how) {
    if (prepare(tensor, &how) != WK_OK) return wk_error_tensor();
    if (!how.run) return wk_tensor_again(tensor);

    const wk_scope scope = wk_scope_begin();
    const bool widens = how.communicator && how.kind == WK_ALL_REDUCE && wk_dtype_of(tensor) == WK_I16;
    wk_tensor *packed = wk_contiguous(widens ? wk_cast(tensor, WK_I32) : tensor);
    packed = wk_apply(&(wk_application){.op = WK_OP_COLLECTIVE, .outputs = {packed}, .attributes.collective = how});
    return wk_scope_keep(scope, packed == tensor ? tensor : wk_copy_(tensor, packed));
}

wk_tensor *wk_all_reduce_(wk_tensor *tensor, wk_combination combination) {
    return run_in_place(tensor, (wk_collective_attributes){.kind = WK_ALL_REDUCE, .argument = (int)combination});
}

wk_tensor *wk_average_bucket_(wk_tensor *tensor, int bucket) {
    const wk_collective_attributes how = {.kind = WK_ALL_REDUCE, .argument = WK_COMBINE_MEAN, .bucket = bucket};
    return run_in_place(tensor, how);
}

wk_tensor *wk_broadcast_(wk_tensor *tensor, int root) {
    return run_in_place(tensor, (wk_collective_attributes){.kind = WK_BROADCAST, .argument = root});
}

wk_tensor *wk_all_gather(wk_tensor *tensor) {
    wk_collective_attributes how = {.kind = WK_ALL_GATHER};
    if (prepare(tensor, &how) != WK_OK) return wk_error_tensor();
    if (wk_rank(tensor) == WK_MAX_RANK) {
        wk_fail(WK_INVALID, "wk_all_gather: the result would have more than %d axes", WK_MAX_RANK);
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    if (!how.run) return wk_scope_keep(scope, wk_clone(wk_unsqueeze(tensor, 0)));

    wk_shape shape = {.rank = wk_rank(tensor) + 1, .sizes = {wk_distributed_size()}};
    for (int axis = 1; axis < shape.rank; axis++) shape.sizes[axis] = wk_size(tensor, axis - 1);
    const wk_application gather = {
        .op = WK_OP_COLLECTIVE,
        .inputs = {wk_contiguous(tensor)},
        .outputs = {wk_empty_as(tensor, shape)},
        .attributes.collective = how,
    };
    return wk_scope_keep(scope, wk_apply(&gather));
}
