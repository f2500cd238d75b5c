// The lives of objects: which addresses are objects, who owns them, and when they end.
#include "object.h"

#include <search.h>
#include <stdlib.h>

// Dead objects keep their addresses for a while, so that a late message finds them and not a newer object.
enum { GRAVES = 8192 };

static void *known_objects;
static sim_object *graves[GRAVES];
static size_t next_grave;

static int compare_addresses(const void *left, const void *right) {
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

void *sim_new(const sim_class *type, size_t size) {
    sim_object *object = sim_needed(calloc(1, size));
    *object = (sim_object){.type = type, .serial = ++sim_counters.objects_made, .references = 1};
    sim_needed(tsearch(object, &known_objects, compare_addresses));
    sim_counters.live_objects++;
    return object;
}

static bool is_alive(const sim_object *object) {
    return object->references > 0 || object->holds > 0;
}

static void end_if_unused(sim_object *object) {
    if (is_alive(object)) return;
    if (object->type->destroy) object->type->destroy(object);
    sim_counters.live_objects--;

    sim_object **grave = &graves[next_grave++ % GRAVES];
    if (*grave)
        tdelete(*grave, &known_objects, compare_addresses);
    else
        sim_counters.blocks_of_the_dead += 2; // the object, and its node in the tree
    free(*grave);
    *grave = object;
}

bool sim_is_usable(const void *object, const char *role) {
    const sim_object *header = object;
    return SIM_RULE(object, "%s is nil", role) &&
           SIM_RULE(tfind(object, &known_objects, compare_addresses), "%s is not an object", role) &&
           SIM_RULE(header->references > 0, "%s (%s) is used after its last release", role, header->type->name);
}

bool sim_is_a(const void *object, const sim_class *type, const char *role) {
    const sim_object *header = object;
    return sim_is_usable(object, role) &&
           SIM_RULE(header->type == type, "%s is of class %s, not %s", role, header->type->name, type->name);
}

void *sim_retain(void *object) {
    ((sim_object *)object)->references++;
    return object;
}

void sim_release(void *object) {
    sim_object *header = object;
    if (!SIM_RULE(header->references > header->lent, "the caller does not own this %s", header->type->name)) return;
    if (--header->references == 0 && header->unretained_uses > 0) {
        sim_violation("the %s is released while a command buffer with unretained references needs it",
                      header->type->name);
    }
    end_if_unused(header);
}

void *sim_lend(void *object) {
    ((sim_object *)object)->lent++;
    return object;
}

void sim_end_loan(void *object) {
    ((sim_object *)object)->lent--;
    sim_release(object);
}

void *sim_hold(void *object) {
    ((sim_object *)object)->holds++;
    return object;
}

void sim_drop(void *object) {
    ((sim_object *)object)->holds--;
    end_if_unused(object);
}

// The census of wk_sim_check_leaks, which twalk cannot pass to its visitor.
static struct {
    int64_t mark;
    int64_t count;
    const sim_object *newest;
} leaks;

static void count_leak(const void *node, VISIT visit, int depth) {
    (void)depth;
    const sim_object *object = *(sim_object *const *)node;
    if ((visit != leaf && visit != postorder) || !is_alive(object) || object->serial <= leaks.mark) return;
    leaks.count++;
    if (!leaks.newest || object->serial > leaks.newest->serial) leaks.newest = object;
}

void wk_sim_check_leaks(int64_t mark) {
    sim_enter(__func__);
    leaks.mark = mark;
    leaks.count = 0;
    leaks.newest = NULL;
    twalk(known_objects, count_leak);
    if (leaks.newest) {
        sim_violation("%" PRId64 " leaked, the newest of class %s", leaks.count, leaks.newest->type->name);
    }
    sim_leave();
}
