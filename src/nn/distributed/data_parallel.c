// Data-parallel training: averaging a module's gradients over the ranks while wk_backward makes them.
//
// Every rank reduces every bucket in one fixed order, whatever its own pass reaches: a bucket goes as soon as it and
// all before it are full, and the rest go when the pass ends. Then the hosts tell one another what they had, which
// needs no wait for a device, and settle what the buckets could not.
#include <wick/autograd.h>
#include <wick/ops.h>

#include "autograd/epilogue.h"
#include "core/array.h"
#include "core/capture.h"
#include "core/options.h"
#include "core/references.h"
#include "nn/distributed/collectives.h"
#include "nn/distributed/group.h"
#include "nn/distributed/mpi_library.h"
#include "nn/module.h"
#include "ops/operands.h"

static const char FUNCTION[] = "wk_data_parallel_new";

enum { DEFAULT_BUCKET_BYTES = 25 << 20, ALIGNMENT = 8 };

// What a rank reports of each tensor at the end of a pass.
enum {
    HAS_GRADIENT = 1, // of its own
    MISSED = 2,       // the gradient has no bucket, since the tensor was frozen at first; or came after its bucket went
    CHANGED = 4,      // a buffer has been written
};

typedef struct member {
    wk_data_parallel *owner;
    wk_tensor *tensor;
    struct bucket *bucket; // NULL for a buffer or a frozen parameter
    struct member *next;   // in the bucket
    uint64_t version;      // a buffer's, when the ranks last had it alike
    bool arrived;
} member;

typedef struct bucket {
    member *members;
    int count;
    int arrived;
    size_t bytes;
} bucket;

struct wk_data_parallel {
    atomic_long references; // the caller's, and that of a pass under way
    wk_data_parallel_options options;
    bool sync;

    member *members; // in the module's order, with tied tensors once
    size_t count;
    uint8_t *reports; // this rank's, and then room for every rank's

    bucket *buckets; // they go from the last to the first
    int bucket_count;
    int first_number; // buckets are numbered through the whole process

    bool in_pass;
    int unsent; // buckets
    wk_epilogue epilogue;
};

