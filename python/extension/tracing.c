// Traces, spans and Metal's capture. What may wait for a device lets go of the GIL.
#include "extension.h"

static const char capsule_name[] = "wick trace";

static void free_trace(PyObject *capsule) {
    wk_trace_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *begin_trace(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *path;
    int by_shape;
    if (!PyArg_ParseTuple(arguments, "Op", &path, &by_shape)) return NULL;

    PyObject *bytes = NULL;
    if (path != Py_None && !PyUnicode_FSConverter(path, &bytes)) return NULL;
    wk_trace *trace = wk_trace_begin(
        WK_OPTIONS(wk_trace_options, .path = bytes ? PyBytes_AsString(bytes) : NULL, .by_shape = by_shape));
    Py_XDECREF(bytes);
    if (!trace) return raise_last_error();

    PyObject *capsule = PyCapsule_New(trace, capsule_name, free_trace);
    if (!capsule) wk_trace_free(trace);
    return capsule;
}

static PyObject *end_trace(PyObject *Py_UNUSED(module), PyObject *capsule) {
    wk_trace *trace = PyCapsule_GetPointer(capsule, capsule_name);
    if (!trace) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_trace_end(trace);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *trace_row(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "On", &capsule, &index)) return NULL;

    const wk_trace *trace = PyCapsule_GetPointer(capsule, capsule_name);
    if (!trace) return NULL;

    const wk_trace_row *row = wk_trace_row_at(trace, (size_t)index);
    if (!row) return Py_NewRef(Py_None);
    return Py_BuildValue("sssLddd", wk_device_name(row->device), row->op, row->operands, (long long)row->count,
                         row->seconds, row->bytes, row->flops);
}

static PyObject *trace_table(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const wk_trace *trace = PyCapsule_GetPointer(capsule, capsule_name);
    if (!trace) return NULL;

    char *table = wk_trace_table(trace);
    PyObject *text = table ? PyUnicode_FromFormat("%s", table) : raise_last_error();
    wk_free(table);
    return text;
}

// Every call of a module asks, and the interpreter has a short cut for this kind of function.
static PyObject *spans_are_seen(PyObject *Py_UNUSED(module), PyObject *const *Py_UNUSED(arguments),
                                Py_ssize_t Py_UNUSED(count)) {
    return Py_NewRef(wk_spans_are_seen() ? Py_True : Py_False);
}

static PyObject *begin_span(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text = PyBytes_AsString(name);
    return text ? PyLong_FromUnsignedLongLong(wk_span_begin("%s", text).serial) : NULL;
}

static PyObject *end_span(PyObject *Py_UNUSED(module), PyObject *number) {
    const wk_span_id span = {PyLong_AsUnsignedLongLong(number)};
    if (PyErr_Occurred()) return NULL;

    wk_span_end(span);
    return Py_NewRef(Py_None);
}

// With no path, it ends the capture.
static PyObject *metal_capture(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name;
    PyObject *bytes = NULL;
    wk_device *device;
    if (!PyArg_ParseTuple(arguments, "O|O&", &name, PyUnicode_FSConverter, &bytes)) return NULL;
    if (!read_device(name, &device)) {
        Py_XDECREF(bytes);
        raise_wrong_type("the device", "a device or its name", name);
        return NULL;
    }

    const char *path = bytes ? PyBytes_AsString(bytes) : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = path ? wk_metal_capture_begin(device, path) : wk_metal_capture_end(device);
    PyEval_RestoreThread(thread);
    Py_XDECREF(bytes);
    return none_or_raise(status);
}

PyMethodDef tracing_functions[] = {
    {"_begin_trace", begin_trace, METH_VARARGS, NULL},
    {"_end_trace", end_trace, METH_O, NULL},
    {"_trace_row", trace_row, METH_VARARGS, NULL},
    {"_trace_table", trace_table, METH_O, NULL},
    {"_spans_are_seen", (PyCFunction)(void (*)(void))spans_are_seen, METH_FASTCALL, NULL},
    {"_begin_span", begin_span, METH_O, NULL},
    {"_end_span", end_span, METH_O, NULL},
    {"_metal_capture", metal_capture, METH_VARARGS, NULL},
    {0},
};
