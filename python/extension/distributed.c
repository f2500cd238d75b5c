// What wick.distributed and DistributedDataParallel call, besides the collectives. All may wait for other ranks.
#include "extension.h"

static const char CAPSULE_NAME[] = "wick.DataParallel";

// The rank, the size and the local rank.
static PyObject *join_group(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_distributed_init();
    PyEval_RestoreThread(thread);
    if (status != WK_OK) return raise_last_error();
    return Py_BuildValue("iii", wk_distributed_rank(), wk_distributed_size(), wk_distributed_local_rank());
}

static PyObject *barrier(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_barrier();
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *transport(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (!read_device(name, &device)) {
        raise_wrong_type("the device", "a device or its name", name);
        return NULL;
    }

    PyThreadState *thread = PyEval_SaveThread();
    const char *found = wk_distributed_transport(device);
    PyEval_RestoreThread(thread);
    return found ? PyUnicode_FromString(found) : raise_last_error();
}

// As buffers, the tensors go on requiring a gradient or not, as they did.
static bool add_tensors(wk_module *module, PyObject *tensors) {
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(tensors, &at, &key, &value);) {
        const char *name;
        if (!PyArg_Parse(key, "s", &name)) return false;
        if (!is_tensor(value)) return raise_wrong_type("a parameter or buffer", "a tensor", value);
        wk_module_add_buffer(module, name, tensor_of(value));
    }
    return true;
}

static void free_data_parallel(PyObject *capsule) {
    wk_data_parallel_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *new_data_parallel(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tensors;
    long long bucket_bytes;
    int same_start;
    int own_buffers;
    if (!PyArg_ParseTuple(arguments, "O!Lpp", &PyDict_Type, &tensors, &bucket_bytes, &same_start, &own_buffers))
        return NULL;

    const wk_scope scope = wk_scope_begin();
    wk_module *module = wk_module_new(cpu, NULL);
    wk_data_parallel *parallel = NULL;
    if (add_tensors(module, tensors)) {
        PyThreadState *thread = PyEval_SaveThread();
        parallel = wk_data_parallel_new(module, WK_OPTIONS(wk_data_parallel_options, .bucket_bytes = bucket_bytes,
                                                           .same_start = same_start, .own_buffers = own_buffers));
        PyEval_RestoreThread(thread);
    }
    wk_module_free(module);
    wk_scope_end(scope);
    if (!parallel) return PyErr_Occurred() ? NULL : raise_last_error();

    PyObject *capsule = PyCapsule_New(parallel, CAPSULE_NAME, free_data_parallel);
    if (!capsule) wk_data_parallel_free(parallel);
    return capsule;
}

static PyObject *set_sync(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    int sync;
    if (!PyArg_ParseTuple(arguments, "Op", &capsule, &sync)) return NULL;

    wk_data_parallel *parallel = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    wk_data_parallel_set_sync(parallel, sync);
    return parallel ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef distributed_functions[] = {
    {"_join_group", join_group, METH_NOARGS, NULL}, {"_barrier", barrier, METH_NOARGS, NULL},
    {"_transport", transport, METH_O, NULL},        {"_new_data_parallel", new_data_parallel, METH_VARARGS, NULL},
    {"_set_sync", set_sync, METH_VARARGS, NULL},    {0},
};
