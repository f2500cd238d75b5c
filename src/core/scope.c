// Scopes: each thread keeps one stack of the tensors that its open scopes own, and a scope is a mark in that stack.
#include <pthread.h>

#include "core/array.h"
#include "core/tensor.h"

// Scopes nested deeper than this are known by their depth alone.
enum { NUMBERED_DEPTHS = 64 };

typedef struct scope_stack {
    wk_tensor **tensors;
    size_t count;
    size_t capacity;
    uint32_t depth;
    uint32_t last_serial;
    uint32_t serials[NUMBERED_DEPTHS]; // of the open scopes, which tells them from ended ones of the same depth
} scope_stack;

static _Thread_local scope_stack stack;

static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;

static void release_down_to(scope_stack *owner, size_t mark) {
    while (owner->count > mark) wk_release(owner->tensors[--owner->count]);
}

static void end_thread(void *thread_stack) {
    scope_stack *ending = thread_stack;
    release_down_to(ending, 0);
    free(ending->tensors);
    *ending = (scope_stack){0};
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, end_thread) == 0;
}

bool wk_scope_make_room(void) {
    if (stack.count < stack.capacity || stack.depth == 0) return true;

    if (stack.capacity == 0) {
        pthread_once(&exit_key_once, create_exit_key);
        if (has_exit_key) pthread_setspecific(exit_key, &stack);
    }
    return wk_make_room(&stack.tensors, &stack.capacity, stack.count, sizeof(wk_tensor *));
}

wk_tensor *wk_scope_adopt(wk_tensor *tensor) {
    if (stack.depth == 0) return tensor;

    if (stack.count == stack.capacity && !wk_scope_make_room()) {
        wk_release(tensor);
        return wk_no_memory_tensor();
    }

    stack.tensors[stack.count++] = tensor;
    return tensor;
}

void wk_scope_disown(wk_tensor *tensor) {
    if (stack.depth == 0) wk_release(tensor);
}

wk_scope wk_scope_begin(void) {
    stack.last_serial++;
    if (stack.depth < NUMBERED_DEPTHS) stack.serials[stack.depth] = stack.last_serial;
    return (wk_scope){.depth = ++stack.depth, .serial = stack.last_serial, .mark = stack.count};
}

void wk_scope_end(wk_scope scope) {
    if (scope.depth == 0 || scope.depth > stack.depth) return;
    if (scope.depth <= NUMBERED_DEPTHS && scope.serial != stack.serials[scope.depth - 1]) return;

    release_down_to(&stack, scope.mark);
    stack.depth = scope.depth - 1;
}

wk_tensor *wk_scope_keep(wk_scope scope, wk_tensor *tensor) {
    wk_retain(tensor);
    wk_scope_end(scope);
    if (tensor) return wk_scope_adopt(tensor);

    wk_fail(WK_INVALID, "wk_scope_keep: the tensor is NULL");
    return wk_error_tensor();
}
