// Makes functions and methods of the op table's elementwise lists and of table.h, and runs them.
#include <stdio.h>
#include <string.h>

#include "adapters.h"
#include "attention.h"
#include "core/ops/elementwise.h"
#include "signature.h"
#include "table.h"

// The indices of a selection go after the arguments.
static wk_tensor *both(argument *a, wk_selection selection) {
    a[MAX_PARAMETERS].tensor = selection.indices;
    return selection.values;
}

static wk_tensor *convolve(__typeof__(wk_conv1d) *op, const argument *a) {
    if (a[6].integer < 1) return INVALID("groups must be positive, not %lld", (long long)a[6].integer);
    return op(a[0].tensor, a[1].tensor, a[2].tensor,
              WK_OPTIONS(wk_conv_options, .stride = a[3].shape, .padding = a[4].shape, .dilation = a[5].shape,
                         .groups = a[6].integer, .output_padding = a[7].shape));
}

static wk_tensor *pool(__typeof__(wk_max_pool1d) *op, const argument *a) {
    return op(a[0].tensor, a[1].shape,
              WK_OPTIONS(wk_pool_options, .stride = a[2].shape, .padding = a[3].shape, .ceil_mode = a[4].flag,
                         .dilation = a[5].shape, .exclude_padding = a[6].flag));
}

static wk_tensor *attend(const argument *a) {
    wk_attention_options options;
    if (read_attention_options(a + 3, &options) != WK_OK) return wk_error_tensor();

    options.key_lengths = a[10].tensor;
    options.relative_keys = a[11].tensor;
    options.relative_queries = a[12].tensor;
    options.relative_buckets = a[13].tensor;
    return wk_attention(a[0].tensor, a[1].tensor, a[2].tensor, &options);
}

static wk_tensor *attend_linearly(const argument *a) {
    static const char *const maps[] = {
        [WK_FEATURES_ELU] = "elu", [WK_FEATURES_RELU] = "relu", [WK_FEATURES_IDENTITY] = "identity"};
    wk_feature_map map = WK_FEATURES_ELU;
    while (!a[4].is_none && map <= WK_FEATURES_IDENTITY && strcmp(a[4].text, maps[map]) != 0) map++;
    if (map > WK_FEATURES_IDENTITY)
        return INVALID("linear_attention: the feature map must be 'elu', 'relu' or 'identity', not '%s'", a[4].text);
    if (a[6].real == 0) return INVALID("linear_attention: eps must not be 0");

    return wk_linear_attention(a[0].tensor, a[1].tensor, a[2].tensor,
                               WK_OPTIONS(wk_linear_attention_options, .causal = a[3].flag, .feature_map = map,
                                          .unnormalized = !a[5].flag, .epsilon = a[6].real, .lengths = a[7].tensor,
                                          .state = a[8].tensor, .heads = a[9].integer));
}

