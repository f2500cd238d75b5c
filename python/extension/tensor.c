// The class TensorBase: its lifetime, its properties, reading its values, and its operators.
#include "core/tensor.h"
#include "adapters.h"

// Giving memory back may wait for a GPU.
static void deallocate(PyObject *self) {
    wk_tensor *tensor = tensor_of(self);
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);

    PyThreadState *thread = wk_device_of(tensor) == cpu ? NULL : PyEval_SaveThread();
    wk_release(tensor);
    if (thread) PyEval_RestoreThread(thread);
}

static PyObject *tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(context)) {
    const wk_view *layout = &tensor_of(self)->view;
    PyObject *sizes = tuple_of(layout->sizes, layout->rank);
    PyObject *shape = sizes ? PyObject_CallFunctionObjArgs(classes.size, sizes, NULL) : NULL;
    Py_XDECREF(sizes);
    return shape;
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(context)) {
    return tuple_of(tensor_of(self)->view.strides, wk_rank(tensor_of(self)));
}

static PyObject *get_ndim(PyObject *self, void *Py_UNUSED(context)) {
    return PyLong_FromLong(wk_rank(tensor_of(self)));
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(context)) {
    return Py_NewRef(classes.dtypes[wk_dtype_of(tensor_of(self))]);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(context)) {
    return PyObject_CallFunction(classes.device_named, "s", wk_device_name(wk_device_of(tensor_of(self))));
}

static PyObject *numel(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLongLong(wk_numel(tensor_of(self)));
}

static PyObject *is_contiguous(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return PyBool_FromLong(wk_is_contiguous(tensor_of(self)));
}

static PyObject *is_set_to(PyObject *self, PyObject *other) {
    if (!is_tensor(other) && !raise_wrong_type("the argument of is_set_to()", "a tensor", other)) return NULL;

    const wk_view *a = &tensor_of(self)->view;
    const wk_view *b = &tensor_of(other)->view;
    bool same = a->storage == b->storage && a->offset == b->offset && a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->sizes[axis] == b->sizes[axis] && a->strides[axis] == b->strides[axis];
    return PyBool_FromLong(same);
}

static PyObject *storage_offset(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLongLong(tensor_of(self)->view.offset);
}

static PyObject *data_ptr(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    void *address;
    return wk_address_of(tensor_of(self), &address) == WK_OK ? PyLong_FromVoidPtr(address) : raise_last_error();
}

static PyObject *read_bytes(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    wk_tensor *tensor = tensor_of(self);
    const size_t count = wk_dtype_bytes(wk_dtype_of(tensor), wk_numel(tensor));
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)count);
    if (!bytes) return NULL;

    char *data = PyBytes_AsString(bytes);
    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_read(tensor, data, count);
    PyEval_RestoreThread(thread);
    if (status == WK_OK) return bytes;

    Py_DECREF(bytes);
    return raise_last_error();
}

static PyObject *write_bytes(PyObject *self, PyObject *source) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(source, &buffer, PyBUF_SIMPLE) < 0) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_write(tensor_of(self), buffer.buf, (size_t)buffer.len);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&buffer);
    return none_or_raise(status);
}

static PyObject *item(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    wk_tensor *tensor = tensor_of(self);
    if (wk_numel(tensor) != 1)
        return PyErr_Format(PyExc_RuntimeError, "a tensor with %lld elements is not one number",
                            (long long)wk_numel(tensor));

    const wk_dtype dtype = wk_dtype_of(tensor);
    union {
        double real;
        int64_t integer;
    } value;

    PyThreadState *thread = wk_device_of(tensor) == cpu ? NULL : PyEval_SaveThread();
    const wk_scope scope = wk_scope_begin();
    const wk_status status = wk_read(wk_cast(wk_to(wk_requires_grad(tensor) ? wk_detach(tensor) : tensor, cpu),
                                             is_floating(dtype) ? WK_F64 : WK_I64),
                                     &value, sizeof value);
    wk_scope_end(scope);
    if (thread) PyEval_RestoreThread(thread);

    if (status != WK_OK) return raise_last_error();
    if (dtype == WK_BOOL) return PyBool_FromLong(value.integer != 0);
    return is_floating(dtype) ? PyFloat_FromDouble(value.real) : PyLong_FromLongLong(value.integer);
}

static PyObject *values_text(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    PyThreadState *thread = PyEval_SaveThread();
    char *text = wk_to_string(tensor_of(self));
    PyEval_RestoreThread(thread);

    PyObject *result = text ? PyUnicode_FromString(text) : raise_last_error();
    wk_free(text);
    return result;
}

