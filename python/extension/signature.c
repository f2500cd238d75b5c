// Parsing signatures, matching a call to one, and converting the arguments.
#include "signature.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    const char *description;
} kinds[KIND_COUNT] = {
    [TENSOR] = {"Tensor", "a tensor"},
    [OPERAND] = {"Operand", "a tensor or a number"},
    [TENSORS] = {"Tensors", "a tuple or list of tensors"},
    [INDICES] = {"Indices", "a tuple or list of tensors"},
    [INTEGER] = {"int", "an int"},
    [DIM] = {"Dim", "an int"},
    [REAL] = {"float", "a number"},
    [FLAG] = {"bool", "a bool"},
    [TEXT] = {"str", "a str"},
    [SHAPE] = {"Shape", "an int or a tuple of ints"},
    [DTYPE] = {"DType", "a dtype"},
    [DEVICE] = {"Device", "a device or its name"},
};

static void parse_default(parameter *parsed, const char *text) {
    argument *fallback = &parsed->fallback;
    parsed->has_default = true;
    fallback->is_none = strcmp(text, "None") == 0;

    if (parsed->kind == DEVICE)
        fallback->device = cpu;
    else if (fallback->is_none)
        return;
    else if (parsed->kind == INTEGER)
        fallback->integer = strtoll(text, NULL, 10);
    else if (parsed->kind == DIM)
        fallback->dim = (int)strtol(text, NULL, 10);
    else if (parsed->kind == REAL)
        fallback->real = PyOS_string_to_double(text, NULL, NULL);
    else if (parsed->kind == SHAPE)
        fallback->shape = strcmp(text, "()") == 0 ? WK_SHAPE() : WK_SHAPE(strtoll(text, NULL, 10));
    else
        fallback->flag = strcmp(text, "True") == 0;
}

static bool parse_parameter(const char *text, parameter *parsed) {
    char type[16];
    if (sscanf(text, "%23[a-z_0-9]: %15s", parsed->name, type) != 2) return false;

    while (parsed->kind < KIND_COUNT && strcmp(type, kinds[parsed->kind].name) != 0) parsed->kind++;
    parsed->keyword = PyUnicode_InternFromString(parsed->name);
    parsed->takes_none = strstr(text, " | None") != NULL;

    const char *fallback = strstr(text, " = ");
    if (fallback) parse_default(parsed, fallback + strlen(" = "));
    return parsed->keyword && parsed->kind < KIND_COUNT && !PyErr_Occurred();
}

signature *parse_signature(const char *function, const char *text) {
    size_t most = 1;
    for (const char *letter = text; *letter; letter++) most += *letter == ',';

    signature *form = calloc(1, sizeof *form + most * sizeof *form->parameters);
    if (!form) {
        PyErr_NoMemory();
        return NULL;
    }

    form->function = function;
    form->text = text;
    form->positional = -1;
    while (*text) {
        char item[64];
        const size_t length = strcspn(text, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, text);
        text += length + strspn(text + length, ", ");

        const bool starred = item[0] == '*';
        if (starred) form->spreads = item[1] != '\0';
        if (starred) form->positional = form->count + form->spreads;
        if (starred && !form->spreads) continue;

        if (form->count == MAX_PARAMETERS || !parse_parameter(item + starred, &form->parameters[form->count++])) {
            PyErr_Format(PyExc_SystemError, "the signature of %s is wrong at '%s'", function, item);
            free(form);
            return NULL;
        }
    }
    if (form->positional < 0) form->positional = form->count;
    return form;
}

static bool is_list(PyObject *object) {
    return PyTuple_Check(object) || PyList_Check(object);
}

static bool read_sizes(PyObject *const *values, Py_ssize_t count, wk_shape *shape) {
    if (count > WK_MAX_RANK) {
        PyErr_Format(PyExc_RuntimeError, "%zd dimensions were given, and a tensor has at most %d", count, WK_MAX_RANK);
        return false;
    }

    *shape = (wk_shape){.rank = (int)count};
    for (int axis = 0; axis < count; axis++)
        if (!read_integer(values[axis], &shape->sizes[axis]))
            return count > 1 && raise_wrong_type("each size or dimension", "an int", values[axis]);
    return true;
}

static bool read_shape(PyObject *object, wk_shape *shape) {
    if (PyLong_CheckExact(object) || !is_list(object)) return read_sizes(&object, 1, shape);

    PyObject *tuple = PyTuple_Check(object) ? Py_NewRef(object) : PyList_AsTuple(object);
    if (!tuple) return false;

    PyObject *values[WK_MAX_RANK];
    const Py_ssize_t count = PyTuple_Size(tuple);
    for (int axis = 0; axis < count && axis < WK_MAX_RANK; axis++) values[axis] = PyTuple_GetItem(tuple, axis);
    const bool read = read_sizes(values, count, shape);
    Py_DECREF(tuple);
    return read;
}

// Each tensor is retained, because another thread may empty the list while the op runs.
static bool read_list(PyObject *object, bool takes_none, tensor_list *list) {
    if (!is_list(object)) return false;

    const bool is_tuple = PyTuple_Check(object);
    const Py_ssize_t count = is_tuple ? PyTuple_Size(object) : PyList_Size(object);
    list->items = count < INT_MAX ? (wk_tensor **)calloc((size_t)count + 1, sizeof(wk_tensor *)) : NULL;
    if (!list->items) return PyErr_NoMemory() != NULL;

    for (; list->count < count; list->count++) {
        PyObject *item = is_tuple ? PyTuple_GetItem(object, list->count) : PyList_GetItem(object, list->count);
        if (is_tensor(item))
            list->items[list->count] = wk_retain(tensor_of(item));
        else if (item != Py_None || !takes_none)
            return raise_wrong_type("each item of the list", "a tensor", item);
    }
    return true;
}

