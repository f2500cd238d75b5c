// Collectives among NVIDIA GPUs. NCCL is opened at run time, and what is used of its interface is declared here: it has
// not changed since release 2.10.
#include <dlfcn.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/hash.h"
#include "nn/distributed/collectives.h"
#include "nn/distributed/group.h"
#include "nn/distributed/mpi_library.h"

enum { OLDEST_VERSION = 21000 };
enum { NCCL_I8, NCCL_U8, NCCL_I32, NCCL_U32, NCCL_I64, NCCL_U64, NCCL_F16, NCCL_F32, NCCL_F64, NCCL_BF16 };
enum { NCCL_SUM, NCCL_PRODUCT, NCCL_MAX, NCCL_MIN, NCCL_MEAN };

typedef struct unique_id {
    char bytes[128];
} unique_id;

static struct {
    int (*GetVersion)(int *version);
    const char *(*GetErrorString)(int result);
    int (*GetUniqueId)(unique_id *id);
    int (*CommInitRank)(void **communicator, int size, unique_id id, int rank);
    int (*AllReduce)(const void *in, void *out, size_t count, int type, int op, void *communicator, void *stream);
    int (*Broadcast)(const void *in, void *out, size_t count, int type, int root, void *communicator, void *stream);
    int (*AllGather)(const void *in, void *out, size_t count, int type, void *communicator, void *stream);
    bool loaded;
} nccl;

// Graphs point at a communicator, so it lasts as long as the process.
typedef struct connection {
    struct connection *next;
    wk_device *device;
    unique_id id;
    void *communicator;
} connection;

static connection *connections;

static wk_status check(int result, const char *doing) {
    if (result == 0) return WK_OK;
    return wk_fail(WK_DEVICE, "NCCL failed while %s: %s", doing, nccl.GetErrorString(result));
}

static wk_status load(const char *name) {
    // clang-format off
#define SYMBOL(name) {"nccl" #name, (void *)&nccl.name}
    // clang-format on
    static const struct {
        const char *name;
        void *field;
    } symbols[] = {SYMBOL(GetVersion), SYMBOL(GetErrorString), SYMBOL(GetUniqueId), SYMBOL(CommInitRank),
                   SYMBOL(AllReduce),  SYMBOL(Broadcast),      SYMBOL(AllGather)};
    if (nccl.loaded) return WK_OK;

    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return wk_fail(WK_NOT_FOUND,
                       "CUDA tensors travel by NCCL, which was not found (%s); install it, or set WICK_NCCL_LIBRARY to "
                       "its path, or to \"none\" to send them through the host",
                       dlerror());

    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return wk_fail(WK_UNSUPPORTED, "the NCCL library, %s, lacks %s", name, symbols[i].name);
        memcpy(symbols[i].field, (const void *)&address, sizeof address);
    }

    int version = 0;
    nccl.GetVersion(&version);
    nccl.loaded = version >= OLDEST_VERSION;
    return nccl.loaded ? WK_OK : wk_fail(WK_UNSUPPORTED, "the NCCL library, %s, is older than release 2.10", name);
}

// NCCL refuses ranks that share a GPU, which it tells by the machine and the place on its bus.
static wk_status find_sharing(const wk_device *device, bool *shared) {
    const int size = wk_distributed_size();
    const uint64_t own = wk_hash_step(wk_group_machine(), device->bus_place);
    uint64_t *places = calloc((size_t)size, sizeof own);

    wk_status status = wk_group_agree(places ? WK_OK : wk_fail_host_memory(), "starts to use an NVIDIA GPU");
    if (status == WK_OK) status = wk_mpi_all_gather(&own, places, sizeof own);
    for (int rank = 0; places && status == WK_OK && rank < size; rank++)
        for (int other = 0; other < rank; other++) *shared |= places[rank] == places[other];
    free(places);
    return status;
}

