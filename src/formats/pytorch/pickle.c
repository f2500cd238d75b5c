// The pickle machine: a stack, marks in it, and a memo. Each step makes at most one value and none recurses, so the
// limit on steps bounds both time and memory.
#include "formats/pytorch/pickle.h"

#include <stdio.h>

#include "core/array.h"
#include "formats/pytorch/bytes.h"

// By their names in Python's pickle module.
// clang-format off
enum {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', BINFLOAT = 'G', INT = 'I', BININT = 'J', BININT1 = 'K',
    BININT2 = 'M', NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T', SHORT_BINSTRING = 'U', BINUNICODE = 'X',
    BINBYTES = 'B', SHORT_BINBYTES = 'C', EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b', GLOBAL = 'c', APPENDS = 'e',
    BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't', SETITEMS = 'u',
    EMPTY_DICT = '}', EMPTY_TUPLE = ')', PROTO = 0x80, NEWOBJ = 0x81, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87,
    NEWTRUE = 0x88, NEWFALSE = 0x89, LONG1 = 0x8A, LONG4 = 0x8B, SHORT_BINUNICODE = 0x8C, BINUNICODE8 = 0x8D,
    BINBYTES8 = 0x8E, EMPTY_SET = 0x8F, ADDITEMS = 0x90, FROZENSET = 0x91, STACK_GLOBAL = 0x93, MEMOIZE = 0x94,
    FRAME = 0x95, BYTEARRAY8 = 0x96,
};

// The size of the number that follows an instruction.
static const uint8_t operand_bytes[256] = {
    [PROTO] = 1, [BININT1] = 1, [SHORT_BINSTRING] = 1, [SHORT_BINBYTES] = 1, [SHORT_BINUNICODE] = 1, [BINGET] = 1,
    [BINPUT] = 1, [LONG1] = 1, [BININT2] = 2, [BININT] = 4, [BINSTRING] = 4, [BINUNICODE] = 4, [BINBYTES] = 4,
    [LONG_BINGET] = 4, [LONG_BINPUT] = 4, [LONG4] = 4, [BINFLOAT] = 8, [BINUNICODE8] = 8, [BINBYTES8] = 8,
    [BYTEARRAY8] = 8, [FRAME] = 8,
};
// clang-format on

enum { NEWEST_PROTOCOL = 5, LONGEST_NAME_PART = 200 };

typedef struct slots {
    wk_pickled **items;
    size_t count;
    size_t capacity;
} slots;

// Each function that fails sets the error, and returns false or NULL.
typedef struct machine {
    wk_pickles *from;
    slots stack; // a mark is NULL
    slots memo;
} machine;

static bool damaged(const machine *run, const char *problem) {
    wk_fail(WK_CORRUPT, "%s is damaged: its pickle %s, before byte %zu", run->from->path, problem, run->from->offset);
    return false;
}

static const char *take(machine *run, uint64_t bytes) {
    wk_pickles *from = run->from;
    if (bytes <= from->bytes - from->offset) {
        from->offset += bytes;
        return from->data + from->offset - bytes;
    }

    if (from->is_partial)
        wk_fail(WK_UNSUPPORTED, "%s has a pickle past the limit of %d bytes", from->path, WK_PICKLE_MAX_BYTES);
    else
        wk_fail(WK_CORRUPT, "%s is cut off or damaged: its pickle has no end", from->path);
    return NULL;
}

static bool take_line(machine *run, wk_pickled *line) {
    const wk_pickles *from = run->from;
    const char *end = memchr(from->data + from->offset, '\n', from->bytes - from->offset);
    const size_t length = end ? (size_t)(end - from->data) - from->offset : from->bytes;
    *line = (wk_pickled){.kind = WK_PICKLED_TEXT, .count = (uint32_t)length, .bytes = take(run, length + 1)};
    return line->bytes;
}

static bool add_slot(slots *list, wk_pickled *value) {
    if (!wk_make_room((void *)&list->items, &list->capacity, list->count, sizeof(wk_pickled *))) {
        wk_fail_host_memory();
        return false;
    }
    list->items[list->count++] = value;
    return true;
}

static wk_pickled *new_value(machine *run, wk_pickled contents) {
    wk_pickled *value = malloc(sizeof *value);
    if (!value) {
        wk_fail_host_memory();
        return NULL;
    }
    *value = contents;
    value->older = run->from->newest;
    run->from->newest = value;
    return value;
}

static bool push(machine *run, wk_pickled contents) {
    wk_pickled *value = new_value(run, contents);
    return value && add_slot(&run->stack, value);
}

// The value with `above` others over it, if there is no mark in between.
static wk_pickled *peek(machine *run, size_t above) {
    for (size_t i = 0; i < run->stack.count && run->stack.items[run->stack.count - 1 - i]; i++)
        if (i == above) return run->stack.items[run->stack.count - 1 - i];
    damaged(run, "lacks a value");
    return NULL;
}

