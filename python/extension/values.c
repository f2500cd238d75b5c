// Single values and errors, between Python and C.
#include <string.h>

#include "extension.h"

PyObject *raise_last_error(void) {
    // A callback that raises leaves the exception set, and the call that ran it fails with that.
    if (PyErr_Occurred()) return NULL;

    const char *message = wk_last_error();
    PyObject *class = PyExc_RuntimeError;
    switch (wk_last_status()) {
    case WK_INVALID:
        if (strstr(message, "out of range")) class = classes.out_of_range;
        break;
    case WK_UNSUPPORTED:
        class = PyExc_NotImplementedError;
        break;
    case WK_NO_MEMORY:
        class = classes.out_of_memory;
        break;
    case WK_NOT_FOUND:
        class = PyExc_FileNotFoundError;
        break;
    case WK_IO:
    case WK_NETWORK:
        class = PyExc_OSError;
        break;
    case WK_CORRUPT:
        class = PyExc_ValueError;
        break;
    default:
        break;
    }

    // %s replaces what is not UTF-8, which a quoted path may be.
    return PyErr_Format(class, "%s", message);
}

PyObject *none_or_raise(wk_status status) {
    return status == WK_OK ? Py_NewRef(Py_None) : raise_last_error();
}

bool raise_wrong_type(const char *what, const char *expected, PyObject *object) {
    PyObject *name = PyErr_Occurred() ? NULL : PyType_GetName(Py_TYPE(object));
    if (name) PyErr_Format(PyExc_TypeError, "%s must be %s, not %U", what, expected, name);
    Py_XDECREF(name);
    return false;
}

PyObject *to_python(wk_tensor *tensor) {
    if (wk_check(tensor) != WK_OK) return raise_last_error();

    PyObject *object = PyType_GenericAlloc(classes.tensor, 0);
    if (object) ((tensor_object *)object)->tensor = wk_retain(tensor);
    return object;
}

bool read_integer(PyObject *object, int64_t *integer) {
    if (!PyLong_CheckExact(object) && (PyBool_Check(object) || !PyIndex_Check(object))) return false;

    *integer = PyLong_AsLongLong(object);
    return *integer != -1 || !PyErr_Occurred();
}

static bool read_number(PyObject *object, wk_tensor **number) {
    int64_t integer;
    if (PyBool_Check(object))
        *number = wk_boolean(object == Py_True);
    else if (PyLong_Check(object) && read_integer(object, &integer))
        *number = wk_integer(integer);
    else if (!PyLong_Check(object) && PyFloat_Check(object))
        *number = wk_number(PyFloat_AsDouble(object));
    else
        return false;
    return true;
}

// NumPy's scalars count as numbers. They are known by what they offer, so that NumPy need not be imported.
static bool read_foreign_number(PyObject *object, wk_tensor **number) {
    if (PySequence_Check(object) || !PyObject_HasAttrString(object, "__array_interface__")) return false;

    PyObject *item = PyObject_CallMethod(object, "item", NULL);
    const bool read = item && read_number(item, number);
    Py_XDECREF(item);
    return read;
}

bool read_operand(PyObject *object, wk_tensor **operand) {
    if (is_tensor(object)) {
        *operand = tensor_of(object);
        return true;
    }
    return read_number(object, operand) || (!PyErr_Occurred() && read_foreign_number(object, operand));
}

bool read_dtype(PyObject *object, wk_dtype *dtype) {
    if (object == (PyObject *)&PyFloat_Type) object = classes.dtypes[WK_F64];
    if (object == (PyObject *)&PyLong_Type) object = classes.dtypes[WK_I64];
    if (object == (PyObject *)&PyBool_Type) object = classes.dtypes[WK_BOOL];

    for (*dtype = WK_BOOL; (int)*dtype < DTYPE_COUNT; (*dtype)++)
        if (object == classes.dtypes[*dtype]) return true;
    return false;
}

bool read_device(PyObject *object, wk_device **device) {
    if ((PyObject *)Py_TYPE(object) != classes.device && !PyUnicode_Check(object) && !PyLong_CheckExact(object))
        return false;

    PyObject *named = PyObject_CallFunctionObjArgs(classes.device_named, object, NULL);
    PyObject *name = named ? PyObject_GetAttrString(named, "_name") : NULL;
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;

    *device = NULL;
    if (text) {
        PyThreadState *thread = PyEval_SaveThread();
        *device = wk_device_open(text);
        PyEval_RestoreThread(thread);
        if (!*device) raise_last_error();
    }
    Py_XDECREF(name);
    Py_XDECREF(named);
    return *device != NULL;
}
