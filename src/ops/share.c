// Letting a GPU read the host's memory where it lies.
#include "autograd/record.h"
#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "ops/operands.h"

// A smaller tensor would be mostly the rest of its pages. Kernels are slow on rows that are aligned to less.
enum { FEWEST_BYTES = 64 << 10, LEAST_ALIGNMENT = 8, BUFFER_ALIGNMENT = 16 };

typedef struct loan {
    wk_device *borrower;
    wk_buffer buffer;
    wk_storage *lender;
} loan;

static void end_loan(void *context) {
    loan *ended = context;
    ended->borrower->backend->free(ended->borrower, ended->buffer);
    wk_storage_release(ended->lender);
    free(ended);
}

// Only memory from outside the pool is lent: the pool's shares its pages with other tensors.
static bool can_lend(const wk_tensor *x, const wk_device *device) {
    const wk_storage *storage = x->view.storage;
    return device->backend->borrow && storage->device->host_memory && storage->release && wk_is_contiguous(x) &&
           wk_dtype_bytes(x->view.dtype, wk_numel(x)) >= FEWEST_BYTES && !wk_is_capturing();
}

// NULL if the device declines.
static wk_tensor *lend(const wk_tensor *x, wk_device *device) {
    wk_view view = x->view;
    char *data = (char *)view.storage->buffer.handle + wk_view_byte_offset(&view);
    const size_t lead = (uintptr_t)data % BUFFER_ALIGNMENT;
    const size_t bytes = lead + wk_dtype_bytes(view.dtype, wk_numel(x));
    const size_t unit = wk_dtype_bytes(view.dtype, 1);
    if (lead % LEAST_ALIGNMENT != 0 || lead % unit != 0) return NULL;

    loan *made = malloc(sizeof *made);
    void *handle = made ? device->backend->borrow(device, data - lead, bytes) : NULL;
    if (!handle) {
        free(made);
        return NULL;
    }

    *made = (loan){device, {handle, bytes}, wk_storage_retain(view.storage)};
    if (wk_storage_create(device, 0, false, &view.storage) != WK_OK) {
        end_loan(made);
        return NULL;
    }

    view.storage->bytes = bytes;
    view.storage->buffer = made->buffer;
    view.storage->release = end_loan;
    view.storage->release_context = made;
    view.offset = (int64_t)(lead / unit);
    wk_tensor *shared = wk_tensor_from_view(&view);
    wk_storage_release(view.storage);
    return shared;
}

wk_tensor *wk_share(wk_tensor *x, wk_device *device) {
    if (wk_check_any_operand("wk_share", x) != WK_OK) return wk_error_tensor();
    if (!device) {
        wk_fail_no_device("wk_share");
        return wk_error_tensor();
    }
    if (wk_check_holds("wk_share", device, wk_dtype_of(x)) != WK_OK) return wk_error_tensor();

    wk_tensor *shared = can_lend(x, device) && !wk_is_tracked(x) ? lend(x, device) : NULL;
    return shared ? shared : wk_to(x, device);
}
