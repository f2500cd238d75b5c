// Autorelease pools: one stack for each thread, in which an entry without an object starts a pool.
#include <pthread.h>
#include <stdlib.h>

#include "object.h"

typedef struct entry {
    sim_object *object;
    void *token;
} entry;

static _Thread_local entry *entries;
static _Thread_local size_t entry_count;

// Has a value on the threads that have a pool, so that the end of such a thread is noticed.
static pthread_key_t open_pool_key;
static uintptr_t pools_made;

static void push(entry added) {
    entries = sim_grow(entries, entry_count, sizeof *entries);
    entries[entry_count++] = added;
}

static void pop_down_to(size_t count) {
    while (entry_count > count) {
        sim_object *object = entries[--entry_count].object;
        if (object) sim_end_loan(object);
    }
    if (count == 0) {
        free(entries);
        entries = NULL;
        pthread_setspecific(open_pool_key, NULL);
    }
}

static void end_thread(void *value) {
    (void)value;
    sim_enter("pthread_exit");
    sim_violation("the thread ends with an autorelease pool that was never popped");
    pop_down_to(0);
    sim_leave();
}

void *objc_autoreleasePoolPush(void) {
    sim_enter(__func__);
    if (pools_made == 0) pthread_key_create(&open_pool_key, end_thread);

    // Tokens are never reused, so a stale one matches no pool.
    void *token = (void *)++pools_made; // NOLINT(performance-no-int-to-ptr)
    push((entry){.token = token});
    pthread_setspecific(open_pool_key, token);
    sim_leave();
    return token;
}

void objc_autoreleasePoolPop(void *token) {
    sim_enter(__func__);
    size_t end = entry_count;
    while (end > 0 && (entries[end - 1].object || entries[end - 1].token != token)) end--;
    if (SIM_RULE(end > 0, "that pool is not open on this thread")) pop_down_to(end - 1);
    sim_leave();
}

void *sim_autorelease(void *object) {
    sim_object *header = object;
    if (!SIM_RULE(entry_count > 0, "an %s is autoreleased with no pool on this thread", header->type->name)) {
        sim_release(object);
        return NULL;
    }
    push((entry){.object = sim_lend(object)});
    return object;
}
