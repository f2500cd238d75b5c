// What wick.optim, wick.capture and the recurrent layers call. Capsules own the optimizers and the graphs.
#include "signature.h"

static const char OPTIMIZER[] = "wick.Optimizer";
static const char GRAPH[] = "wick.Graph";

static void free_optimizer(PyObject *capsule) {
    wk_optimizer_free(PyCapsule_GetPointer(capsule, OPTIMIZER));
}

static void free_graph(PyObject *capsule) {
    wk_graph *graph = PyCapsule_GetPointer(capsule, GRAPH);
    PyThreadState *thread = PyEval_SaveThread();
    wk_graph_free(graph);
    PyEval_RestoreThread(thread);
}

// Takes a dict of names and tensors, which all come to require a gradient.
static wk_module *module_of(PyObject *parameters) {
    wk_module *module = wk_module_new(cpu, NULL);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(parameters, &at, &key, &value);) {
        const char *name;
        if (!PyArg_Parse(key, "s", &name) ||
            (!is_tensor(value) && !raise_wrong_type("a parameter", "a tensor", value))) {
            wk_module_free(module);
            return NULL;
        }
        wk_module_add_parameter(module, name, tensor_of(value));
    }
    return module;
}

static PyObject *new_optimizer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *parameters;
    int algorithm;
    wk_optimizer_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O!idd", &PyDict_Type, &parameters, &algorithm, &options.momentum,
                          &options.max_grad_norm))
        return NULL;

    const wk_scope scope = wk_scope_begin();
    wk_module *module = module_of(parameters);
    PyThreadState *thread = PyEval_SaveThread();
    wk_optimizer *optimizer = module ? wk_optimizer_new(module, (wk_algorithm)algorithm, &options) : NULL;
    PyEval_RestoreThread(thread);
    wk_module_free(module);
    wk_scope_end(scope);
    if (!optimizer) return PyErr_Occurred() ? NULL : raise_last_error();

    PyObject *capsule = PyCapsule_New(optimizer, OPTIMIZER, free_optimizer);
    if (!capsule) wk_optimizer_free(optimizer);
    return capsule;
}

static int read_optimizer(PyObject *capsule, wk_optimizer **optimizer) {
    *optimizer = PyCapsule_GetPointer(capsule, OPTIMIZER);
    return *optimizer != NULL;
}

static int read_optional_tensor(PyObject *object, wk_tensor **tensor) {
    *tensor = is_tensor(object) ? tensor_of(object) : NULL;
    return *tensor || object == Py_None || raise_wrong_type("the argument", "a tensor or None", object);
}

static PyObject *set_optimizer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_optimizer *optimizer;
    const char *pattern;
    int setting;
    double value;
    if (!PyArg_ParseTuple(arguments, "O&sid", read_optimizer, &optimizer, &pattern, &setting, &value)) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_optimizer_set(optimizer, pattern, (wk_setting)setting, value);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *step_optimizer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_optimizer *optimizer;
    wk_step_options options = {.size = sizeof options, .keep_gradients = true};
    if (!PyArg_ParseTuple(arguments, "O&O&", read_optimizer, &optimizer, read_optional_tensor, &options.loss_scale))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_optimizer_step(optimizer, &options);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static int put(PyObject *tensors, const char *name, wk_tensor *tensor) {
    PyObject *object = to_python(tensor);
    const int status = object ? PyDict_SetItemString(tensors, name, object) : -1;
    Py_XDECREF(object);
    return status;
}

// The state's tensors by name, and the gradients' norm as "norm".
static PyObject *optimizer_tensors(PyObject *Py_UNUSED(module), PyObject *capsule) {
    wk_optimizer *optimizer;
    if (!read_optimizer(capsule, &optimizer)) return NULL;

    const wk_scope scope = wk_scope_begin();
    const wk_module *state = wk_optimizer_state(optimizer);
    PyObject *tensors = PyDict_New();
    if (tensors && put(tensors, "norm", wk_optimizer_grad_norm(optimizer)) < 0) Py_CLEAR(tensors);
    for (int64_t i = 0; tensors && i < wk_module_count(state); i++)
        if (put(tensors, wk_module_name(state, i), wk_module_get(state, wk_module_name(state, i))) < 0)
            Py_CLEAR(tensors);
    wk_scope_end(scope);
    return tensors;
}

