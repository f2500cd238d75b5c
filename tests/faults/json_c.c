// Where json-c mishandles a failed allocation of its own, its whole call counts as one, and fails as it does when it
// notices. WICK_TEST_INSIDE_JSON=1 fails the allocations inside those calls all the same.
//
// Its parser leaks, and before 0.17 may also crash, or drop a member and report success. Adding a member leaks the copy
// of the key if the table cannot grow.
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include <json-c/json.h>

#include "faults/trigger.h"

static __typeof__(json_tokener_parse_ex) *real_parse_ex;
static __typeof__(json_object_object_add) *real_add;
static bool is_spared;

__attribute__((constructor)) static void prepare(void) {
    real_parse_ex = (__typeof__(real_parse_ex))dlsym(RTLD_NEXT, "json_tokener_parse_ex");
    real_add = (__typeof__(real_add))dlsym(RTLD_NEXT, "json_object_object_add");
    is_spared = !getenv("WICK_TEST_INSIDE_JSON");
}

// Gives the trigger to put back after the call, and tells whether the call is to be made.
static bool enters(trigger **held) {
    const bool fails = is_spared && fault_is_due(HOST_MEMORY);
    *held = arm(NULL);
    if (!is_spared) arm(*held);
    if (fails) errno = ENOMEM;
    return !fails;
}

json_object *json_tokener_parse_ex(json_tokener *tok, const char *str, int len) {
    trigger *held;
    json_object *value = enters(&held) ? real_parse_ex(tok, str, len) : NULL;
    arm(held);
    return value;
}

int json_object_object_add(json_object *obj, const char *key, json_object *val) {
    trigger *held;
    const int result = enters(&held) ? real_add(obj, key, val) : -1;
    arm(held);
    return result;
}
