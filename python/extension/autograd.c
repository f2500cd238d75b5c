// Gradients: a tensor's history, the backward walk, and the callbacks through which that runs Python code.
#include <stdlib.h>

#include "extension.h"

wk_status fail_in_python(void) {
    return wk_fail(WK_CANCELLED, "an exception was raised");
}

void release_object(void *object) {
    if (!Py_IsInitialized()) return;

    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}

// Converters for PyArg_ParseTuple.

static int as_tensor(PyObject *object, wk_tensor **tensor) {
    if (!is_tensor(object)) return raise_wrong_type("the argument", "a tensor", object);

    *tensor = tensor_of(object);
    return 1;
}

static int as_tensor_or_none(PyObject *object, wk_tensor **tensor) {
    *tensor = NULL;
    return object == Py_None || as_tensor(object, tensor);
}

wk_tensor **tensors_in(PyObject *tuple, int *count) {
    const Py_ssize_t size = PyTuple_Size(tuple);
    wk_tensor **tensors = size < INT_MAX / 2 ? (wk_tensor **)calloc((size_t)size + 1, sizeof(wk_tensor *)) : NULL;
    if (!tensors) return (wk_tensor **)PyErr_NoMemory();

    for (*count = 0; *count < size; ++*count) {
        PyObject *item = PyTuple_GetItem(tuple, *count);
        if (is_tensor(item)) tensors[*count] = tensor_of(item);
    }
    return tensors;
}

PyObject *tuple_of_tensors(int count, wk_tensor *const *tensors) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = tensors[i] ? to_python(tensors[i]) : Py_NewRef(Py_None);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

// A tensor's history

static PyObject *get_requires_grad(PyObject *self, void *Py_UNUSED(context)) {
    return PyBool_FromLong(wk_requires_grad(tensor_of(self)));
}

static int set_requires_grad(PyObject *self, PyObject *value, void *Py_UNUSED(context)) {
    if (!value || !PyBool_Check(value)) {
        PyErr_SetString(PyExc_RuntimeError, "requires_grad must be a bool");
        return -1;
    }

    const wk_scope scope = wk_scope_begin();
    const wk_status status = wk_check(wk_requires_grad_(tensor_of(self), value == Py_True));
    if (status != WK_OK) raise_last_error();
    wk_scope_end(scope);
    return status == WK_OK ? 0 : -1;
}

static PyObject *get_grad(PyObject *self, void *Py_UNUSED(context)) {
    if (!wk_has_grad(tensor_of(self))) return Py_NewRef(Py_None);

    const wk_scope scope = wk_scope_begin();
    PyObject *gradient = to_python(wk_grad(tensor_of(self)));
    wk_scope_end(scope);
    return gradient;
}

static int set_grad(PyObject *self, PyObject *value, void *Py_UNUSED(context)) {
    if (value && value != Py_None && !is_tensor(value)) return raise_wrong_type("grad", "a tensor or None", value) - 1;
    if (wk_set_grad(tensor_of(self), value && value != Py_None ? tensor_of(value) : NULL) == WK_OK) return 0;

    raise_last_error();
    return -1;
}

static PyObject *get_is_leaf(PyObject *self, void *Py_UNUSED(context)) {
    return PyBool_FromLong(wk_is_leaf(tensor_of(self)));
}

static PyObject *get_grad_fn(PyObject *self, void *Py_UNUSED(context)) {
    return Py_BuildValue("z", wk_grad_fn(tensor_of(self)));
}

int add_gradient_properties(void) {
    static PyGetSetDef properties[] = {
        {.name = "requires_grad", .get = get_requires_grad, .set = set_requires_grad},
        {.name = "grad", .get = get_grad, .set = set_grad},
        {.name = "is_leaf", .get = get_is_leaf},
        {.name = "_grad_fn", .get = get_grad_fn},
    };

    int status = 0;
    for (size_t i = 0; status == 0 && i < sizeof properties / sizeof *properties; i++) {
        PyObject *property = PyDescr_NewGetSet(classes.tensor_base, &properties[i]);
        status = property ? PyObject_SetAttrString((PyObject *)classes.tensor_base, properties[i].name, property) : -1;
        Py_XDECREF(property);
    }
    return status;
}

static PyObject *set_grad_enabled(PyObject *Py_UNUSED(module), PyObject *enabled) {
    const int truth = PyObject_IsTrue(enabled);
    return truth < 0 ? NULL : PyBool_FromLong(wk_set_grad_enabled(truth));
}

static PyObject *is_grad_enabled(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyBool_FromLong(wk_is_grad_enabled());
}

static PyObject *retain_grad(PyObject *Py_UNUSED(module), PyObject *object) {
    wk_tensor *tensor = NULL;
    return as_tensor(object, &tensor) ? none_or_raise(wk_retain_grad(tensor)) : NULL;
}