static PyObject *begin_capture(PyObject *Py_UNUSED(module), PyObject *name) {
    wk_device *device;
    if (read_device(name, &device)) return none_or_raise(wk_capture_begin(device));

    raise_wrong_type("the device", "a device or its name", name);
    return NULL;
}

static PyObject *end_capture(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyThreadState *thread = PyEval_SaveThread();
    wk_graph *graph = wk_capture_end();
    PyEval_RestoreThread(thread);
    if (!graph) return raise_last_error();

    PyObject *capsule = PyCapsule_New(graph, GRAPH, free_graph);
    if (!capsule) wk_graph_free(graph);
    return capsule;
}

static PyObject *run_graph(PyObject *Py_UNUSED(module), PyObject *capsule) {
    wk_graph *graph = PyCapsule_GetPointer(capsule, GRAPH);
    if (!graph) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_graph_run(graph);
    PyEval_RestoreThread(thread);
    return none_or_raise(status);
}

static PyObject *graph_steps(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const wk_graph *graph = PyCapsule_GetPointer(capsule, GRAPH);
    return graph ? PyLong_FromSize_t(wk_graph_steps(graph)) : NULL;
}

// The output, the hidden state and the cell state or None.
static PyObject *run_recurrence(const argument *a) {
    wk_recurrent_state state = {a[3].tensor, a[4].tensor};
    PyThreadState *thread = PyEval_SaveThread();
    wk_tensor *y = wk_recur((wk_cell)a[0].integer, a[1].tensor, a[2].list.items, a[2].list.count, &state,
                            WK_OPTIONS(wk_recurrent_options, .layers = a[5].integer, .bidirectional = a[6].flag,
                                       .batch_first = a[7].flag, .no_bias = !a[8].flag, .dropout = a[9].real,
                                       .generator = a[10].tensor));
    PyEval_RestoreThread(thread);
    if (wk_check(y) != WK_OK) return raise_last_error();
    return Py_BuildValue("NNN", to_python(y), to_python(state.hidden),
                         state.cell ? to_python(state.cell) : Py_NewRef(Py_None));
}

static PyObject *recur(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    static signature *form;
    if (!form)
        form = parse_signature("recur", "kind: int, input: Tensor, weights: Tensors, hidden: Tensor | None, "
                                        "cell: Tensor | None, layers: int, bidirectional: bool, batch_first: bool, "
                                        "bias: bool, dropout: float, generator: Tensor | None");
    if (!form) return NULL;

    PyObject *objects[MAX_PARAMETERS];
    argument a[MAX_PARAMETERS];
    const wk_scope scope = wk_scope_begin();
    PyObject *result =
        read_arguments(form, &(python_call){.values = given, .count = count}, objects, a) ? run_recurrence(a) : NULL;
    free_arguments(form, a);
    wk_scope_end(scope);
    return result;
}

PyMethodDef training_functions[] = {
    {"_new_optimizer", new_optimizer, METH_VARARGS, NULL},
    {"_set_optimizer", set_optimizer, METH_VARARGS, NULL},
    {"_step_optimizer", step_optimizer, METH_VARARGS, NULL},
    {"_optimizer_tensors", optimizer_tensors, METH_O, NULL},
    {"_begin_capture", begin_capture, METH_O, NULL},
    {"_end_capture", end_capture, METH_NOARGS, NULL},
    {"_run_graph", run_graph, METH_O, NULL},
    {"_graph_steps", graph_steps, METH_O, NULL},
    {"_recur", (PyCFunction)(void (*)(void))recur, METH_FASTCALL, NULL},
    {0},
};
