// Reading and writing files of named tensors.
#include <stdlib.h>

#include "extension.h"

static int load_one(PyObject *tensors, const wk_weights *weights, const char *name) {
    const wk_scope scope = wk_scope_begin();
    PyThreadState *thread = PyEval_SaveThread();
    wk_tensor *tensor = wk_weights_get(weights, name);
    PyEval_RestoreThread(thread);

    PyObject *object = to_python(tensor);
    wk_scope_end(scope);
    const int status = object ? PyDict_SetItemString(tensors, name, object) : -1;
    Py_XDECREF(object);
    return status;
}

// The tensors, the metadata under one key or None, and the format.
static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    const char *key;
    if (!PyArg_ParseTuple(arguments, "ys", &path, &key)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    wk_weights *weights = wk_weights_open(path);
    PyEval_RestoreThread(thread);
    if (!weights) return raise_last_error();

    PyObject *tensors = PyDict_New();
    for (int64_t i = 0; tensors && i < wk_weights_count(weights); i++)
        if (load_one(tensors, weights, wk_weights_name(weights, i)) < 0) Py_CLEAR(tensors);
    PyObject *result =
        tensors ? Py_BuildValue("Nzs", tensors, wk_weights_metadata(weights, key), wk_weights_format(weights)) : NULL;
    wk_weights_close(weights);
    return result;
}

static bool read_texts(PyObject *tuple, const char **texts) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &texts[i])) return false;
    return true;
}

static bool read_tensors(PyObject *tuple, wk_tensor **tensors) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (!is_tensor(item)) return raise_wrong_type("each value to save", "a tensor", item);
        tensors[i] = tensor_of(item);
    }
    return true;
}

// The tuple of texts holds a name for each tensor, then the metadata's keys, then as many values.
static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    PyObject *values;
    PyObject *strings;
    if (!PyArg_ParseTuple(arguments, "yO!O!", &path, &PyTuple_Type, &values, &PyTuple_Type, &strings)) return NULL;

    const Py_ssize_t count = PyTuple_Size(values);
    const Py_ssize_t entries = (PyTuple_Size(strings) - count) / 2;
    wk_tensor **tensors = (wk_tensor **)calloc((size_t)count + 1, sizeof(wk_tensor *));
    const char **texts = (const char **)calloc((size_t)(count + PyTuple_Size(strings)) + 1, sizeof *texts);

    PyObject *result = NULL;
    if (!tensors || !texts) {
        PyErr_NoMemory();
    } else if (read_tensors(values, tensors) && read_texts(strings, texts)) {
        PyThreadState *thread = PyEval_SaveThread();
        const wk_status status =
            wk_save(path, texts, tensors, count,
                    WK_OPTIONS(wk_save_options, .metadata_count = entries, .metadata_keys = texts + count,
                               .metadata_values = texts + count + entries));
        PyEval_RestoreThread(thread);
        result = none_or_raise(status);
    }
    free((void *)tensors);
    free((void *)texts);
    return result;
}

PyMethodDef file_functions[] = {
    {"_load", load, METH_VARARGS, NULL},
    {"_save", save, METH_VARARGS, NULL},
    {0},
};