static PyObject *set_data(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *tensor;
    wk_tensor *data;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_tensor, &tensor, as_tensor, &data)) return NULL;
    return none_or_raise(wk_set_data(tensor, data));
}

// An instance of a subclass of Tensor: a leaf over the memory of another tensor.
static PyObject *make_subclass(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyTypeObject *type;
    wk_tensor *data;
    if (!PyArg_ParseTuple(arguments, "O!O&", &PyType_Type, &type, as_tensor, &data)) return NULL;
    if (!PyType_IsSubtype(type, classes.tensor)) return PyErr_Format(PyExc_TypeError, "the class must be a Tensor");

    const wk_scope scope = wk_scope_begin();
    wk_tensor *leaf = wk_detach(data);
    PyObject *object = wk_check(leaf) == WK_OK ? PyType_GenericAlloc(type, 0) : raise_last_error();
    if (object) ((tensor_object *)object)->tensor = wk_retain(leaf);
    wk_scope_end(scope);
    return object;
}

// Walks

static PyObject *backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *output;
    wk_backward_options options = {.size = sizeof options};
    int retain_graph;
    PyObject *listed = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&p|O!", as_tensor, &output, as_tensor_or_none, &options.gradient,
                          &retain_graph, &PyTuple_Type, &listed))
        return NULL;
    options.retain_graph = retain_graph;
    if (listed && !(options.inputs = tensors_in(listed, &options.input_count))) return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    const wk_status status = wk_backward(output, &options);
    PyEval_RestoreThread(thread);
    free((void *)options.inputs);
    return status == WK_OK ? Py_NewRef(Py_None) : raise_last_error();
}

static PyObject *gradients(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *output;
    PyObject *listed;
    wk_backward_options options = {.size = sizeof options};
    int retain_graph;
    int allow_unused;
    if (!PyArg_ParseTuple(arguments, "O&O&O!pp", as_tensor, &output, as_tensor_or_none, &options.gradient,
                          &PyTuple_Type, &listed, &retain_graph, &allow_unused))
        return NULL;
    options.retain_graph = retain_graph;
    options.allow_unused = allow_unused;

    int count;
    wk_tensor **inputs = tensors_in(listed, &count);
    wk_tensor **results = inputs ? tensors_in(listed, &count) : NULL;
    PyObject *tuple = NULL;
    if (results) {
        const wk_scope scope = wk_scope_begin();
        PyThreadState *thread = PyEval_SaveThread();
        const wk_status status = wk_gradients(output, inputs, count, &options, results);
        PyEval_RestoreThread(thread);
        tuple = status == WK_OK ? tuple_of_tensors(count, results) : raise_last_error();
        wk_scope_end(scope);
    }
    free((void *)inputs);
    free((void *)results);
    return tuple;
}

// Callbacks

bool take_gradients(PyObject *result, int count, wk_tensor **gradients) {
    bool valid = result != NULL;
    for (int i = 0; valid && i < count; i++) {
        PyObject *item = PyTuple_GetItem(result, i);
        wk_tensor *gradient = NULL;
        valid = item && as_tensor_or_none(item, &gradient);
        if (gradient) gradients[i] = wk_detach(gradient);
    }
    Py_XDECREF(result);
    return valid;
}

// The context is (function, the counts of inputs, outputs and saved tensors). The function takes the saved tensors, the
// outputs' gradients and which inputs need one, and gives a tuple with a tensor or None for each input.
static bool call_custom(const wk_gradient_call *call) {
    PyObject *function;
    int inputs;
    int outputs;
    int saved;
    if (!PyArg_ParseTuple(call->context, "Oiii", &function, &inputs, &outputs, &saved)) return false;

    PyObject *result = PyObject_CallFunction(function, "NNy#", tuple_of_tensors(saved, call->saved),
                                             tuple_of_tensors(outputs, call->output_grads), call->needs_input_grad,
                                             (Py_ssize_t)inputs);
    return take_gradients(result, inputs, call->input_grads);
}

static wk_status custom_backward(const wk_gradient_call *call) {
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool succeeded = call_custom(call);
    PyGILState_Release(state);
    return succeeded ? WK_OK : fail_in_python();
}

