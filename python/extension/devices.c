// The functions that ask about devices and control them. A device's lock may be held by a thread that waits for it,
// so each lets go of the GIL.
#include "extension.h"

static bool take_device(PyObject *object, wk_device **device) {
    return read_device(object, device) || raise_wrong_type("the device", "a device or its name", object);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (!take_device(name, &device)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_synchronize(device);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *empty_cache(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (!take_device(name, &device)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    wk_empty_cache(device);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name;
    int kind;
    wk_device *device;
    if (!PyArg_ParseTuple(arguments, "Oi", &name, &kind) || !take_device(name, &device)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const size_t bytes = wk_device_memory(device, (wk_memory_kind)kind);
    PyEval_RestoreThread(thread);
    return PyLong_FromSize_t(bytes);
}

static PyObject *reset_peak_memory(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (!take_device(name, &device)) return NULL;

    wk_reset_peak_memory(device);
    return Py_NewRef(Py_None);
}

static PyObject *description(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    return take_device(name, &device) ? PyUnicode_FromFormat("%s", wk_device_description(device)) : NULL;
}

// The name that the device has once it is open, or None if it does not open.
static PyObject *resolve(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text;
    if (!PyArg_Parse(name, "s", &text)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_device *device = wk_device_open(text);
    PyEval_RestoreThread(thread);
    return Py_BuildValue("z", device ? wk_device_name(device) : NULL);
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyThreadState *thread = PyEval_SaveThread();
    const int count = wk_device_count();
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(count);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *number) {
    int count;
    if (!PyArg_Parse(number, "i", &count)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_set_num_threads(count);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLong(wk_get_num_threads());
}

PyMethodDef device_functions[] = {
    {"_synchronize", synchronize, METH_O, NULL},
    {"_empty_cache", empty_cache, METH_O, NULL},
    {"_memory", memory, METH_VARARGS, NULL},
    {"_reset_peak_memory", reset_peak_memory, METH_O, NULL},
    {"_description", description, METH_O, NULL},
    {"_resolve", resolve, METH_O, NULL},
    {"_device_count", device_count, METH_NOARGS, NULL},
    {"set_num_threads", set_num_threads, METH_O, NULL},
    {"get_num_threads", get_num_threads, METH_NOARGS, NULL},
    {0},
};
