// DLPack capsules, made and consumed. The structs have the layout that version 1 of that standard fixes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "extension.h"

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_COPIED = 2 };
enum { DL_MAJOR_VERSION = 1 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_index;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *sizes;
    int64_t *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

static const char legacy_name[] = "dltensor";
static const char versioned_name[] = "dltensor_versioned";

static const uint8_t codes[DTYPE_COUNT] = {
    [WK_BOOL] = DL_BOOL,   [WK_U8] = DL_UINT,   [WK_I8] = DL_INT,    [WK_I16] = DL_INT,
    [WK_I32] = DL_INT,     [WK_U32] = DL_UINT,  [WK_I64] = DL_INT,   [WK_F16] = DL_FLOAT,
    [WK_BF16] = DL_BFLOAT, [WK_F32] = DL_FLOAT, [WK_F64] = DL_FLOAT,
};

typedef struct loan {
    dl_legacy legacy;
    dl_versioned versioned;
    wk_tensor *tensor;
    struct loan *next; // among those that wait to be ended
    int64_t sizes[WK_MAX_RANK];
    int64_t strides[WK_MAX_RANK];
} loan;

// Touches nothing of Python's, so any thread may call it at any time. The consumer may still have work queued, on any
// stream, and the pool would hand the memory out at once.
static void end_loan(loan *ended) {
    // Memory that went back and forth is a chain of loans, each ending the next, and too long for the stack.
    static _Thread_local loan *waiting;
    static _Thread_local bool ending;
    ended->next = waiting;
    waiting = ended;
    if (ending) return;

    ending = true;
    while (waiting) {
        loan *first = waiting;
        waiting = first->next;
        wk_wait_for_all_streams(wk_device_of(first->tensor));
        wk_release(first->tensor);
        free(first);
    }
    ending = false;
}

static void end_legacy_loan(dl_legacy *managed) {
    end_loan(managed->context);
}

static void end_versioned_loan(dl_versioned *managed) {
    end_loan(managed->context);
}

// A consumer renames the capsule that it takes.
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, legacy_name)) end_legacy_loan(PyCapsule_GetPointer(capsule, legacy_name));
    if (PyCapsule_IsValid(capsule, versioned_name)) end_versioned_loan(PyCapsule_GetPointer(capsule, versioned_name));
}

static dl_tensor describe(loan *made, void *address, int device_index) {
    const wk_tensor *tensor = made->tensor;
    for (int axis = 0; axis < wk_rank(tensor); axis++) {
        made->sizes[axis] = wk_size(tensor, axis);
        made->strides[axis] = wk_stride(tensor, axis);
    }
    return (dl_tensor){
        .data = address,
        .device_type = wk_device_of(tensor) == cpu ? DL_CPU : DL_CUDA,
        .device_index = device_index,
        .rank = wk_rank(tensor),
        .code = codes[wk_dtype_of(tensor)],
        .bits = (uint8_t)(8 * wk_dtype_bytes(wk_dtype_of(tensor), 1)),
        .lanes = 1,
        .sizes = made->sizes,
        .strides = made->strides,
    };
}

// Takes the tensor, its device's index, the stream that must follow Wick's or None, and whether the capsule is
// versioned and the tensor a copy.
static PyObject *to_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    int device_index;
    PyObject *stream_number;
    int versioned;
    int copied;
    if (!PyArg_ParseTuple(arguments, "O!iOpp", classes.tensor_base, &object, &device_index, &stream_number, &versioned,
                          &copied))
        return NULL;

    void *stream = stream_number == Py_None ? NULL : PyLong_AsVoidPtr(stream_number);
    if (PyErr_Occurred()) return NULL;

    wk_tensor *tensor = tensor_of(object);
    if (wk_is_read_only(tensor) && !versioned)
        return PyErr_Format(PyExc_BufferError, "a read-only tensor needs a consumer of DLPack 1.0 or later");

    void *address;
    PyThreadState *thread = PyEval_SaveThread();
    wk_status status = wk_address_of(tensor, &address);
    if (status == WK_OK && stream_number != Py_None) status = wk_stream_follow(wk_device_of(tensor), stream);
    PyEval_RestoreThread(thread);
    if (status != WK_OK) return raise_last_error();

    loan *made = malloc(sizeof *made);
    if (!made) return PyErr_NoMemory();

    made->tensor = wk_retain(tensor);
    made->legacy = (dl_legacy){describe(made, address, device_index), made, end_legacy_loan};
    made->versioned = (dl_versioned){
        .major = DL_MAJOR_VERSION,
        .context = made,
        .deleter = end_versioned_loan,
        .flags = (wk_is_read_only(tensor) ? DL_READ_ONLY : 0) | (copied ? DL_COPIED : 0),
        .tensor = made->legacy.tensor,
    };

    PyObject *capsule = versioned ? PyCapsule_New(&made->versioned, versioned_name, destroy_capsule)
                                  : PyCapsule_New(&made->legacy, legacy_name, destroy_capsule);
    if (!capsule) end_loan(made);
    return capsule;
}

