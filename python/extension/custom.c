// Custom ops, and the callbacks through which their CPU functions and gradients run Python code.
#include <stdlib.h>

#include "extension.h"

static const char capsule_name[] = "wick.CustomOp";

static PyObject *tuple_of_sizes(const wk_shape *shape) {
    PyObject *tuple = PyTuple_New(shape->rank);
    for (int i = 0; tuple && i < shape->rank; i++) {
        PyObject *item = PyLong_FromLongLong(shape->sizes[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *tuple_of_templates(const wk_launch_options *launch) {
    PyObject *tuple = PyTuple_New(launch->template_count);
    for (int i = 0; tuple && i < launch->template_count; i++) {
        const wk_template_argument *argument = &launch->templates[i];
        PyObject *item = argument->dtype == WK_NO_DTYPE ? PyLong_FromLongLong(argument->value)
                                                        : Py_NewRef(classes.dtypes[argument->dtype]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

// The fields of a wick.Launch.
static PyObject *fields_of(const wk_launch_options *launch) {
    return Py_BuildValue("NNNy#NNn", tuple_of_tensors(launch->input_count, launch->inputs),
                         tuple_of_tensors(launch->output_count, launch->outputs), tuple_of_templates(launch),
                         launch->parameter_bytes > 0 ? launch->parameters : "", (Py_ssize_t)launch->parameter_bytes,
                         tuple_of_sizes(&launch->groups), tuple_of_sizes(&launch->threads),
                         (Py_ssize_t)launch->threadgroup_bytes);
}

// The context is (the CPU function, the gradient).
static wk_status run_on_cpu(void *context, const wk_launch_options *launch) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(PyTuple_GetItem(context, 0), "(N)", fields_of(launch));
    const bool succeeded = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return succeeded ? WK_OK : fail_in_python();
}

static wk_status run_backward(const wk_launch_options *launch, const wk_gradient_call *call) {
    const int count = launch->input_count + launch->output_count;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(PyTuple_GetItem(call->context, 1), "NNy#", fields_of(launch),
                                             tuple_of_tensors(launch->output_count, call->output_grads),
                                             call->needs_input_grad, (Py_ssize_t)count);
    const bool succeeded = take_gradients(result, count, call->input_grads);
    PyGILState_Release(state);
    return succeeded ? WK_OK : fail_in_python();
}

static void free_op(PyObject *capsule) {
    wk_custom_op_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *new_op(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_custom_op_options options = {.size = sizeof options, .release = release_object};
    const char *name;
    PyObject *source;
    int strided;
    int saves_outputs;
    PyObject *on_cpu;
    PyObject *backward;
    if (!PyArg_ParseTuple(arguments, "sOyipOOp", &name, &source, &options.file, &options.first_line, &strided, &on_cpu,
                          &backward, &saves_outputs) ||
        (source != Py_None && !PyArg_Parse(source, "y", &options.source)))
        return NULL;

    options.strided = strided;
    options.saves_outputs = saves_outputs;
    options.cpu = on_cpu == Py_None ? NULL : run_on_cpu;
    options.backward = backward == Py_None ? NULL : run_backward;
    options.context = PyTuple_Pack(2, on_cpu, backward);
    if (!options.context) return NULL;

    wk_custom_op *op = wk_custom_op_new(name, &options);
    PyObject *capsule = op ? PyCapsule_New(op, capsule_name, free_op) : raise_last_error();
    if (!capsule) wk_custom_op_free(op);
    return capsule;
}

// A converter for PyArg_ParseTuple, of None, one size or a sequence of them. The library refuses too many.
static int as_sizes(PyObject *object, wk_shape *shape) {
    *shape = (wk_shape){.rank = object != Py_None};
    if (object == Py_None || read_integer(object, &shape->sizes[0])) return 1;

    PyObject *tuple = !PyErr_Occurred() && PySequence_Check(object) ? PySequence_Tuple(object) : NULL;
    bool valid = tuple != NULL;
    for (shape->rank = 0; valid && shape->rank < WK_MAX_RANK && shape->rank < PyTuple_Size(tuple); shape->rank++)
        valid = read_integer(PyTuple_GetItem(tuple, shape->rank), &shape->sizes[shape->rank]);
    Py_XDECREF(tuple);
    return valid || raise_wrong_type("a grid's size", "an int or a sequence of ints", object);
}

// These two give a list to free.

static wk_tensor **read_tensors(PyObject *tuple, const char *what, int *count) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (!is_tensor(item) && !raise_wrong_type(what, "a tensor", item)) return NULL;
    }
    return tensors_in(tuple, count);
}

static wk_template_argument *read_templates(PyObject *tuple, int *count) {
    const Py_ssize_t size = PyTuple_Size(tuple);
    wk_template_argument *list = size < INT_MAX ? calloc((size_t)size + 1, sizeof *list) : NULL;
    if (!list) return (wk_template_argument *)PyErr_NoMemory();

    for (*count = 0; *count < size; ++*count) {
        PyObject *item = PyTuple_GetItem(tuple, *count);
        wk_dtype dtype;
        if (read_dtype(item, &dtype)) {
            list[*count].dtype = dtype;
        } else if (PyBool_Check(item)) {
            list[*count].value = item == Py_True;
        } else if (!read_integer(item, &list[*count].value)) {
            raise_wrong_type("a template argument", "a dtype, an int or a bool", item);
            free(list);
            return NULL;
        }
    }
    return list;
}

static PyObject *run_op(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_launch_options launch = {.size = sizeof launch};
    PyObject *capsule;
    PyObject *inputs;
    PyObject *outputs;
    PyObject *templates;
    Py_buffer parameters;
    Py_ssize_t threadgroup_bytes;
    if (!PyArg_ParseTuple(arguments, "OO!O!O!O&O&ny*", &capsule, &PyTuple_Type, &inputs, &PyTuple_Type, &outputs,
                          &PyTuple_Type, &templates, as_sizes, &launch.groups, as_sizes, &launch.threads,
                          &threadgroup_bytes, &parameters))
        return NULL;

    launch.parameters = parameters.buf;
    launch.parameter_bytes = (size_t)parameters.len;
    launch.threadgroup_bytes = (size_t)threadgroup_bytes;
    wk_custom_op *op = PyCapsule_GetPointer(capsule, capsule_name);
    if (op) launch.inputs = read_tensors(inputs, "an input", &launch.input_count);
    if (launch.inputs) launch.outputs = read_tensors(outputs, "an output", &launch.output_count);
    if (launch.outputs) launch.templates = read_templates(templates, &launch.template_count);

    PyObject *result = NULL;
    if (launch.templates) {
        const wk_scope scope = wk_scope_begin();
        PyThreadState *thread = PyEval_SaveThread();
        const wk_status status = wk_check(wk_custom_op_run(op, &launch));
        PyEval_RestoreThread(thread);
        result = none_or_raise(status);
        wk_scope_end(scope);
    }
    free((void *)launch.inputs);
    free((void *)launch.outputs);
    free((void *)launch.templates);
    PyBuffer_Release(&parameters);
    return result;
}

PyMethodDef custom_functions[] = {
    {"_new_custom_op", new_op, METH_VARARGS, NULL},
    {"_run_custom_op", run_op, METH_VARARGS, NULL},
    {0},
};
