// A checked kernel's side of having each of its accesses looked at (see ../checks.c).
extern "C" {
__attribute__((visibility("default"))) __sim::sim_check *wick_sim_check; // NULL while the module loads
}

namespace __sim {

__SIM_INLINE void allow(int index, const char *name, const void *start, ulong bytes, bool writable) {
    self()->group->ranges[index] = {name, ulong(start), bytes, writable};
}

// From here on, this thread may touch only the first so many ranges. Faults are reported under `subject`, and at the
// innermost line that is neither in this library nor in the file `prelude`.
__SIM_INLINE void start_checking(const char *subject, const char *prelude, int range_count) {
    sim_group *group = self()->group;
    group->subject = subject;
    group->prelude = prelude;
    group->range_count = range_count;
    self()->checked = true;
}

// Reports `reason` as a bad access is reported, at the caller's line.
inline void refuse(const char *reason) {
    wick_sim_check(ulong(reason), 0, SIM_REFUSED);
}

} // namespace __sim

// The compiler takes these for AddressSanitizer's, and calls one before each access.
#define __SIM_HOOK extern "C" __attribute__((used, no_sanitize("kernel-address", "undefined"))) inline
#define __SIM_CHECK(address, bytes, writes)                                                                            \
    if (wick_sim_check) wick_sim_check(ulong(address), bytes, writes)
#define __SIM_HOOKS(suffix, bytes, ...)                                                                                \
    __SIM_HOOK void __asan_load##suffix##_noabort(ulong address, ##__VA_ARGS__) {                                      \
        __SIM_CHECK(address, bytes, false);                                                                            \
    }                                                                                                                  \
    __SIM_HOOK void __asan_store##suffix##_noabort(ulong address, ##__VA_ARGS__) {                                     \
        __SIM_CHECK(address, bytes, true);                                                                             \
    }
__SIM_HOOKS(1, 1)
__SIM_HOOKS(2, 2)
__SIM_HOOKS(4, 4)
__SIM_HOOKS(8, 8)
__SIM_HOOKS(16, 16)
__SIM_HOOKS(N, bytes, ulong bytes)

__SIM_HOOK void *__asan_memmove(void *to, const void *from, ulong bytes) {
    __SIM_CHECK(from, bytes, false);
    __SIM_CHECK(to, bytes, true);
    return __builtin_memmove(to, from, bytes);
}

__SIM_HOOK void *__asan_memcpy(void *to, const void *from, ulong bytes) {
    return __asan_memmove(to, from, bytes);
}

__SIM_HOOK void *__asan_memset(void *to, int value, ulong bytes) {
    __SIM_CHECK(to, bytes, true);
    return __builtin_memset(to, value, bytes);
}

__SIM_HOOK void __ubsan_handle_out_of_bounds_abort(const __sim::site *where) {
    __sim::fail("an index is outside its array", *where);
}
