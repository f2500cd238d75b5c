// What the code written after each kernel uses to describe its arguments and to call it.
extern "C" {
__attribute__((visibility("default"))) const __sim::sim_entry *wick_sim_entries;
}

namespace __sim {

inline bool publish(sim_entry &entry) {
    entry.next = wick_sim_entries;
    wick_sim_entries = &entry;
    return true;
}

template <int INDEX, typename... Parameters>
__type_pack_element<INDEX, Parameters...> parameter(void (*)(Parameters...));

template <typename T> struct memory {
    static_assert(sizeof(T) == 0, "a buffer or threadgroup argument must be a pointer or a reference");
};
template <typename T> struct memory<T *> {
    static T *from(void *address) {
        return static_cast<T *>(address);
    }
    static constexpr sim_parameter describe(const char *name, int space, int slot) {
        if constexpr (__is_void(T))
            return {name, space, slot, 1, 1, !__is_const(T)};
        else
            return {name, space, slot, sizeof(T), alignof(T), !__is_const(T)};
    }
};
template <typename T> struct memory<T &> : memory<T *> {
    static T &from(void *address) {
        return *static_cast<T *>(address);
    }
};

// The slot of an argument that names none, after `earlier` others like it.
constexpr int free_slot(ulong taken, int earlier) {
    int slot = 0;
    while ((taken >> slot & 1) || earlier-- > 0) slot++;
    return slot;
}

template <typename... T> constexpr bool same_width = true;
template <typename T, typename... Rest>
constexpr bool same_width<T, Rest...> = (... && (int(shape<T>::count) == int(shape<Rest>::count)));

template <typename... T> constexpr bool same_type = true;
template <typename T, typename... Rest> constexpr bool same_type<T, Rest...> = (... && __is_same(T, Rest));

template <typename T, int AXES> T built_in(uint (*read)(const sim_group &, uint, int), const sim_group &g, uint index) {
    static_assert((__is_same(element<T>, uint) || __is_same(element<T>, ushort)) && shape<T>::count <= AXES,
                  "a built-in argument must be ushort or uint or, for a position or a size, a vector of 2 or 3");
    T result;
    for (int axis = 0; axis < shape<T>::count; axis++)
        reinterpret_cast<element<T> *>(&result)[axis] = read(g, index, axis);
    return result;
}

inline uint local_position(const sim_group &g, uint index, int axis) {
    return axis == 0 ? index % g.size[0] : axis == 1 ? index / g.size[0] % g.size[1] : index / g.size[0] / g.size[1];
}

inline uint simdgroups(const uint size[3]) {
    return (size[0] * size[1] * size[2] + SIM_WIDTH - 1) / SIM_WIDTH;
}

#define __SIM_BUILT_IN(name, expression)                                                                               \
    inline uint name(const sim_group &g, uint index, int axis) {                                                       \
        return expression;                                                                                             \
    }
__SIM_BUILT_IN(thread_position_in_grid, g.position[axis] * g.full_size[axis] + local_position(g, index, axis))
__SIM_BUILT_IN(thread_position_in_threadgroup, local_position(g, index, axis))
__SIM_BUILT_IN(threadgroup_position_in_grid, g.position[axis])
__SIM_BUILT_IN(threads_per_grid, g.threads[axis])
__SIM_BUILT_IN(threads_per_threadgroup, g.size[axis])
__SIM_BUILT_IN(dispatch_threads_per_threadgroup, g.full_size[axis])
__SIM_BUILT_IN(threadgroups_per_grid, g.groups[axis])
__SIM_BUILT_IN(thread_index_in_threadgroup, index)
__SIM_BUILT_IN(thread_index_in_simdgroup, index % SIM_WIDTH)
__SIM_BUILT_IN(simdgroup_index_in_threadgroup, index / SIM_WIDTH)
__SIM_BUILT_IN(threads_per_simdgroup, SIM_WIDTH)
__SIM_BUILT_IN(thread_execution_width, SIM_WIDTH)
__SIM_BUILT_IN(simdgroups_per_threadgroup, simdgroups(g.size))
__SIM_BUILT_IN(dispatch_simdgroups_per_threadgroup, simdgroups(g.full_size))

// A threadgroup variable's type is known only inside its kernel, so it records its size as the module loads.
template <typename T, sim_variable *LIST, int INDEX> struct variable {
    static const bool recorded;
    __SIM_INLINE static T &in(int first_region) {
        (void)recorded;
        return *static_cast<T *>(self()->group->regions[first_region + INDEX]);
    }
};
template <typename T, sim_variable *LIST, int INDEX>
const bool variable<T, LIST, INDEX>::recorded = (LIST[INDEX] = {sizeof(T), alignof(T)}, true);

} // namespace __sim
