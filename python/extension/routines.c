// What wick.compile calls. A capsule owns each routine.
#include <stdlib.h>

#include "autograd/watch.h"
#include "core/capture.h"
#include "core/routine.h"
#include "core/tensor.h"
#include "extension.h"

static const char ROUTINE[] = "wick.Routine";

static void free_routine(PyObject *capsule) {
    wk_routine *routine = PyCapsule_GetPointer(capsule, ROUTINE);
    PyThreadState *thread = PyEval_SaveThread();
    wk_routine_free(routine);
    PyEval_RestoreThread(thread);
}

static int as_routine(PyObject *capsule, wk_routine **routine) {
    *routine = PyCapsule_GetPointer(capsule, ROUTINE);
    return *routine != NULL;
}

static PyObject *begin_routine(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (!read_device(name, &device)) {
        raise_wrong_type("the device", "a device or its name", name);
        return NULL;
    }

    wk_routine *routine = wk_routine_begin(device);
    if (!routine) return raise_last_error();

    PyObject *capsule = PyCapsule_New(routine, ROUTINE, free_routine);
    if (!capsule) {
        wk_routine_end(routine, &(bool){false});
        wk_routine_free(routine);
    }
    return capsule;
}

static PyObject *add_part(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_routine *routine;
    PyObject *tuples[2];
    if (!PyArg_ParseTuple(arguments, "O&O!O!", as_routine, &routine, &PyTuple_Type, &tuples[0], &PyTuple_Type,
                          &tuples[1]))
        return NULL;

    int counts[2];
    wk_tensor **inputs = tensors_in(tuples[0], &counts[0]);
    wk_tensor **outputs = inputs ? tensors_in(tuples[1], &counts[1]) : NULL;
    PyObject *result =
        outputs ? none_or_raise(wk_routine_add_part(routine, counts[0], inputs, counts[1], outputs)) : NULL;
    free((void *)inputs);
    free((void *)outputs);
    return result;
}

static PyObject *end_routine(PyObject *Py_UNUSED(module), PyObject *capsule) {
    wk_routine *routine;
    if (!as_routine(capsule, &routine)) return NULL;

    bool reusable = false;
    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_routine_end(routine, &reusable);
    PyEval_RestoreThread(thread);
    return status == WK_OK ? PyBool_FromLong(reusable) : raise_last_error();
}

static PyObject *routine_steps(PyObject *Py_UNUSED(module), PyObject *capsule) {
    wk_routine *routine;
    if (!as_routine(capsule, &routine)) return NULL;
    return Py_BuildValue("nn", (Py_ssize_t)wk_routine_steps(routine, WK_FORWARD),
                         (Py_ssize_t)wk_routine_steps(routine, WK_BACKWARD));
}

// The backward part is called from a custom gradient.
static PyObject *call_routine(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_routine *routine;
    int is_backward;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "O&pO!", as_routine, &routine, &is_backward, &PyTuple_Type, &given)) return NULL;

    const int part = is_backward ? WK_BACKWARD : WK_FORWARD;
    const int output_count = wk_routine_output_count(routine, part);
    int count;
    wk_tensor **inputs = tensors_in(given, &count);
    if (!inputs) return NULL;

    wk_tensor **outputs = (wk_tensor **)calloc((size_t)output_count + 1, sizeof(wk_tensor *));
    PyObject *result = NULL;
    if (outputs) {
        const wk_scope scope = wk_scope_begin();
        PyThreadState *thread = PyEval_SaveThread();
        const wk_status status = wk_routine_call(routine, part, inputs, is_backward && wk_is_spending_saved(), outputs);
        PyEval_RestoreThread(thread);
        result = status == WK_OK ? tuple_of_tensors(output_count, outputs) : raise_last_error();
        wk_scope_end(scope);
    }
    free((void *)inputs);
    free((void *)outputs);
    return outputs ? result : PyErr_NoMemory();
}

static PyObject *stand_in(PyObject *Py_UNUSED(module), PyObject *like) {
    const wk_scope scope = wk_scope_begin();
    PyObject *made = to_python(wk_routine_stand_in(tensor_of(like)));
    wk_scope_end(scope);
    return made;
}

// Bytes that are equal for two tensors if one stand-in serves for both.
static PyObject *layout_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    const wk_view *view = &tensor_of(tensor)->view;
    int64_t words[4 + 2 * WK_MAX_RANK] = {(intptr_t)view->storage->device, view->dtype,
                                          wk_requires_grad(tensor_of(tensor)), wk_routine_skew(tensor_of(tensor))};
    int count = 4;
    for (int axis = 0; axis < view->rank; axis++) {
        words[count++] = view->sizes[axis];
        words[count++] = view->sizes[axis] > 1 ? view->strides[axis] : 0;
    }
    return PyBytes_FromStringAndSize((const char *)words, count * (Py_ssize_t)sizeof *words);
}

// What tells tensors apart, where several Python objects may stand for one; and whether its memory is a capture's.
static PyObject *identify(PyObject *Py_UNUSED(module), PyObject *object) {
    wk_tensor *tensor = tensor_of(object);
    return Py_BuildValue("NN", PyLong_FromVoidPtr(tensor), PyBool_FromLong(tensor->view.storage->capture != NULL));
}

static void notice(void *function, wk_watched_event event, wk_tensor *tensor) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(function, "iN", event, tensor ? to_python(tensor) : Py_NewRef(Py_None));
    if (!result) PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

// The caller keeps the function alive until it ends the watch, with None.
static PyObject *watch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    int spares_leaves;
    if (!PyArg_ParseTuple(arguments, "Op", &function, &spares_leaves)) return NULL;

    wk_watch(function == Py_None ? NULL : &(wk_watcher){notice, function, spares_leaves});
    return Py_NewRef(Py_None);
}

static PyObject *set_capture_aside(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    wk_capture_set_aside();
    return Py_NewRef(Py_None);
}

PyMethodDef routine_functions[] = {
    {"_begin_routine", begin_routine, METH_O, NULL},
    {"_add_part", add_part, METH_VARARGS, NULL},
    {"_end_routine", end_routine, METH_O, NULL},
    {"_routine_steps", routine_steps, METH_O, NULL},
    {"_call_routine", call_routine, METH_VARARGS, NULL},
    {"_stand_in", stand_in, METH_O, NULL},
    {"_layout", layout_of, METH_O, NULL},
    {"_identify", identify, METH_O, NULL},
    {"_watch", watch, METH_VARARGS, NULL},
    {"_set_capture_aside", set_capture_aside, METH_NOARGS, NULL},
    {0},
};