// A communicator belongs to the context that is current, so it is made by a call that the back end runs.
static wk_status make_communicator(const wk_call *call, void *stream) {
    (void)stream;
    connection *made = call->attributes.collective.communicator;
    return check(nccl.CommInitRank(&made->communicator, wk_distributed_size(), made->id, wk_distributed_rank()),
                 "connecting the GPUs (NCCL_DEBUG=WARN says more)");
}

static wk_status establish(connection *made) {
    const char *name = getenv("WICK_NCCL_LIBRARY");
    if (!name || !*name) name = "libnccl.so.2";

    bool avoids = strcmp(name, "none") == 0;
    wk_status status = find_sharing(made->device, &avoids);
    if (status != WK_OK) return status;

    status = avoids ? WK_OK : load(name);
    if (status == WK_OK && !avoids && wk_distributed_rank() == 0)
        status = check(nccl.GetUniqueId(&made->id), "starting");
    status = wk_group_agree(status, avoids ? "does without NCCL" : "uses NCCL");
    if (status != WK_OK || avoids) return status;

    const wk_call call = {
        .op = WK_OP_COLLECTIVE,
        .attributes.collective = {.run = make_communicator, .communicator = made},
    };
    status = wk_mpi_broadcast(&made->id, sizeof made->id, 0);
    return status == WK_OK ? wk_group_agree(made->device->backend->run(made->device, &call), "is connected") : status;
}

wk_status wk_nccl_communicator(wk_device *device, void **communicator) {
    *communicator = NULL;
    if (!device->bus_place) return WK_OK;

    wk_group_lock();
    connection *found = connections;
    while (found && found->device != device) found = found->next;

    wk_status status = WK_OK;
    if (!found && (found = malloc(sizeof *found))) {
        *found = (connection){.next = connections, .device = device};
        status = establish(found);
        if (status == WK_OK) connections = found;
    }
    wk_group_unlock();

    if (!found) return wk_fail_host_memory();
    if (status == WK_OK)
        *communicator = found->communicator;
    else
        free(found);
    return status;
}

static void *address_of(const wk_view *view) {
    return (char *)view->storage->buffer.handle + wk_view_byte_offset(view);
}

static int all_reduce(const wk_view *view, const wk_collective_attributes *how, void *stream) {
    static const int types[] = {
        [WK_BOOL] = NCCL_U8, [WK_U8] = NCCL_U8,   [WK_I8] = NCCL_I8,     [WK_I32] = NCCL_I32, [WK_U32] = NCCL_U32,
        [WK_I64] = NCCL_I64, [WK_F16] = NCCL_F16, [WK_BF16] = NCCL_BF16, [WK_F32] = NCCL_F32, [WK_F64] = NCCL_F64,
    };
    static const int ops[] = {NCCL_SUM, NCCL_MEAN, NCCL_PRODUCT, NCCL_MIN, NCCL_MAX};

    const int op = view->dtype == WK_BOOL && how->argument == WK_COMBINE_SUM ? NCCL_MAX : ops[how->argument];
    return nccl.AllReduce(address_of(view), address_of(view), (size_t)wk_view_numel(view), types[view->dtype], op,
                          how->communicator, stream);
}

wk_status wk_run_through_nccl(const wk_call *call, void *stream) {
    const wk_collective_attributes *how = &call->attributes.collective;
    const wk_view *out = call->outputs[0];
    const wk_view *in = call->inputs[0] ? call->inputs[0] : out;
    const size_t bytes = wk_dtype_bytes(in->dtype, wk_view_numel(in));

    int result;
    if (how->kind == WK_ALL_REDUCE)
        result = all_reduce(out, how, stream);
    else if (how->kind == WK_BROADCAST)
        result =
            nccl.Broadcast(address_of(in), address_of(out), bytes, NCCL_U8, how->argument, how->communicator, stream);
    else
        result = nccl.AllGather(address_of(in), address_of(out), bytes, NCCL_U8, how->communicator, stream);

    const wk_status status = check(result, "queueing");
    return status == WK_OK ? WK_OK : wk_fail(status, "%s: %s", wk_collective_name(how->kind), wk_last_error());
}