// Takes the latest mark out of the stack, and counts the values that were over it.
static bool remove_mark(machine *run, size_t *count) {
    slots *stack = &run->stack;
    size_t first = stack->count;
    while (first > 0 && stack->items[first - 1]) first--;
    if (first == 0) return damaged(run, "lacks a mark");

    *count = stack->count-- - first;
    memmove((void *)&stack->items[first - 1], (const void *)&stack->items[first], *count * sizeof(wk_pickled *));
    return true;
}

// Moves the top values, which the caller has checked are there, to the end of a container.
static bool move_items(machine *run, wk_pickled *container, size_t count) {
    if (count > container->capacity - container->count) {
        const size_t capacity = 2 * (size_t)container->count + count;
        wk_pickled **items = (wk_pickled **)realloc((void *)container->items, capacity * sizeof(wk_pickled *));
        if (!items) {
            wk_fail_host_memory();
            return false;
        }
        container->items = items;
        container->capacity = (uint32_t)capacity;
    }

    run->stack.count -= count;
    for (size_t i = 0; i < count; i++) container->items[container->count++] = run->stack.items[run->stack.count + i];
    return true;
}

static bool gather(machine *run, wk_pickled_kind kind, size_t count) {
    if (count && !peek(run, count - 1)) return false;
    wk_pickled *container = new_value(run, (wk_pickled){.kind = kind});
    return container && move_items(run, container, count) && add_slot(&run->stack, container);
}

static bool extend(machine *run, wk_pickled_kind kind, size_t count) {
    wk_pickled *container = peek(run, count);
    if (!container) return false;

    const bool fits = container->kind == kind || (kind == WK_PICKLED_DICT && container->kind == WK_PICKLED_CALL);
    if (!fits || (kind == WK_PICKLED_DICT && count % 2)) return damaged(run, "adds items where they cannot go");
    return move_items(run, container, count);
}

static bool drop(machine *run, size_t count) {
    run->stack.count -= count;
    return true;
}

static bool call(machine *run) {
    const wk_pickled *callee = peek(run, 1);
    if (!callee) return false;
    if (callee->kind == WK_PICKLED_NAME && run->stack.items[run->stack.count - 1]->kind == WK_PICKLED_TUPLE)
        return gather(run, WK_PICKLED_CALL, 2);
    return damaged(run, "calls what cannot be called");
}

static bool push_bytes(machine *run, wk_pickled_kind kind, uint64_t count) {
    const char *bytes = take(run, count);
    return bytes && push(run, (wk_pickled){.kind = kind, .count = (uint32_t)count, .bytes = bytes});
}

static bool push_integer(machine *run, wk_pickled_kind kind, int64_t value) {
    return push(run, (wk_pickled){.kind = kind, .integer = value});
}

static bool push_long(machine *run, uint64_t count) {
    if (count > sizeof(int64_t)) return push_bytes(run, WK_PICKLED_WIDE, count);

    const char *bytes = take(run, count);
    if (!bytes) return false;
    const uint64_t sign = count ? (uint64_t)1 << (8 * count - 1) : 0;
    return push_integer(run, WK_PICKLED_INTEGER, (int64_t)((wk_little_endian(bytes, count) ^ sign) - sign));
}

// Python 2 spelled out integers of over 32 bits.
static bool push_spelled(machine *run) {
    wk_pickled line;
    if (!take_line(run, &line)) return false;

    char digits[24];
    char *end;
    snprintf(digits, sizeof digits, "%.*s", (int)line.count, line.bytes);
    const int64_t value = strtoll(digits, &end, 10);
    return *end ? damaged(run, "has a wrong integer") : push_integer(run, WK_PICKLED_INTEGER, value);
}

static bool push_float(machine *run, uint64_t swapped) {
    wk_pickled value = {.kind = WK_PICKLED_FLOAT};
    memcpy(&value.real, &(uint64_t){__builtin_bswap64(swapped)}, sizeof value.real);
    return push(run, value);
}

static bool push_name(machine *run, const wk_pickled *module, const wk_pickled *member) {
    if (module->kind != WK_PICKLED_TEXT || member->kind != WK_PICKLED_TEXT || module->count > LONGEST_NAME_PART ||
        member->count > LONGEST_NAME_PART)
        return damaged(run, "has a wrong name");

    char name[2 * LONGEST_NAME_PART + 2];
    snprintf(name, sizeof name, "%.*s.%.*s", (int)module->count, module->bytes, (int)member->count, member->bytes);
    const int meaning = run->from->find_name(name);
    if (meaning >= 0) return push_integer(run, WK_PICKLED_NAME, meaning);

    wk_fail(WK_UNSUPPORTED,
            "%s needs %s, but Wick runs no code and reads only dense tensors and plain containers; save a state_dict() "
            "by itself",
            run->from->path, name);
    return false;
}

// Picklers number from 0 or 1, so the memo needs no more places than there were steps.
static bool remember(machine *run, uint64_t index) {
    wk_pickled *value = peek(run, 0);
    if (!value) return false;
    if (index > run->from->steps) return damaged(run, "numbers a value out of turn");

    while (run->memo.count <= index)
        if (!add_slot(&run->memo, NULL)) return false;
    run->memo.items[index] = value;
    return true;
}

