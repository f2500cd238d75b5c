// Objects, their classes and their reference counts.
#ifndef WICK_SIM_OBJECT_H
#define WICK_SIM_OBJECT_H

#include <inttypes.h>

#include "apple.h"
#include "state.h"

// The second parameter of every method.
#define SIM_SELECTOR __attribute__((unused)) const char *selector

typedef void (*sim_code)(void);

typedef struct sim_method {
    const char *selector;
    sim_code code;
    int first_macos;
} sim_method;

#define SIM_METHOD_SINCE(major, minor, selector, function)                                                             \
    { selector, (sim_code)(function), SIM_MACOS(major, minor) }
#define SIM_METHOD(selector, function) SIM_METHOD_SINCE(10, 11, selector, function)

typedef struct sim_class {
    const char *name;
    const sim_method *methods; // up to one without a selector
    void (*destroy)(void *object);
} sim_class;

// The program may use an object only while it has `references`, even if Metal's `holds` keep it alive for longer.
typedef struct sim_object {
    const sim_class *type;
    int64_t serial;
    int64_t references;
    int64_t lent; // the references that belong to pools and arrays
    int64_t holds;
    int64_t unretained_uses; // by unfinished command buffers that do not retain
} sim_object;

// A zeroed struct that begins with a sim_object, with one reference for the caller.
void *sim_new(const sim_class *type, size_t size);

// Whether `object`, which may be any address, is one that the program may use. Objects if not, and calls it `role`.
bool sim_is_usable(const void *object, const char *role);

// The same, for an argument that must be of one class.
bool sim_is_a(const void *object, const sim_class *type, const char *role);

void *sim_retain(void *object);
void sim_release(void *object);

// Hands the caller's reference to a pool or an array, which later gives it up with sim_end_loan.
void *sim_lend(void *object);
void sim_end_loan(void *object);

void *sim_hold(void *object);
void sim_drop(void *object);

// Hands the caller's reference to this thread's innermost pool.
void *sim_autorelease(void *object);

// A BOOL result. It is one byte, and the rest of the register is made to show that.
static inline uint64_t sim_bool(bool value) {
    return UINT64_C(0xa5a5a5a5a5a5a500) | value;
}

#endif
