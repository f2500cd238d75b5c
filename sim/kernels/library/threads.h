// A kernel's side of running as a fiber: keeping track of where it is, waiting for others, and giving up.
#define __SIM_INLINE __attribute__((always_inline, nodebug)) inline
#define __SIM_UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace __sim {

#include "abi.h"

__SIM_INLINE sim_lane *self() {
    return sim_lane_of(__builtin_frame_address(0));
}

// The translator puts one of these in each function and around each loop from which a thread may wait.
struct frame : sim_frame {
    __SIM_UNCHECKED __SIM_INLINE frame() {
        parent = self()->frame;
        base = (parent->base + parent->position) * 0x9e3779b97f4a7c15;
        position = 0;
        self()->frame = this;
    }
    __SIM_UNCHECKED __SIM_INLINE ~frame() {
        self()->frame = parent;
    }
    __SIM_INLINE void at(uint statement) {
        position = position >> 32 << 32 | statement;
    }
};

// Lives as long as one pass through a loop's body.
struct round {
    frame &loop;
    __SIM_INLINE ~round() {
        loop.position = ((loop.position >> 32) + 1) << 32;
    }
};

// As a default argument, `here()` is the place of the call.
struct site {
    const char *file;
    uint line;
    uint column;
};
constexpr site here(const char *file = __builtin_FILE(), uint line = __builtin_LINE(),
                    uint column = __builtin_COLUMN()) {
    return {file, line, column};
}

__SIM_INLINE void wait(sim_wait reason, sim_operation operation, site where) {
    sim_lane *lane = self();
    const ulong call = (ulong(where.line) << 32 | where.column) * 0xd6e8feb86659fd93;
    lane->place = lane->frame->base + lane->frame->position + call;
    lane->operation = operation;
    lane->file = where.file;
    lane->line = where.line;
    lane->column = where.column;
    lane->wait = reason;
    sim_switch(&lane->context, lane->next);
}

template <typename T> __SIM_INLINE T &value(sim_lane *lane) {
    static_assert(sizeof(T) <= sizeof lane->value, "the operands do not fit");
    return *reinterpret_cast<T *>(lane->value);
}

// Hands in this lane's operands, and comes back once the operation has been done for the whole SIMD-group.
template <typename Result, typename Operands>
__SIM_INLINE Result meet(sim_operation operation, Operands operands, site where) {
    value<Operands>(self()) = operands;
    wait(SIM_AT_OPERATION, operation, where);
    return value<Result>(self());
}

template <void (*BODY)(const sim_group &, uint)> __SIM_UNCHECKED void start() {
    BODY(*self()->group, self()->index);

    sim_lane *lane = self();
    lane->place = 0;
    lane->wait = SIM_FINISHED;
    sim_switch(&lane->context, lane->next);
    __builtin_unreachable();
}

__attribute__((cold, noinline)) inline void fail(const char *fault, site where) {
    sim_lane *lane = self();
    lane->file = where.file;
    lane->line = where.line;
    lane->group->fault = fault;
    lane->group->faulty = lane;
    sim_switch(&lane->context, &lane->group->scheduler);
}

constexpr const char *misaligned = "a pointer is not aligned for its type";

template <typename Pointer> struct aligned {
    Pointer pointer;
    __SIM_INLINE aligned(Pointer address, site where = here()) : pointer(address) {
        if (ulong(address) % alignof(decltype(*address))) fail(misaligned, where);
    }
    __SIM_INLINE auto &operator*() const {
        return *pointer;
    }
};

} // namespace __sim

// The compiler's own checks call these, each with a record that starts with the place in the source.
extern "C" __attribute__((used)) inline void __ubsan_handle_divrem_overflow_abort(const __sim::site *where) {
    __sim::fail("an integer is divided by zero, which gives an unspecified value", *where);
}

#if __has_feature(address_sanitizer) || defined __SIM_CHECKED
// The runtime's own would warn that it does not know this stack, which the simulator cleans itself.
extern "C" __attribute__((used)) inline void __asan_handle_no_return() {
}

extern "C" __attribute__((used)) inline void __ubsan_handle_type_mismatch_v1_abort(const __sim::site *where) {
    __sim::fail(__sim::misaligned, *where);
}
#endif
