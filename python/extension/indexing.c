// x[key] and x[key] = value. As in PyTorch, integers, slices and None make a view first, and tensors then index that.
#include "adapters.h"

// Each item takes an axis of the tensor or adds one, but for the ellipsis.
enum { MAX_ITEMS = 2 * WK_MAX_RANK + 1 };

typedef struct key {
    int count;
    PyObject *items[MAX_ITEMS]; // owned, with lists and arrays turned into tensors
    int axes;                   // how many of the tensor's they take
} key;

typedef struct selection {
    wk_tensor *view;
    int count;
    wk_tensor *indices[MAX_ITEMS]; // NULL for a whole axis
} selection;

static bool is_basic(PyObject *item) {
    return PySlice_Check(item) || item == Py_None || item == Py_Ellipsis || PyLong_Check(item);
}

static int axes_taken(PyObject *item) {
    if (item == Py_None || item == Py_Ellipsis || PyBool_Check(item)) return 0;
    return !is_basic(item) && is_mask(tensor_of(item)) ? wk_rank(tensor_of(item)) : 1;
}

static bool add_item(key *parsed, PyObject *item) {
    if (parsed->count == MAX_ITEMS) return PyErr_Format(PyExc_IndexError, "too many indices") != NULL;

    item = is_basic(item) || is_tensor(item) ? Py_NewRef(item)
                                             : PyObject_CallFunctionObjArgs(classes.convert, item, Py_None, NULL);
    if (!item) return false;

    parsed->items[parsed->count++] = item;
    parsed->axes += axes_taken(item);
    return true;
}

static bool parse_key(PyObject *object, key *parsed) {
    if (!PyTuple_Check(object)) return add_item(parsed, object);

    for (Py_ssize_t i = 0; i < PyTuple_Size(object); i++)
        if (!add_item(parsed, PyTuple_GetItem(object, i))) return false;
    return true;
}

static bool apply_slice(selection *chosen, int axis, PyObject *slice) {
    Py_ssize_t start;
    Py_ssize_t stop;
    Py_ssize_t step;
    if (PySlice_Unpack(slice, &start, &stop, &step) < 0) return false;
    if (step < 0) return PyErr_Format(PyExc_ValueError, "a slice's step must be positive; use flip") != NULL;

    chosen->view = wk_slice(chosen->view, axis, start, stop, step);
    return true;
}

static bool apply_integer(selection *chosen, int axis, PyObject *integer) {
    const Py_ssize_t index = PyNumber_AsSsize_t(integer, PyExc_IndexError);
    if (index == -1 && PyErr_Occurred()) return false;

    chosen->view = wk_select(chosen->view, axis, index);
    return true;
}

// Applies an item other than the ellipsis at `*axis` of the view, and moves on past what it leaves there.
static bool apply_item(selection *chosen, int *axis, PyObject *item) {
    if (PyLong_Check(item) && !PyBool_Check(item)) return apply_integer(chosen, *axis, item);
    if (PySlice_Check(item)) {
        chosen->indices[chosen->count++] = NULL;
        return apply_slice(chosen, (*axis)++, item);
    }
    if (item == Py_None) {
        chosen->indices[chosen->count++] = NULL;
        chosen->view = wk_unsqueeze(chosen->view, (*axis)++);
        return true;
    }

    wk_tensor *index = PyBool_Check(item) ? wk_boolean(item == Py_True) : tensor_of(item);
    if (is_floating(wk_dtype_of(index)))
        return PyErr_Format(PyExc_IndexError, "a tensor used as an index must hold integers or bools") != NULL;
    if (wk_rank(index) == 0 && !is_mask(index)) return apply_integer(chosen, *axis, item);

    // A lone truth value masks a new axis of 1.
    if (wk_rank(index) == 0) {
        chosen->view = wk_unsqueeze(chosen->view, *axis);
        index = wk_unsqueeze(index, 0);
    }
    chosen->indices[chosen->count++] = index;
    *axis += is_mask(index) ? wk_rank(index) : 1;
    return true;
}

static bool apply_key(const key *parsed, selection *chosen) {
    int untouched = wk_rank(chosen->view) - parsed->axes;
    if (untouched < 0)
        return PyErr_Format(PyExc_IndexError, "too many indices for a tensor of %d dimensions",
                            wk_rank(chosen->view)) != NULL;

    int axis = 0;
    for (int i = 0; i < parsed->count && wk_check(chosen->view) == WK_OK; i++) {
        if (parsed->items[i] == Py_Ellipsis) {
            if (untouched < 0) return PyErr_Format(PyExc_IndexError, "an index has one ellipsis at most") != NULL;
            for (; untouched-- > 0; axis++) chosen->indices[chosen->count++] = NULL;
        } else if (!apply_item(chosen, &axis, parsed->items[i])) {
            return false;
        }
    }

    while (chosen->count > 0 && !chosen->indices[chosen->count - 1]) chosen->count--;
    return true;
}

static wk_tensor *assign(const selection *chosen, wk_tensor *value) {
    while (wk_size(value, 0) == 1) value = wk_squeeze(value, 0);
    if (chosen->count == 0) return wk_copy_(chosen->view, value);
    return put(chosen->view, chosen->count, chosen->indices, value, false);
}

// Reads if `value` is NULL.
static PyObject *subscript(PyObject *self, PyObject *object, PyObject *value) {
    key parsed = {0};
    selection chosen = {.view = tensor_of(self)};
    wk_tensor *source = NULL;
    PyObject *converted = NULL;
    PyObject *result = NULL;

    const wk_scope scope = wk_scope_begin();
    if (value && !read_operand(value, &source) && !PyErr_Occurred()) {
        converted = PyObject_CallFunctionObjArgs(classes.convert, value, self, NULL);
        if (converted) source = tensor_of(converted);
    }

    if ((source || !value) && parse_key(object, &parsed) && apply_key(&parsed, &chosen)) {
        wk_tensor *made = chosen.view;
        if (source || chosen.count > 0) {
            PyThreadState *thread = PyEval_SaveThread();
            made = source ? assign(&chosen, source) : take(chosen.view, chosen.count, chosen.indices);
            PyEval_RestoreThread(thread);
        }

        // Whatever is wrong with index tensors is an IndexError in PyTorch.
        if (chosen.count > 0 && wk_check(made) == WK_INVALID)
            PyErr_Format(classes.out_of_range, "%s", wk_last_error());
        else
            result = source ? none_or_raise(wk_check(made)) : to_python(made);
    }

    wk_scope_end(scope);
    while (parsed.count > 0) Py_DECREF(parsed.items[--parsed.count]);
    Py_XDECREF(converted);
    return result;
}

PyObject *get_item(PyObject *self, PyObject *object) {
    return subscript(self, object, NULL);
}

int set_item(PyObject *self, PyObject *object, PyObject *value) {
    PyObject *result =
        value ? subscript(self, object, value) : PyErr_Format(PyExc_TypeError, "a tensor's elements cannot be deleted");
    Py_XDECREF(result);
    return result ? 0 : -1;
}