// The elementwise lists as rows like those of table.h. ROW is defined at each use.
#define ONE "input: Tensor"
#define TWO "input: Operand, other: Operand"
#define PREDICATE(id, name, ...) ROW(listed, name, BOTH | POINTWISE, ONE, wk_##name(a[0].tensor))
#define COMPARISON(id, name, ...) ROW(listed, name, BOTH | POINTWISE, TWO, wk_##name(a[0].tensor, a[1].tensor))
#define UNARY(id, name, ...) PREDICATE(id, name) ROW(listed, name##_, BOTH | POINTWISE, ONE, wk_##name##_(a[0].tensor))
#define BINARY(id, name, ...)                                                                                          \
    COMPARISON(id, name)                                                                                               \
    ROW(listed, name##_, METHOD | POINTWISE, ONE ", other: Operand", wk_##name##_(a[0].tensor, a[1].tensor))
#define TABLED(...) ROW(tabled, __VA_ARGS__)
#define BINDINGS                                                                                                       \
    TABLE_BINDINGS(TABLED)                                                                                             \
    WK_UNARY_OPS(UNARY) WK_BINARY_OPS(BINARY) WK_PREDICATE_OPS(PREDICATE) WK_COMPARISON_OPS(COMPARISON)

typedef struct binding {
    const char *name;
    unsigned traits;
    const char *text;
    wk_tensor *(*run)(argument *a);
    PyObject *(*enter)(PyObject *self, PyObject *const *values, Py_ssize_t count, PyObject *keywords);
    signature *form;
    PyMethodDef definitions[2]; // as a function and as a method
} binding;

static PyObject *extension;

static bool keeps_gil(const binding *bound, const argument *a) {
    if (bound->traits & VIEW) return true;
    if (!(bound->traits & POINTWISE)) return false;

    int64_t work = 1;
    for (int i = 0; i < bound->form->count; i++) {
        if (bound->form->parameters[i].kind > OPERAND || !a[i].tensor) continue;

        const int64_t count = wk_numel(a[i].tensor);
        if (wk_device_of(a[i].tensor) != cpu || count > TINY / work) return false;
        if (count > 0) work *= count;
    }
    return true;
}

static PyObject *selection_to_python(wk_tensor *values, wk_tensor *indices) {
    PyObject *first = to_python(values);
    PyObject *second = first ? to_python(indices) : NULL;
    PyObject *result = second ? PyObject_CallFunctionObjArgs(classes.selection, first, second, NULL) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(second);
    return result;
}

static PyObject *invoke(const binding *bound, PyObject *self, PyObject *const *values, Py_ssize_t count,
                        PyObject *keywords) {
    python_call call = {self == extension ? NULL : self, values, count, keywords, NULL};
    PyObject *objects[MAX_PARAMETERS];
    argument a[MAX_PARAMETERS + 1];
    PyObject *result = NULL;

    const wk_scope scope = wk_scope_begin();
    if (read_arguments(bound->form, &call, objects, a)) {
        PyThreadState *thread = keeps_gil(bound, a) ? NULL : PyEval_SaveThread();
        wk_tensor *made = bound->run(a);
        if (thread) PyEval_RestoreThread(thread);

        if (bound->traits & SELECTS)
            result = selection_to_python(made, a[MAX_PARAMETERS].tensor);
        else if (is_tensor(objects[0]) && made == tensor_of(objects[0]))
            result = Py_NewRef(objects[0]);
        else
            result = to_python(made);
    }
    free_arguments(bound->form, a);
    wk_scope_end(scope);
    if (!result || !call.out) return result;

    PyObject *stored = PyObject_CallFunctionObjArgs(classes.store, result, call.out, NULL);
    Py_DECREF(result);
    return stored;
}

// Python tells a C function nothing of which method it stands for, so each row has an entry of its own.
#define ROW(origin, name, traits, text, call)                                                                          \
    static binding origin##_##name;                                                                                    \
    static wk_tensor *run_##origin##_##name(argument *a) {                                                             \
        return call;                                                                                                   \
    }                                                                                                                  \
    static PyObject *enter_##origin##_##name(PyObject *self, PyObject *const *values, Py_ssize_t count,                \
                                             PyObject *keywords) {                                                     \
        return invoke(&origin##_##name, self, values, count, keywords);                                                \
    }                                                                                                                  \
    static binding origin##_##name = {#name, traits, text, run_##origin##_##name, enter_##origin##_##name, NULL, {{0}}};
BINDINGS
#undef ROW

#define ROW(origin, name, ...) &origin##_##name,
static binding *const bindings[] = {BINDINGS};
#undef ROW

// The docstring is the signature, for help().
static int define(binding *bound, bool is_method, PyObject *module) {
    PyMethodDef *definition = &bound->definitions[is_method];
    *definition = (PyMethodDef){bound->name, (PyCFunction)(void (*)(void))bound->enter, METH_FASTCALL | METH_KEYWORDS,
                                bound->text};

    PyObject *name = PyModule_GetNameObject(module);
    PyObject *callable =
        is_method ? PyDescr_NewMethod(classes.tensor_base, definition) : PyCFunction_NewEx(definition, module, name);
    PyObject *owner = is_method ? (PyObject *)classes.tensor_base : module;
    const int status = callable ? PyObject_SetAttrString(owner, bound->name, callable) : -1;
    Py_XDECREF(callable);
    Py_XDECREF(name);
    return status;
}

static int add_binding(binding *bound, PyObject *module, PyObject *signatures, PyObject *public_names) {
    if (PyDict_GetItemString(signatures, bound->name)) return 0;

    bound->form = parse_signature(bound->name + (bound->name[0] == '_'), bound->text);
    if (!bound->form) return -1;

    const bool is_public = bound->traits & FUNCTION && bound->name[0] != '_';
    const bool is_in_place = bound->name[strlen(bound->name) - 1] == '_';
    bound->form->takes_out = is_public && !is_in_place && !(bound->traits & VIEW);
    if (bound->traits & FUNCTION && define(bound, false, module) < 0) return -1;
    if (bound->traits & METHOD && define(bound, true, module) < 0) return -1;

    PyObject *name = PyUnicode_FromString(bound->name);
    PyObject *entry = Py_BuildValue("ssO", bound->text, bound->traits & SELECTS ? "Selection" : "Tensor",
                                    bound->form->takes_out ? Py_True : Py_False);
    int status = name && entry ? PyDict_SetItem(signatures, name, entry) : -1;
    if (status == 0 && is_public) status = PyList_Append(public_names, name);
    Py_XDECREF(entry);
    Py_XDECREF(name);
    return status;
}

int add_bindings(PyObject *module) {
    extension = module;
    PyObject *signatures = PyDict_New();
    PyObject *public_names = PyList_New(0);

    int status = PyModule_AddObjectRef(module, "_signatures", signatures);
    if (status == 0) status = PyModule_AddObjectRef(module, "__all__", public_names);
    for (size_t i = 0; status == 0 && i < sizeof bindings / sizeof(binding *); i++)
        status = add_binding(bindings[i], module, signatures, public_names);
    Py_XDECREF(signatures);
    Py_XDECREF(public_names);
    return status;
}