static bool recall(machine *run, uint64_t index) {
    if (index >= run->memo.count || !run->memo.items[index]) return damaged(run, "refers to a value that it lacks");
    return add_slot(&run->stack, run->memo.items[index]);
}

static bool step(machine *run, uint8_t instruction, uint64_t operand) {
    size_t count;
    wk_pickled module;
    wk_pickled member;

    // clang-format off
    switch (instruction) {
    case PROTO: return operand <= NEWEST_PROTOCOL || damaged(run, "has an unknown protocol");
    case FRAME: return true;
    case MARK: return add_slot(&run->stack, NULL);
    case POP: return peek(run, 0) && drop(run, 1);
    case POP_MARK: return remove_mark(run, &count) && drop(run, count);
    case BINPUT: case LONG_BINPUT: return remember(run, operand);
    case MEMOIZE: return remember(run, run->memo.count);
    case BINGET: case LONG_BINGET: return recall(run, operand);

    case NONE: return push_integer(run, WK_PICKLED_NONE, 0);
    case NEWTRUE: case NEWFALSE: return push_integer(run, WK_PICKLED_BOOL, instruction == NEWTRUE);
    case BININT1: case BININT2: case BININT: return push_integer(run, WK_PICKLED_INTEGER, (int32_t)operand);
    case LONG1: case LONG4: return push_long(run, operand);
    case INT: return push_spelled(run);
    case BINFLOAT: return push_float(run, operand);
    case SHORT_BINSTRING: case BINSTRING: case SHORT_BINUNICODE: case BINUNICODE: case BINUNICODE8:
        return push_bytes(run, WK_PICKLED_TEXT, operand);
    case SHORT_BINBYTES: case BINBYTES: case BINBYTES8: case BYTEARRAY8:
        return push_bytes(run, WK_PICKLED_BYTES, operand);

    case EMPTY_TUPLE: return gather(run, WK_PICKLED_TUPLE, 0);
    case TUPLE1: case TUPLE2: case TUPLE3: return gather(run, WK_PICKLED_TUPLE, (size_t)instruction - TUPLE1 + 1);
    case TUPLE: return remove_mark(run, &count) && gather(run, WK_PICKLED_TUPLE, count);
    case EMPTY_LIST: return gather(run, WK_PICKLED_LIST, 0);
    case APPEND: return extend(run, WK_PICKLED_LIST, 1);
    case APPENDS: return remove_mark(run, &count) && extend(run, WK_PICKLED_LIST, count);
    case EMPTY_DICT: return gather(run, WK_PICKLED_DICT, 0);
    case SETITEM: return extend(run, WK_PICKLED_DICT, 2);
    case SETITEMS: return remove_mark(run, &count) && extend(run, WK_PICKLED_DICT, count);
    case EMPTY_SET: return gather(run, WK_PICKLED_SET, 0);
    case ADDITEMS: return remove_mark(run, &count) && extend(run, WK_PICKLED_SET, count);
    case FROZENSET: return remove_mark(run, &count) && gather(run, WK_PICKLED_SET, count);

    case GLOBAL: return take_line(run, &module) && take_line(run, &member) && push_name(run, &module, &member);
    case STACK_GLOBAL:
        return peek(run, 1) && drop(run, 2) &&
               push_name(run, run->stack.items[run->stack.count], run->stack.items[run->stack.count + 1]);
    case REDUCE: case NEWOBJ: return call(run);
    case BUILD: return peek(run, 1) && drop(run, 1);
    case BINPERSID: return gather(run, WK_PICKLED_REFERENCE, 1);
    default: return damaged(run, "has an instruction that torch.save does not write with protocols 2 to 5");
    }
    // clang-format on
}

static const wk_pickled *run_to_end(machine *run) {
    while (run->from->steps++ < WK_PICKLE_MAX_STEPS) {
        const uint8_t *instruction = (const uint8_t *)take(run, 1);
        const char *operand = instruction ? take(run, operand_bytes[*instruction]) : NULL;
        if (!operand) return NULL;
        if (*instruction == STOP) return peek(run, 0);
        if (!step(run, *instruction, wk_little_endian(operand, operand_bytes[*instruction]))) return NULL;
    }
    wk_fail(WK_UNSUPPORTED, "%s has a pickle past the limit of %d instructions", run->from->path, WK_PICKLE_MAX_STEPS);
    return NULL;
}

const wk_pickled *wk_pickles_next(wk_pickles *pickles) {
    machine run = {.from = pickles};
    const wk_pickled *value = run_to_end(&run);
    free((void *)run.stack.items);
    free((void *)run.memo.items);
    return value;
}

void wk_pickles_free(wk_pickles *pickles) {
    while (pickles->newest) {
        wk_pickled *value = pickles->newest;
        pickles->newest = value->older;
        if (value->kind >= WK_PICKLED_TUPLE) free((void *)value->items);
        free(value);
    }
}
