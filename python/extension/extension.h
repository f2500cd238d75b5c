// What the files of the extension module wick._C offer one another. It uses Python's stable ABI alone.
#ifndef WICK_PYTHON_EXTENSION_H
#define WICK_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <wick/wick.h>

enum { DTYPE_COUNT = WK_Q6_K + 1 };

// The classes that are written in Python, and live as long as the process.
typedef struct python_classes {
    PyTypeObject *tensor_base;
    PyTypeObject *tensor; // what results are made as
    PyObject *convert;    // turns a list or an array into a tensor
    PyObject *store;      // copies a result into `out`
    PyObject *size;
    PyObject *selection;
    PyObject *device;
    PyObject *device_named;
    PyObject *out_of_range;
    PyObject *out_of_memory;
    PyObject *dtypes[DTYPE_COUNT];
} python_classes;

extern python_classes classes;
extern wk_device *cpu;

typedef struct tensor_object {
    PyObject base;
    wk_tensor *tensor; // never an error tensor
} tensor_object;

static inline bool is_tensor(PyObject *object) {
    return Py_TYPE(object) == classes.tensor || PyType_IsSubtype(Py_TYPE(object), classes.tensor_base);
}

static inline wk_tensor *tensor_of(PyObject *object) {
    return ((tensor_object *)object)->tensor;
}

static inline bool is_floating(wk_dtype dtype) {
    return dtype == WK_F16 || dtype == WK_BF16 || dtype == WK_F32 || dtype == WK_F64;
}

// Every call into Wick that makes tensors stands in a scope, since Python code may run inside another call's.

// A Python tensor with its own reference to `tensor`; or NULL, with an error tensor's cause raised.
PyObject *to_python(wk_tensor *tensor);

// Raises this thread's last error, and returns NULL.
PyObject *raise_last_error(void);

// None, or NULL with the last error raised.
PyObject *none_or_raise(wk_status status);

// Raises TypeError for `object`, which is not `expected`. `what` names its place. Returns false.
bool raise_wrong_type(const char *what, const char *expected, PyObject *object);

// The next four return false for an object of another type, and raise only if the type is right and the value is not.

// A tensor, or a number as a new tensor of the open scope.
bool read_operand(PyObject *object, wk_tensor **operand);
bool read_integer(PyObject *object, int64_t *integer);
bool read_dtype(PyObject *object, wk_dtype *dtype);
bool read_device(PyObject *object, wk_device **device);

// The tensors of a tuple, which keeps them alive, with NULL for anything else. Free the list.
wk_tensor **tensors_in(PyObject *tuple, int *count);

// None stands for NULL.
PyObject *tuple_of_tensors(int count, wk_tensor *const *tensors);

// The class TensorBase, with the ops' methods.
PyTypeObject *create_tensor_base(void);

PyObject *get_item(PyObject *self, PyObject *object);
int set_item(PyObject *self, PyObject *object, PyObject *value);

// Adds the ops to the module and to TensorBase, and lists them in the module's `__all__` and `_signatures`.
int add_bindings(PyObject *module);

// A list of (family, name, dtype bits, result rule, has a gradient) for each public row of the op table.
PyObject *describe_ops(PyObject *module, PyObject *arguments);

// Adds requires_grad, grad and their like to TensorBase.
int add_gradient_properties(void);

// For callbacks: the status of one that has raised, and the release of a context that is a Python object.
wk_status fail_in_python(void);
void release_object(void *object);

// The tensors of a tuple, which keeps them alive, with NULL for anything else. Free the list.
wk_tensor **tensors_in(PyObject *tuple, int *count);
PyObject *tuple_of_tensors(int count, wk_tensor *const *tensors);

// Fills `gradients` from a callback's tuple of tensors and None, which it releases. False if that is NULL or wrong.
bool take_gradients(PyObject *result, int count, wk_tensor **gradients);

extern PyMethodDef autograd_functions[];
extern PyMethodDef custom_functions[];
extern PyMethodDef device_functions[];
extern PyMethodDef distributed_functions[];
extern PyMethodDef dlpack_functions[];
extern PyMethodDef file_functions[];
extern PyMethodDef kv_cache_functions[];
extern PyMethodDef tracing_functions[];
extern PyMethodDef routine_functions[];
extern PyMethodDef training_functions[];

#endif
