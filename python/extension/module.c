// The module wick._C: finding the package's Python classes, and gathering the functions.
#include "extension.h"

python_classes classes;
wk_device *cpu;

// The package calls this once, with its subclass of TensorBase and the functions `convert` and `store`.
static PyObject *register_tensor(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyTypeObject *tensor;
    PyObject *convert;
    PyObject *store;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyType_Type, &tensor, &convert, &store)) return NULL;
    if (!PyType_IsSubtype(tensor, classes.tensor_base)) return PyErr_Format(PyExc_TypeError, "not a TensorBase");

    classes.tensor = (PyTypeObject *)Py_NewRef((PyObject *)tensor);
    classes.convert = Py_NewRef(convert);
    classes.store = Py_NewRef(store);
    return Py_NewRef(Py_None);
}

static bool find(PyObject *types, const char *name, PyObject **found) {
    *found = PyObject_GetAttrString(types, name);
    return *found != NULL;
}

static bool find_classes(void) {
    PyObject *types = PyImport_ImportModule("wick._types");
    PyObject *dtypes = NULL;
    bool found = types && find(types, "Size", &classes.size) && find(types, "Selection", &classes.selection) &&
                 find(types, "device", &classes.device) && find(types, "device_named", &classes.device_named) &&
                 find(types, "OutOfRangeError", &classes.out_of_range) &&
                 find(types, "OutOfMemoryError", &classes.out_of_memory) && find(types, "DTYPES", &dtypes);

    for (int dtype = WK_BOOL; found && dtype < DTYPE_COUNT; dtype++) {
        classes.dtypes[dtype] = PyMapping_GetItemString(dtypes, wk_dtype_name(dtype));
        found = classes.dtypes[dtype] != NULL;
    }
    Py_XDECREF(dtypes);
    Py_XDECREF(types);
    return found;
}

static bool fill_module(PyObject *module) {
    classes.tensor = classes.tensor_base = create_tensor_base();
    return classes.tensor_base && PyModule_AddType(module, classes.tensor_base) == 0 && add_bindings(module) == 0 &&
           add_gradient_properties() == 0 && PyModule_AddFunctions(module, autograd_functions) == 0 &&
           PyModule_AddFunctions(module, custom_functions) == 0 &&
           PyModule_AddFunctions(module, device_functions) == 0 &&
           PyModule_AddFunctions(module, distributed_functions) == 0 &&
           PyModule_AddFunctions(module, dlpack_functions) == 0 && PyModule_AddFunctions(module, file_functions) == 0 &&
           PyModule_AddFunctions(module, kv_cache_functions) == 0 &&
           PyModule_AddFunctions(module, tracing_functions) == 0 &&
           PyModule_AddFunctions(module, routine_functions) == 0 &&
           PyModule_AddFunctions(module, training_functions) == 0 &&
           PyModule_AddStringConstant(module, "_version", wk_version()) == 0;
}

__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__C(void);

PyMODINIT_FUNC PyInit__C(void) {
    static PyMethodDef functions[] = {
        {"_register", register_tensor, METH_VARARGS, NULL},
        {"_describe_ops", describe_ops, METH_NOARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "wick._C", .m_size = -1, .m_methods = functions};

    cpu = wk_device_open("cpu");
    if (!cpu) return PyErr_Format(PyExc_ImportError, "%s", wk_last_error());

    PyObject *module = find_classes() ? PyModule_Create(&definition) : NULL;
    if (module && !fill_module(module)) Py_CLEAR(module);
    return module;
}