static PyObject *custom_gradient(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { INPUTS, OUTPUTS, SAVED, LISTS };
    wk_custom_gradient_options options = {
        .size = sizeof options, .backward = custom_backward, .release = release_object};
    PyObject *function;
    PyObject *tuples[LISTS];
    if (!PyArg_ParseTuple(arguments, "sOO!O!O!", &options.name, &function, &PyTuple_Type, &tuples[INPUTS],
                          &PyTuple_Type, &tuples[OUTPUTS], &PyTuple_Type, &tuples[SAVED]))
        return NULL;

    int counts[LISTS] = {0};
    wk_tensor **lists[LISTS] = {0};
    for (int i = 0; i < LISTS && (i == 0 || lists[i - 1]); i++) lists[i] = tensors_in(tuples[i], &counts[i]);
    if (lists[SAVED]) options.context = Py_BuildValue("Oiii", function, counts[INPUTS], counts[OUTPUTS], counts[SAVED]);
    options.saved_count = counts[SAVED];
    options.saved = lists[SAVED];

    PyObject *outputs = NULL;
    if (options.context) {
        const wk_scope scope = wk_scope_begin();
        outputs = wk_custom_gradient(lists[INPUTS], counts[INPUTS], lists[OUTPUTS], counts[OUTPUTS], &options) == WK_OK
                      ? tuple_of_tensors(counts[OUTPUTS], lists[OUTPUTS])
                      : raise_last_error();
        wk_scope_end(scope);
    }
    for (int i = 0; i < LISTS; i++) free((void *)lists[i]);
    return outputs;
}

// The context is (function, the count of inputs). The function keeps its own result, so any tensor will do here.
static wk_tensor *run_checkpointed(void *context, wk_tensor *const *inputs) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *function;
    int count;
    PyObject *result = PyArg_ParseTuple(context, "Oi", &function, &count)
                           ? PyObject_CallFunction(function, "(N)", tuple_of_tensors(count, inputs))
                           : NULL;
    const bool succeeded = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(state);

    if (!succeeded) fail_in_python();
    return succeeded ? wk_boolean(true) : wk_error_tensor();
}

static PyObject *checkpoint(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    PyObject *listed;
    if (!PyArg_ParseTuple(arguments, "OO!", &function, &PyTuple_Type, &listed)) return NULL;

    int count = 0;
    wk_tensor **inputs = tensors_in(listed, &count);
    PyObject *context = inputs ? Py_BuildValue("Oi", function, count) : NULL;
    wk_status status = WK_NO_MEMORY;
    if (context) {
        const wk_scope scope = wk_scope_begin();
        status = wk_check(wk_recompute(run_checkpointed, context, inputs, count,
                                       WK_OPTIONS(wk_recompute_options, .release = release_object)));
        wk_scope_end(scope);
    }
    free((void *)inputs);
    return status == WK_OK ? Py_NewRef(Py_None) : raise_last_error();
}

static wk_status run_hook(void *context, wk_tensor *Py_UNUSED(gradient)) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(context);
    const bool succeeded = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return succeeded ? WK_OK : fail_in_python();
}

static PyObject *add_hook(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *tensor;
    PyObject *hook;
    if (!PyArg_ParseTuple(arguments, "O&O", as_tensor, &tensor, &hook)) return NULL;
    return none_or_raise(wk_add_grad_hook(tensor, run_hook, Py_NewRef(hook), release_object));
}

static wk_tensor *run_filter(void *context, wk_tensor *gradient) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(context, "(N)", to_python(gradient));
    wk_tensor *made = result && as_tensor(result, &gradient) ? wk_detach(gradient) : NULL;
    Py_XDECREF(result);
    PyGILState_Release(state);

    if (!made) fail_in_python();
    return made ? made : wk_error_tensor();
}

static PyObject *add_filter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *tensor;
    PyObject *filter;
    if (!PyArg_ParseTuple(arguments, "O&O", as_tensor, &tensor, &filter)) return NULL;
    return none_or_raise(wk_add_grad_filter(tensor, run_filter, Py_NewRef(filter), release_object));
}

// Removes a hook or a filter, if the tensor still has it.
static PyObject *remove_hook(PyObject *Py_UNUSED(module), PyObject *arguments) {
    wk_tensor *tensor;
    PyObject *hook;
    if (!PyArg_ParseTuple(arguments, "O&O", as_tensor, &tensor, &hook)) return NULL;
    if (wk_remove_grad_hook(tensor, run_hook, hook) != WK_OK) wk_remove_grad_filter(tensor, run_filter, hook);
    return Py_NewRef(Py_None);
}

PyMethodDef autograd_functions[] = {
    {"_set_grad_enabled", set_grad_enabled, METH_O, NULL},
    {"_is_grad_enabled", is_grad_enabled, METH_NOARGS, NULL},
    {"_retain_grad", retain_grad, METH_O, NULL},
    {"_set_data", set_data, METH_VARARGS, NULL},
    {"_make_subclass", make_subclass, METH_VARARGS, NULL},
    {"_backward", backward, METH_VARARGS, NULL},
    {"_gradients", gradients, METH_VARARGS, NULL},
    {"_custom_gradient", custom_gradient, METH_VARARGS, NULL},
    {"_checkpoint", checkpoint, METH_VARARGS, NULL},
    {"_add_hook", add_hook, METH_VARARGS, NULL},
    {"_add_filter", add_filter, METH_VARARGS, NULL},
    {"_remove_hook", remove_hook, METH_VARARGS, NULL},
    {0},
};
