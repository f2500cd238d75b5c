// Signatures, which are written as in a Python stub, and reading a call's arguments by them.
//
// A signature is "input: Tensor, dim: Dim = -1, *, dtype: DType | None = None". "*size: Shape" also takes its sizes as
// separate arguments. The types are those of `kind`; python/wick/_types.py gives their meaning to type checkers.
#ifndef WICK_PYTHON_SIGNATURE_H
#define WICK_PYTHON_SIGNATURE_H

#include "extension.h"

enum { MAX_PARAMETERS = 14 };

typedef enum kind {
    TENSOR,
    OPERAND, // a tensor or a number
    TENSORS,
    INDICES, // tensors and None
    INTEGER,
    DIM,
    REAL,
    FLAG,
    TEXT,
    SHAPE, // one integer or several
    DTYPE,
    DEVICE,
    KIND_COUNT
} kind;

typedef struct tensor_list {
    int count;
    wk_tensor **items;
} tensor_list;

// None reads as zeros, or as the CPU for a device.
typedef struct argument {
    bool is_none;
    union {
        wk_tensor *tensor;
        tensor_list list;
        int64_t integer;
        int dim;
        double real;
        bool flag;
        const char *text;
        wk_shape shape;
        wk_dtype dtype;
        wk_device *device;
    };
} argument;

typedef struct parameter {
    char name[24];
    PyObject *keyword;
    kind kind;
    bool takes_none;
    bool has_default;
    argument fallback;
} parameter;

typedef struct signature {
    const char *function;
    const char *text;
    int count;
    int positional; // how many may be given without a keyword
    bool spreads;   // the last of those is starred
    bool takes_out; // as a function, and beside its parameters
    parameter parameters[];
} signature;

// NULL, with an exception, for text that is no signature. Both strings must outlive the result.
signature *parse_signature(const char *function, const char *text);

// A call as Python makes it. `self` is NULL for a function.
typedef struct python_call {
    PyObject *self;
    PyObject *const *values;
    Py_ssize_t count;
    PyObject *keywords;
    PyObject *out; // set by read_arguments, if it is given and not None; its dtype stands for one that is left out
} python_call;

// Fills one argument and one object (NULL if left out) for each parameter. Temporaries belong to the open scope.
bool read_arguments(const signature *form, python_call *call, PyObject **objects, argument *arguments);

// Frees what read_arguments took, whether or not it succeeded.
void free_arguments(const signature *form, argument *arguments);

#endif