static int64_t aligned(int64_t count) {
    return (count + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static uint8_t *report_of(const member *each) {
    return &each->owner->reports[each - each->owner->members];
}

static uint64_t version_of(const member *each) {
    return wk_storage_version(each->tensor->view.storage);
}

// A rank that has no gradient takes part with zeros.
static wk_tensor *gradient_of(const member *each) {
    wk_tensor *tensor = each->tensor;
    if (wk_has_grad(tensor)) return wk_grad(tensor);

    wk_tensor *zeros = wk_zeros(wk_device_of(tensor), wk_dtype_of(tensor), wk_shape_of(tensor));
    return wk_set_grad(tensor, zeros) == WK_OK ? zeros : wk_error_tensor();
}

static wk_status copy_gradients(const bucket *full, wk_tensor *flat, bool inward) {
    wk_status status = wk_check(flat);
    int64_t start = 0;
    for (const member *each = full->members; status == WK_OK && each; each = each->next) {
        wk_tensor *slot = wk_reshape(wk_narrow(flat, 0, start, wk_numel(each->tensor)), wk_shape_of(each->tensor));
        status = wk_check(inward ? wk_copy_(slot, gradient_of(each)) : wk_copy_(gradient_of(each), slot));
        start += aligned(wk_numel(each->tensor));
    }
    return status;
}

static wk_status average(const bucket *full, int number) {
    const wk_tensor *first = full->members->tensor;
    int64_t length = 0;
    for (const member *each = full->members; each; each = each->next) {
        *report_of(each) = wk_has_grad(each->tensor) ? HAS_GRADIENT : 0;
        length += aligned(wk_numel(each->tensor));
    }
    if (full->count == 1) return wk_check(wk_average_bucket_(gradient_of(full->members), number));

    wk_tensor *flat = wk_empty_as(first, WK_SHAPE(length));
    const wk_status status = copy_gradients(full, flat, true);
    return status == WK_OK ? copy_gradients(full, wk_average_bucket_(flat, number), false) : status;
}

static wk_status send_buckets(wk_data_parallel *parallel, bool full_or_not) {
    wk_status status = WK_OK;
    while (status == WK_OK && parallel->unsent > 0) {
        const bucket *next = &parallel->buckets[parallel->unsent - 1];
        if (next->arrived < next->count && !full_or_not) break;

        parallel->unsent--;

        const wk_scope scope = wk_scope_begin();
        status = average(next, parallel->first_number + parallel->unsent);
        wk_scope_end(scope);
    }
    return status;
}

// Leaves in this rank's reports whatever any rank has reported.
static wk_status join_reports(wk_data_parallel *parallel) {
    const size_t count = parallel->count;
    for (const member *each = parallel->members; each < parallel->members + count; each++) {
        if (each->bucket) continue;

        const bool changed = version_of(each) != each->version && !parallel->options.own_buffers;
        *report_of(each) = wk_has_grad(each->tensor) ? HAS_GRADIENT | MISSED : changed ? CHANGED : 0;
    }

    uint8_t *all = parallel->reports + count;
    wk_group_lock();
    wk_status status = wk_group_agree(WK_OK, "has averaged the buckets from %d on", parallel->first_number);
    if (status == WK_OK) status = wk_mpi_all_gather(parallel->reports, all, count);
    wk_group_unlock();

    for (int rank = 0; status == WK_OK && rank < wk_distributed_size(); rank++, all += count)
        for (size_t i = 0; i < count; i++) parallel->reports[i] |= all[i];
    return status;
}

// A part of a gradient that has been averaged is the same in every rank, so averaging it again does no harm. A tensor
// that no rank has reached is left with no gradient, and optimizers pass it over as they would in one process.
static wk_status settle(member *each) {
    const uint8_t report = *report_of(each);
    if (each->bucket && !(report & HAS_GRADIENT)) return wk_set_grad(each->tensor, NULL);
    if (!(report & (MISSED | CHANGED))) return WK_OK;

    const wk_scope scope = wk_scope_begin();
    const wk_status status =
        wk_check(report & MISSED ? wk_all_reduce_(gradient_of(each), WK_COMBINE_MEAN) : wk_broadcast_(each->tensor, 0));
    wk_scope_end(scope);
    each->version = version_of(each);
    return status;
}

static void release(wk_data_parallel *parallel) {
    if (!wk_drops_last(&parallel->references)) return;

    for (size_t i = 0; i < parallel->count; i++) wk_release(parallel->members[i].tensor);
    free(parallel->members);
    free(parallel->buckets);
    free(parallel->reports);
    free(parallel);
}

static wk_status end_pass(void *context, wk_status status) {
    wk_data_parallel *parallel = context;
    if (status == WK_OK) status = send_buckets(parallel, true);
    if (status == WK_OK) status = join_reports(parallel);
    for (size_t i = 0; status == WK_OK && i < parallel->count; i++) status = settle(&parallel->members[i]);

    parallel->in_pass = false;
    release(parallel);
    return status;
}

static void begin_pass(wk_data_parallel *parallel) {
    for (size_t i = 0; i < parallel->count; i++) parallel->members[i].arrived = false;
    for (int i = 0; i < parallel->bucket_count; i++) parallel->buckets[i].arrived = 0;
    parallel->unsent = parallel->bucket_count;
    parallel->in_pass = true;
    atomic_fetch_add(&parallel->references, 1);
}

// A custom gradient that calls wk_backward itself can bring a tensor here twice in one pass.
static wk_status take_gradient(void *context, wk_tensor *gradient) {
    (void)gradient;
    member *each = context;
    wk_data_parallel *parallel = each->owner;
    if (!parallel->sync) return WK_OK;
    if (!parallel->in_pass) {
        begin_pass(parallel);
        parallel->epilogue = (wk_epilogue){.run = end_pass, .context = parallel};
        wk_after_backward(&parallel->epilogue);
    }

    if (each->bucket - parallel->buckets >= parallel->unsent) *report_of(each) |= MISSED;
    each->bucket->arrived += !each->arrived;
    each->arrived = true;
    return send_buckets(parallel, false);
}

// Gradients mostly arrive from a module's last parameter to its first, so a bucket is full when the member that opened
// it arrives. The first bucket, which has to wait for the whole pass, is the last to go.
static void place(wk_data_parallel *parallel, member *added) {
    const wk_tensor *tensor = added->tensor;
    const size_t bytes = wk_dtype_bytes(wk_dtype_of(tensor), wk_numel(tensor));

    bucket *chosen = NULL;
    for (int i = parallel->bucket_count - 1; !chosen && i >= 0; i--) {
        const wk_tensor *held = parallel->buckets[i].members->tensor;
        if (wk_dtype_of(held) == wk_dtype_of(tensor) && wk_device_of(held) == wk_device_of(tensor))
            chosen = &parallel->buckets[i];
    }
    if (!chosen || chosen->bytes + bytes > (size_t)parallel->options.bucket_bytes)
        chosen = &parallel->buckets[parallel->bucket_count++];

    added->bucket = chosen;
    added->next = chosen->members;
    chosen->members = added;
    chosen->count++;
    chosen->bytes += bytes;
}

static bool is_tied(const wk_module *module, size_t index) {
    return module->entries[index].first != index;
}

static const char *role_of(const wk_module *module, size_t index) {
    return is_tied(module, index) ? "tied" : wk_requires_grad(module->entries[index].tensor) ? "trained" : "fixed";
}

static wk_status check_alike(const wk_module *module, const wk_data_parallel_options *options) {
    wk_status status = WK_OK;
    for (size_t i = 0; status == WK_OK && i < module->count; i++) {
        const wk_tensor *tensor = module->entries[i].tensor;
        const char *device = wk_device_name(wk_device_of(tensor));
        status = wk_group_agree(WK_OK, "has the %s tensor '%s', %s %s on %.*s", role_of(module, i),
                                module->entries[i].name, wk_dtype_name(wk_dtype_of(tensor)), WK_SIZES_TEXT(tensor),
                                (int)strcspn(device, ":"), device);
    }

    if (status == WK_OK) status = wk_group_agree(WK_OK, "has no more tensors");
    if (status != WK_OK) return status;
    return wk_group_agree(WK_OK, "has bucket_bytes %" PRId64 ", same_start %d and own_buffers %d",
                          options->bucket_bytes, options->same_start, options->own_buffers);
}

static wk_status enlist(wk_data_parallel *parallel, const wk_module *module) {
    parallel->members = calloc(module->count + 1, sizeof(member));
    parallel->buckets = calloc(module->count + 1, sizeof(bucket));
    parallel->reports = calloc(module->count + 1, (size_t)wk_distributed_size() + 1);
    if (!parallel->members || !parallel->buckets || !parallel->reports) return wk_fail_host_memory();

    for (size_t i = 0; i < module->count; i++) {
        if (is_tied(module, i)) continue;

        member *added = &parallel->members[parallel->count++];
        *added = (member){.owner = parallel, .tensor = wk_retain(module->entries[i].tensor)};
        if (!wk_requires_grad(added->tensor) || !wk_is_leaf(added->tensor)) continue;

        if (wk_add_grad_hook(added->tensor, take_gradient, added, NULL) != WK_OK) return wk_last_status();
        place(parallel, added);
    }
    return WK_OK;
}

static wk_status take_first_values(wk_data_parallel *parallel) {
    const bool recording = wk_set_grad_enabled(false);
    wk_status status = WK_OK;
    for (size_t i = 0; status == WK_OK && i < parallel->count && !parallel->options.same_start; i++) {
        const wk_scope scope = wk_scope_begin();
        status = wk_check(wk_broadcast_(parallel->members[i].tensor, 0));
        wk_scope_end(scope);
    }
    wk_set_grad_enabled(recording);

    for (size_t i = 0; i < parallel->count; i++) parallel->members[i].version = version_of(&parallel->members[i]);
    return status;
}

// `own` is this rank's failure so far, which the others hear of.
static wk_status start(wk_data_parallel *parallel, const wk_module *module, wk_status own) {
    static int numbers_taken;
    if (own == WK_OK) own = enlist(parallel, module);

    wk_group_lock();
    wk_status status = wk_group_agree(own, "starts data-parallel training");
    if (status == WK_OK && own == WK_OK) status = check_alike(module, &parallel->options);
    if (status == WK_OK) {
        parallel->first_number = numbers_taken + 1;
        numbers_taken += parallel->bucket_count;
    }
    wk_group_unlock();
    return status == WK_OK ? take_first_values(parallel) : status;
}

static wk_status read_request(wk_data_parallel_options *options, const wk_module *module,
                              const wk_data_parallel_options *given) {
    if (wk_module_check(module) != WK_OK || wk_read_options(FUNCTION, options, sizeof *options, given) != WK_OK)
        return wk_last_status();
    if (options->bucket_bytes == 0) options->bucket_bytes = DEFAULT_BUCKET_BYTES;
    if (options->bucket_bytes > 0) return WK_OK;
    return wk_fail(WK_INVALID, "%s: bucket_bytes cannot be %" PRId64, FUNCTION, options->bucket_bytes);
}

wk_data_parallel *wk_data_parallel_new(const wk_module *module, const wk_data_parallel_options *options) {
    if (wk_group_join(FUNCTION) != WK_OK) return NULL;

    wk_data_parallel *parallel = malloc(sizeof *parallel);
    if (!parallel) {
        wk_fail_host_memory();
        return NULL;
    }
    *parallel = (wk_data_parallel){.references = 1, .sync = true};

    const wk_status own = read_request(&parallel->options, module, options);
    const wk_status status = wk_group_uses_mpi() ? start(parallel, module, own) : own;
    if (status == WK_OK) return parallel;

    if (own == WK_OK) wk_fail(status, "%s: %s", FUNCTION, wk_last_error());
    wk_data_parallel_free(parallel);
    return NULL;
}

void wk_data_parallel_set_sync(wk_data_parallel *parallel, bool sync) {
    if (parallel) parallel->sync = sync;
}

wk_status wk_data_parallel_average(wk_data_parallel *parallel) {
    if (!parallel) return wk_fail_null("wk_data_parallel_average", "wk_data_parallel");
    if (parallel->in_pass) return wk_fail(WK_INVALID, "wk_data_parallel_average: wk_backward is still averaging");
    if (!wk_group_uses_mpi()) return WK_OK;

    const bool recording = wk_set_grad_enabled(false);
    begin_pass(parallel);
    const wk_status status = end_pass(parallel, WK_OK);
    wk_set_grad_enabled(recording);
    if (status == WK_OK) return WK_OK;

    wk_fail(status, "wk_data_parallel_average: %s", wk_last_error());
    wk_capture_note_failure();
    return status;
}

void wk_data_parallel_free(wk_data_parallel *parallel) {
    if (!parallel) return;

    for (size_t i = 0; i < parallel->count; i++)
        if (parallel->members[i].bucket)
            wk_remove_grad_hook(parallel->members[i].tensor, take_gradient, &parallel->members[i]);
    release(parallel);
}