static bool read_dim(PyObject *object, int *dim) {
    int64_t integer;
    if (!read_integer(object, &integer)) return false;

    *dim = (int)integer;
    if (*dim != integer) PyErr_Format(classes.out_of_range, "dimension %lld is out of range", (long long)integer);
    return *dim == integer;
}

static bool read_real(PyObject *object, double *real) {
    if (!PyNumber_Check(object)) return false;

    *real = PyFloat_AsDouble(object);
    return *real != -1 || !PyErr_Occurred();
}

static bool read_text(PyObject *object, const char **text) {
    return PyUnicode_Check(object) && PyArg_Parse(object, "s", text);
}

static bool read_argument(const parameter *wanted, PyObject *object, argument *read) {
    switch (wanted->kind) {
    case TENSOR:
        return is_tensor(object) && read_operand(object, &read->tensor);
    case OPERAND:
        return read_operand(object, &read->tensor);
    case TENSORS:
    case INDICES:
        return read_list(object, wanted->kind == INDICES, &read->list);
    case INTEGER:
        return read_integer(object, &read->integer);
    case DIM:
        return read_dim(object, &read->dim);
    case REAL:
        return read_real(object, &read->real);
    case TEXT:
        return read_text(object, &read->text);
    case SHAPE:
        return read_shape(object, &read->shape);
    case DTYPE:
        return read_dtype(object, &read->dtype);
    case DEVICE:
        return read_device(object, &read->device);
    default:
        read->flag = object == Py_True;
        return PyBool_Check(object);
    }
}

static int find_keyword(const signature *form, PyObject *keyword) {
    static const char *const numpy_names[][2] = {{"axis", "dim"}, {"keepdims", "keepdim"}};

    for (int i = 0; i < form->count; i++)
        if (keyword == form->parameters[i].keyword) return i;

    for (int i = 0; i < form->count; i++) {
        const char *name = form->parameters[i].name;
        if (PyUnicode_CompareWithASCIIString(keyword, name) == 0) return i;
        for (size_t j = 0; j < sizeof numpy_names / sizeof *numpy_names; j++)
            if (strcmp(name, numpy_names[j][1]) == 0 &&
                PyUnicode_CompareWithASCIIString(keyword, numpy_names[j][0]) == 0)
                return i;
    }
    return -1;
}

static bool match_keywords(const signature *form, python_call *call, PyObject **objects) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(call->keywords); i++) {
        PyObject *keyword = PyTuple_GetItem(call->keywords, i);
        const int place = find_keyword(form, keyword);
        PyObject *value = call->values[call->count + i];
        if (place >= 0 && !objects[place]) {
            objects[place] = value;
        } else if (place >= 0) {
            PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument '%U'", form->function, keyword);
            return false;
        } else if (form->takes_out && !call->self && PyUnicode_CompareWithASCIIString(keyword, "out") == 0) {
            call->out = value == Py_None ? NULL : value;
        } else {
            PyErr_Format(PyExc_TypeError, "Wick's %s() lacks the argument '%U'; it takes (%s)", form->function, keyword,
                         form->text);
            return false;
        }
    }
    return true;
}

static bool refuse(const signature *form, const parameter *wanted, PyObject *object) {
    char what[96];
    snprintf(what, sizeof what, "%s(): argument '%s'", form->function, wanted->name);
    if (object) return raise_wrong_type(what, kinds[wanted->kind].description, object);

    PyErr_Format(PyExc_TypeError, "%s is missing", what);
    return false;
}

bool read_arguments(const signature *form, python_call *call, PyObject **objects, argument *arguments) {
    const int first = call->self != NULL;
    const Py_ssize_t given = first + call->count;
    for (int i = 0; i < form->count; i++) {
        objects[i] = i < first ? call->self : i < given && i < form->positional ? call->values[i - first] : NULL;
        arguments[i] = form->parameters[i].fallback;
    }

    if (given > form->positional && !form->spreads) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, but %zd were given", form->function,
                     form->positional - first, call->count);
        return false;
    }
    if (call->keywords && !match_keywords(form, call, objects)) return false;

    for (int i = 0; i < form->count; i++) {
        const parameter *wanted = &form->parameters[i];
        if (wanted->kind == DTYPE && (!objects[i] || objects[i] == Py_None) && call->out && is_tensor(call->out)) {
            arguments[i] = (argument){.dtype = wk_dtype_of(tensor_of(call->out))};
            continue;
        }
        if (!objects[i] && wanted->has_default) continue;

        arguments[i].is_none = objects[i] == Py_None && wanted->takes_none;
        if (arguments[i].is_none) continue;

        const bool spread = i == form->positional - 1 && given > form->positional;
        if (spread ? !read_sizes(call->values + i - first, given - i, &arguments[i].shape)
                   : !objects[i] || !read_argument(wanted, objects[i], &arguments[i]))
            return refuse(form, wanted, objects[i]);
    }
    return true;
}

void free_arguments(const signature *form, argument *arguments) {
    for (int i = 0; i < form->count; i++) {
        if (form->parameters[i].kind != TENSORS && form->parameters[i].kind != INDICES) continue;

        for (int j = 0; j < arguments[i].list.count; j++) wk_release(arguments[i].list.items[j]);
        free((void *)arguments[i].list.items);
    }
}
