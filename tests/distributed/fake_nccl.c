#include "distributed/fake_nccl.h"

#include <nccl.h>
#include <stdio.h>
#include <string.h>

#include "gpu/fake_cuda.h"

enum { ID_BYTE = 0x5a };

fake_nccl_state fake_nccl;

static const char *const types[ncclNumTypes] = {
    [ncclInt8] = "i8",     [ncclUint8] = "u8",    [ncclInt32] = "i32",   [ncclUint32] = "u32",    [ncclInt64] = "i64",
    [ncclFloat16] = "f16", [ncclFloat32] = "f32", [ncclFloat64] = "f64", [ncclBfloat16] = "bf16", [ncclUint64] = "u64",
};

static ncclResult_t outcome(bool valid) {
    const bool fails = fake_nccl.fail_next_call;
    fake_nccl.fail_next_call = false;
    return fails ? ncclSystemError : valid && fake_cuda.context_depth > 0 ? ncclSuccess : ncclInvalidUsage;
}

static ncclResult_t note(const void *in, void *out, ncclComm_t communicator, cudaStream_t stream) {
    fake_nccl.in = in;
    fake_nccl.out = out;
    fake_nccl.stream = stream;
    *(fake_cuda_is_recording(stream) ? &fake_nccl.recorded : &fake_nccl.queued) += 1;
    return outcome(communicator == (ncclComm_t)&fake_nccl);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclSystemError ? "unhandled system error" : "the stand-in refused a call";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memset(id, ID_BYTE, sizeof *id);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int size, ncclUniqueId id, int rank) {
    *communicator = (ncclComm_t)&fake_nccl;
    fake_nccl.communicators++;
    fake_nccl.rank = rank;
    fake_nccl.size = size;
    return outcome(id.internal[0] == ID_BYTE && id.internal[sizeof id - 1] == ID_BYTE);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
    static const char *const ops[ncclNumOps] = {
        [ncclSum] = "sum", [ncclProd] = "product", [ncclMax] = "max", [ncclMin] = "min", [ncclAvg] = "mean",
    };
    snprintf(fake_nccl.latest, sizeof fake_nccl.latest, "all-reduce %zu %s %s", count, types[type], ops[op]);
    return note(in, out, communicator, stream);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
    snprintf(fake_nccl.latest, sizeof fake_nccl.latest, "broadcast %zu %s from %d", count, types[type], root);
    return note(in, out, communicator, stream);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
    snprintf(fake_nccl.latest, sizeof fake_nccl.latest, "all-gather %zu %s", count, types[type]);
    return note(in, out, communicator, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
