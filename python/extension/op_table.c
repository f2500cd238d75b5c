// The op table as Python data, from which docs/ops.md is written.
#include "core/op_table.h"
#include "extension.h"

#define ROW(id, name, dtypes, result, traits, ...) {#name, dtypes, result, traits},
#define FAMILY(title, ...)                                                                                             \
    {                                                                                                                  \
        title, (const wk_op_info[]) {                                                                                  \
            __VA_ARGS__ {                                                                                              \
                0                                                                                                      \
            }                                                                                                          \
        }                                                                                                              \
    }

PyObject *describe_ops(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    static const char *const results[] = {
        [WK_KEEPS] = "same",   [WK_TO_FLOAT] = "float", [WK_TO_WIDE] = "wide",
        [WK_TO_BOOL] = "bool", [WK_TO_INDEX] = "i64",   [WK_TO_CHOSEN] = "chosen",
    };
    const struct {
        const char *title;
        const wk_op_info *rows;
    } families[] = {
        FAMILY("Creation and shapes", WK_SHAPE_OPS(ROW) WK_SHAPE_COMPOSITES(ROW)),
        FAMILY("Elementwise", WK_ELEMENTWISE_OPS(ROW) WK_ELEMENTWISE_COMPOSITES(ROW)),
        FAMILY("Reductions and norms", WK_REDUCE_OPS(ROW) WK_REDUCE_COMPOSITES(ROW)),
        FAMILY("Losses and dropout", WK_LOSS_OPS(ROW) WK_LOSS_COMPOSITES(ROW) WK_GRADIENT_OPS(ROW)),
        FAMILY("Sorting and indexing", WK_INDEX_OPS(ROW) WK_INDEX_COMPOSITES(ROW)),
        FAMILY("Products, convolution and resizing", WK_SPATIAL_OPS(ROW) WK_SPATIAL_COMPOSITES(ROW)),
        FAMILY("Collectives", WK_COLLECTIVE_OPS(ROW)),
        FAMILY("Custom ops", WK_CUSTOM_OPS(ROW)),
        FAMILY("Attention", WK_ATTENTION_OPS(ROW)),
        FAMILY("Optimizers", WK_UPDATE_OPS(ROW)),
        FAMILY("Quantization", WK_QUANTIZED_OPS(ROW)),
    };

    int count = 0;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        for (const wk_op_info *op = families[i].rows; list && op->name; op++, count++) {
            if (op->traits & WK_INTERNAL) continue;

            PyObject *row = Py_BuildValue("ssIsO", families[i].title, op->name, op->dtypes, results[op->result],
                                          op->traits & WK_GRADIENT ? Py_True : Py_False);
            if (!row || PyList_Append(list, row) < 0) Py_CLEAR(list);
            Py_XDECREF(row);
        }
    }
    if (!list || count == WK_OP_COUNT) return list;

    Py_DECREF(list);
    return PyErr_Format(PyExc_SystemError, "a family of the op table is missing from " __FILE__);
}
