// Before 0.17, json-c's parser does not check all its allocations: when one fails it may crash, leak, or drop a member
// and report success. So there a whole parse counts as one allocation, and fails as the parser does when it notices.
// WICK_TEST_INSIDE_JSON=1 fails the allocations inside it all the same.
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include <json-c/json.h>

#include "faults/trigger.h"

enum { FIRST_CAREFUL_VERSION = 17 << 8 };

static __typeof__(json_tokener_parse_ex) *real_parse;
static bool is_spared;

__attribute__((constructor)) static void prepare(void) {
    real_parse = (__typeof__(real_parse))dlsym(RTLD_NEXT, "json_tokener_parse_ex");
    is_spared = json_c_version_num() < FIRST_CAREFUL_VERSION && !getenv("WICK_TEST_INSIDE_JSON");
}

json_object *json_tokener_parse_ex(json_tokener *tok, const char *str, int len) {
    if (!is_spared) return real_parse(tok, str, len);
    if (fault_is_due(HOST_MEMORY)) {
        errno = ENOMEM;
        return NULL;
    }

    trigger *held = arm(NULL);
    json_object *value = real_parse(tok, str, len);
    arm(held);
    return value;
}
