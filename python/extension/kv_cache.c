// What wick.KVCache calls. A capsule owns the cache, and the class keeps two threads from using it at once.
#include "attention.h"

static const char CAPSULE_NAME[] = "wick.KVCache";

// A tensor, or else a number that is negative after a failure.
typedef struct answer {
    wk_tensor *tensor;
    int64_t number;
} answer;

static answer done(wk_status status) {
    return (answer){.number = status == WK_OK ? 0 : -1};
}

static int64_t sequence_of(const argument *a) {
    return a[0].is_none ? WK_ALL_SEQUENCES : a[0].integer;
}

static answer reserve(wk_kv_cache *cache, const argument *a) {
    return done(wk_kv_cache_reserve(cache, a[0].integer));
}

static answer append(wk_kv_cache *cache, const argument *a) {
    return done(wk_kv_cache_append(cache, sequence_of(a), a[1].tensor, a[2].tensor));
}

static answer rewind_to(wk_kv_cache *cache, const argument *a) {
    return done(wk_kv_cache_rewind(cache, sequence_of(a), a[1].integer));
}

static answer attend(wk_kv_cache *cache, const argument *a) {
    wk_attention_options options;
    if (read_attention_options(a + 2, &options) != WK_OK) return done(WK_INVALID);
    return (answer){.tensor = wk_kv_cache_attend(cache, sequence_of(a), a[1].tensor, &options)};
}

static answer length(wk_kv_cache *cache, const argument *a) {
    return (answer){.number = wk_kv_cache_length(cache, sequence_of(a))};
}

static answer capacity(wk_kv_cache *cache, const argument *Py_UNUSED(a)) {
    return (answer){.number = wk_kv_cache_capacity(cache)};
}

static answer keys(wk_kv_cache *cache, const argument *a) {
    return (answer){.tensor = wk_kv_cache_keys(cache, sequence_of(a))};
}

static answer values(wk_kv_cache *cache, const argument *a) {
    return (answer){.tensor = wk_kv_cache_values(cache, sequence_of(a))};
}

typedef struct method {
    const char *name;
    const char *text;
    answer (*run)(wk_kv_cache *cache, const argument *a);
    signature *form; // parsed at the first call
} method;

#define SEQUENCE "sequence: int | None"

static method methods[] = {
    {"reserve", "length: int", reserve, NULL},
    {"append", SEQUENCE ", key: Tensor, value: Tensor", append, NULL},
    {"rewind", SEQUENCE ", length: int", rewind_to, NULL},
    {"attend", SEQUENCE ", query: Tensor, " ATTENTION_OPTIONS, attend, NULL},
    {"length", SEQUENCE, length, NULL},
    {"capacity", "", capacity, NULL},
    {"keys", SEQUENCE, keys, NULL},
    {"values", SEQUENCE, values, NULL},
};

static bool read_call(method *called, PyObject *const *given, Py_ssize_t count, argument *a) {
    PyObject *objects[MAX_PARAMETERS];
    if (!called->form) called->form = parse_signature(called->name, called->text);
    return called->form && read_arguments(called->form, &(python_call){.values = given, .count = count}, objects, a);
}

static method *find_method(PyObject *name) {
    for (size_t i = 0; PyUnicode_Check(name) && i < sizeof methods / sizeof *methods; i++)
        if (PyUnicode_CompareWithASCIIString(name, methods[i].name) == 0) return &methods[i];
    return NULL;
}

// Takes the capsule, a method's name and its arguments.
static PyObject *call_cache(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    method *called = count >= 2 ? find_method(given[1]) : NULL;
    if (!called) return PyErr_Format(PyExc_TypeError, "expected a cache and the name of a method");

    wk_kv_cache *cache = PyCapsule_GetPointer(given[0], CAPSULE_NAME);
    argument a[MAX_PARAMETERS];
    if (!cache || !read_call(called, given + 2, count - 2, a)) return NULL;

    const wk_scope scope = wk_scope_begin();
    PyThreadState *thread = PyEval_SaveThread();
    const answer got = called->run(cache, a);
    PyEval_RestoreThread(thread);

    PyObject *result = got.tensor       ? to_python(got.tensor)
                       : got.number < 0 ? raise_last_error()
                                        : PyLong_FromLongLong(got.number);
    wk_scope_end(scope);
    return result;
}

static void free_cache(PyObject *capsule) {
    wk_kv_cache_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *new_cache(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    static method constructor = {
        "KVCache", "device: Device | None, dtype: DType, kv_heads: int, head_dim: int, batch: int, limit: int", NULL,
        NULL};
    argument a[MAX_PARAMETERS];
    if (!read_call(&constructor, given, count, a)) return NULL;

    wk_kv_cache *cache = wk_kv_cache_new(a[0].is_none ? cpu : a[0].device, a[1].dtype, a[2].integer, a[3].integer,
                                         WK_OPTIONS(wk_kv_cache_options, .batch = a[4].integer, .limit = a[5].integer));
    if (!cache) return raise_last_error();

    PyObject *capsule = PyCapsule_New(cache, CAPSULE_NAME, free_cache);
    if (!capsule) wk_kv_cache_free(cache);
    return capsule;
}

PyMethodDef kv_cache_functions[] = {
    {"_new_kv_cache", (PyCFunction)(void (*)(void))new_cache, METH_FASTCALL, NULL},
    {"_call_kv_cache", (PyCFunction)(void (*)(void))call_cache, METH_FASTCALL, NULL},
    {0},
};