static bool is_tiny(const wk_tensor *a, const wk_tensor *b) {
    return wk_device_of(a) == cpu && wk_device_of(b) == cpu && wk_numel(a) <= TINY && wk_numel(b) <= TINY &&
           wk_numel(a) * wk_numel(b) <= TINY;
}

static PyObject *operate(binary_op *op, PyObject *left, PyObject *right) {
    wk_tensor *a;
    wk_tensor *b;
    PyObject *result = NULL;

    const wk_scope scope = wk_scope_begin();
    if (read_operand(left, &a) && read_operand(right, &b)) {
        PyThreadState *thread = is_tiny(a, b) ? NULL : PyEval_SaveThread();
        wk_tensor *made = op(a, b);
        if (thread) PyEval_RestoreThread(thread);
        result = made == a && is_tensor(left) ? Py_NewRef(left) : to_python(made);
    } else if (!PyErr_Occurred()) {
        result = Py_NewRef(Py_NotImplemented);
    }
    wk_scope_end(scope);
    return result;
}

static PyObject *compare(PyObject *left, PyObject *right, int relation) {
    static binary_op *const ops[] = {
        [Py_LT] = wk_lt, [Py_LE] = wk_le, [Py_EQ] = wk_eq, [Py_NE] = wk_ne, [Py_GT] = wk_gt, [Py_GE] = wk_ge,
    };
    if (is_tensor(right) || !PySequence_Check(right) || !PyObject_HasAttrString(right, "__array_interface__"))
        return operate(ops[relation], left, right);

    // NumPy leaves a comparison with an array to the tensor, and were both to pass, Python would compare identities.
    PyObject *converted = PyObject_CallFunctionObjArgs(classes.convert, right, Py_None, NULL);
    PyObject *result = converted ? operate(ops[relation], left, converted) : NULL;
    Py_XDECREF(converted);
    return result;
}

static PyObject *power(PyObject *left, PyObject *right, PyObject *modulus) {
    return modulus == Py_None ? operate(wk_pow, left, right) : Py_NewRef(Py_NotImplemented);
}

static PyObject *power_in_place(PyObject *left, PyObject *right, PyObject *modulus) {
    return modulus == Py_None ? operate(wk_pow_, left, right) : Py_NewRef(Py_NotImplemented);
}

// Each operator's slot, and the op that has it and its in-place form.
// clang-format off
#define OPERATORS(X)                                                                                                   \
    X(add, add) X(subtract, sub) X(multiply, mul) X(true_divide, div) X(floor_divide, floor_divide)                    \
    X(remainder, remainder) X(and, bitwise_and) X(or, bitwise_or) X(xor, bitwise_xor)
// clang-format on

#define OPERATOR(op)                                                                                                   \
    static PyObject *operator_##op(PyObject *left, PyObject *right) {                                                  \
        return operate(wk_##op, left, right);                                                                          \
    }
#define BOTH_OPERATORS(slot, op) OPERATOR(op) OPERATOR(op##_)
#define BOTH_SLOTS(slot, op) {Py_nb_##slot, operator_##op}, {Py_nb_inplace_##slot, operator_##op##_},

OPERATORS(BOTH_OPERATORS)
OPERATOR(matmul)

PyTypeObject *create_tensor_base(void) {
    static PyGetSetDef properties[] = {
        {.name = "shape", .get = get_shape},   {.name = "_strides", .get = get_strides},
        {.name = "ndim", .get = get_ndim},     {.name = "dtype", .get = get_dtype},
        {.name = "device", .get = get_device}, {0},
    };
    static PyMethodDef methods[] = {
        {"numel", numel, METH_NOARGS, NULL},       {"is_contiguous", is_contiguous, METH_NOARGS, NULL},
        {"is_set_to", is_set_to, METH_O, NULL},    {"storage_offset", storage_offset, METH_NOARGS, NULL},
        {"data_ptr", data_ptr, METH_NOARGS, NULL}, {"item", item, METH_NOARGS, NULL},
        {"_read", read_bytes, METH_NOARGS, NULL},  {"_write", write_bytes, METH_O, NULL},
        {"_text", values_text, METH_NOARGS, NULL}, {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, deallocate},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {Py_tp_richcompare, compare},
        {Py_mp_subscript, get_item},
        {Py_mp_ass_subscript, set_item},
        {Py_nb_power, power},
        {Py_nb_inplace_power, power_in_place},
        {Py_nb_matrix_multiply, operator_matmul},
        OPERATORS(BOTH_SLOTS){0},
    };
    static PyType_Spec specification = {
        .name = "wick._C.TensorBase",
        .basicsize = sizeof(tensor_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return (PyTypeObject *)PyType_FromSpec(&specification);
}