static void release_legacy(void *context) {
    dl_legacy *managed = context;
    if (managed->deleter) managed->deleter(managed);
}

static void release_versioned(void *context) {
    dl_versioned *managed = context;
    if (managed->deleter) managed->deleter(managed);
}

static wk_dtype dtype_of(const dl_tensor *foreign) {
    for (int dtype = WK_BOOL; foreign->lanes == 1 && dtype <= WK_F64; dtype++)
        if (foreign->code == codes[dtype] && foreign->bits == 8 * wk_dtype_bytes(dtype, 1)) return dtype;

    PyErr_Format(PyExc_TypeError, "Wick has no dtype for DLPack's type %d of %d bits", foreign->code, foreign->bits);
    return WK_NO_DTYPE;
}

// A bare capsule tells nothing of the work that writes its memory, so unless that is `ordered` all work is waited for.
static wk_device *ready_device(const dl_tensor *foreign, bool ordered) {
    if (foreign->device_type == DL_CPU || foreign->device_type == DL_CUDA_HOST) return cpu;
    if (foreign->device_type != DL_CUDA && foreign->device_type != DL_CUDA_MANAGED) {
        PyErr_Format(PyExc_BufferError, "Wick shares memory on the CPU and on CUDA, not on DLPack's device type %d",
                     foreign->device_type);
        return NULL;
    }

    char name[32];
    snprintf(name, sizeof name, "cuda:%d", foreign->device_index);
    PyThreadState *thread = PyEval_SaveThread();
    wk_device *device = wk_device_open(name);
    if (device && !ordered && wk_wait_for_all_streams(device) != WK_OK) device = NULL;
    PyEval_RestoreThread(thread);

    if (!device) raise_last_error();
    return device;
}

static PyObject *from_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    int ordered;
    if (!PyArg_ParseTuple(arguments, "Op", &capsule, &ordered)) return NULL;

    const bool versioned = PyCapsule_IsValid(capsule, versioned_name);
    if (!versioned && !PyCapsule_IsValid(capsule, legacy_name))
        return PyErr_Format(PyExc_RuntimeError, "from_dlpack needs an object with __dlpack__, or an unused capsule");

    void *managed = PyCapsule_GetPointer(capsule, versioned ? versioned_name : legacy_name);
    if (!managed) return NULL;

    const dl_versioned *header = versioned ? managed : NULL;
    if (header && header->major != DL_MAJOR_VERSION)
        return PyErr_Format(PyExc_BufferError, "Wick reads version 1 of DLPack, not version %u", header->major);

    const dl_tensor *foreign = header ? &header->tensor : &((dl_legacy *)managed)->tensor;
    const wk_dtype dtype = dtype_of(foreign);
    if (dtype == WK_NO_DTYPE) return NULL;

    // The capsule is claimed before the GIL is let go. From here on, this side calls the deleter.
    PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    const wk_borrow_options options = {
        .size = sizeof options,
        .strides = foreign->strides ? wk_make_shape(foreign->strides, foreign->rank) : WK_SHAPE(),
        .read_only = header && header->flags & DL_READ_ONLY,
        .release = versioned ? release_versioned : release_legacy,
        .context = managed,
    };
    wk_device *device = ready_device(foreign, ordered);
    if (!device) {
        PyCapsule_SetName(capsule, versioned ? versioned_name : legacy_name);
        return NULL;
    }

    const wk_scope scope = wk_scope_begin();
    void *data = foreign->data ? (char *)foreign->data + foreign->byte_offset : NULL;
    PyObject *result =
        to_python(wk_borrow(device, dtype, wk_make_shape(foreign->sizes, foreign->rank), data, &options));
    wk_scope_end(scope);
    return result;
}

static PyObject *stream_of(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    void *stream;
    if (!read_device(name, &device) && !raise_wrong_type("the device", "a device or its name", name)) return NULL;
    return wk_device_stream(device, &stream) == WK_OK ? PyLong_FromVoidPtr(stream) : raise_last_error();
}

PyMethodDef dlpack_functions[] = {
    {"_to_capsule", to_capsule, METH_VARARGS, NULL},
    {"_from_capsule", from_capsule, METH_VARARGS, NULL},
    {"_stream", stream_of, METH_O, NULL},
    {0},
};
