// Barriers, and the SIMD-group functions. Each is one wait, after which the scheduler runs an operation on every
// lane's operands at once.
namespace __sim {

#if __SIM_SIMD_SHUFFLES
inline void need_shuffles() {
}
#else
__attribute__((error("this GPU has no SIMD shuffles"))) void need_shuffles();
#endif

#if __SIM_SIMD_REDUCTIONS
inline void need_reductions() {
}
#else
__attribute__((error("this GPU has no SIMD reductions"))) void need_reductions();
#endif

// The types that SIMD functions take: nothing of 64 bits, and neither bool nor bfloat.
template <typename T, typename E = element<T>>
using whole = when<__is_integral(E) && !__is_same(E, bool) && sizeof(E) <= 4, T>;
template <typename T, typename E = element<T>>
using movable = when<is_real<E> || (__is_integral(E) && !__is_same(E, bool) && sizeof(E) <= 4), T>;

__SIM_INLINE uint lowest(uint lanes) {
    return __builtin_ctz(lanes);
}

__SIM_UNCHECKED inline const char *synchronize(sim_lane *const *, uint active, uint present) {
    return active == present ? nullptr : "only some threads of a SIMD-group reach this barrier";
}

enum class source { any, broadcast, first, exclusive_or, up, down, rotate_up, rotate_down };

template <typename T> struct shuffled {
    T data;
    uint selector;
};

template <source FROM> __SIM_INLINE uint source_lane(uint lane, uint selector, uint active) {
    if (FROM == source::first) return lowest(active);
    if (FROM == source::exclusive_or) return lane ^ selector;
    if (FROM == source::up) return lane >= selector ? lane - selector : lane;
    if (FROM == source::down) return lane + selector < SIM_WIDTH ? lane + selector : lane;
    if (FROM == source::rotate_up) return (lane - selector) % SIM_WIDTH;
    if (FROM == source::rotate_down) return (lane + selector) % SIM_WIDTH;
    return selector;
}

template <typename T, source FROM> __SIM_UNCHECKED const char *shuffle(sim_lane *const *lanes, uint active, uint) {
    T before[SIM_WIDTH];
    for (uint rest = active; rest; rest &= rest - 1) before[lowest(rest)] = value<T>(lanes[lowest(rest)]);

    const uint common = value<shuffled<T>>(lanes[lowest(active)]).selector;
    for (uint rest = active; rest; rest &= rest - 1) {
        shuffled<T> &own = value<shuffled<T>>(lanes[lowest(rest)]);
        if (FROM != source::any && own.selector != common)
            return "a shuffle's delta, mask or broadcast lane differs between lanes";

        const uint from = source_lane<FROM>(lowest(rest), own.selector, active);
        if (from >= SIM_WIDTH || !(active >> from & 1)) return "a shuffle reads an inactive lane";
        own.data = before[from];
    }
    return nullptr;
}

template <typename T, typename Step> __SIM_UNCHECKED const char *reduce(sim_lane *const *lanes, uint active, uint) {
    T total = value<T>(lanes[lowest(active)]);
    for (uint rest = active & (active - 1); rest; rest &= rest - 1)
        total = Step::of(total, value<T>(lanes[lowest(rest)]));
    for (uint rest = active; rest; rest &= rest - 1) value<T>(lanes[lowest(rest)]) = total;
    return nullptr;
}

template <typename T, typename Step, int IDENTITY, bool INCLUSIVE>
__SIM_UNCHECKED const char *scan(sim_lane *const *lanes, uint active, uint) {
    T total = T(IDENTITY);
    for (uint rest = active; rest; rest &= rest - 1) {
        T &own = value<T>(lanes[lowest(rest)]);
        const T before = total;
        total = Step::of(total, own);
        own = INCLUSIVE ? total : before;
    }
    return nullptr;
}

#define __SIM_STEP(name, expression)                                                                                   \
    struct name {                                                                                                      \
        template <typename T> __SIM_INLINE static T of(T a, T b) {                                                     \
            return T(expression);                                                                                      \
        }                                                                                                              \
    };
__SIM_STEP(sum, a + b)
__SIM_STEP(product, a *b)
__SIM_STEP(least, metal::min(a, b))
__SIM_STEP(greatest, metal::max(a, b))
__SIM_STEP(both, a &b)
__SIM_STEP(either, a | b)
__SIM_STEP(differ, a ^ b)

// The lanes for which `vote` holds.
__SIM_INLINE uint ballot(bool vote, site where) {
    need_shuffles();
    return meet<uint>(reduce<uint, either>, uint(vote) << self()->index % SIM_WIDTH, where);
}

} // namespace __sim

#define __SIM_HERE __sim::site where = __sim::here()

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };

constexpr mem_flags operator|(mem_flags a, mem_flags b) {
    return mem_flags(int(a) | int(b));
}

__SIM_INLINE void threadgroup_barrier(mem_flags, __SIM_HERE) {
    __sim::wait(__sim::SIM_AT_BARRIER, nullptr, where);
}

__SIM_INLINE void simdgroup_barrier(mem_flags, __SIM_HERE) {
    __sim::wait(__sim::SIM_AT_OPERATION, __sim::synchronize, where);
}

#define __SIM_SHUFFLE(name, from)                                                                                      \
    template <typename T> __SIM_INLINE __sim::movable<T> name(T data, ushort selector, __SIM_HERE) {                   \
        __sim::need_shuffles();                                                                                        \
        return __sim::meet<T>(__sim::shuffle<T, __sim::source::from>, __sim::shuffled<T>{data, selector}, where);      \
    }
__SIM_SHUFFLE(simd_shuffle, any)
__SIM_SHUFFLE(simd_broadcast, broadcast)
__SIM_SHUFFLE(simd_shuffle_xor, exclusive_or)
__SIM_SHUFFLE(simd_shuffle_up, up)
__SIM_SHUFFLE(simd_shuffle_down, down)
__SIM_SHUFFLE(simd_shuffle_rotate_up, rotate_up)
__SIM_SHUFFLE(simd_shuffle_rotate_down, rotate_down)

template <typename T> __SIM_INLINE __sim::movable<T> simd_broadcast_first(T data, __SIM_HERE) {
    __sim::need_shuffles();
    return __sim::meet<T>(__sim::shuffle<T, __sim::source::first>, __sim::shuffled<T>{data, 0}, where);
}

#define __SIM_REDUCTION(name, types, ...)                                                                              \
    template <typename T> __SIM_INLINE __sim::types<T> name(T data, __SIM_HERE) {                                      \
        __sim::need_reductions();                                                                                      \
        return __sim::meet<T>(__sim::__VA_ARGS__, data, where);                                                        \
    }
__SIM_REDUCTION(simd_sum, movable, reduce<T, __sim::sum>)
__SIM_REDUCTION(simd_product, movable, reduce<T, __sim::product>)
__SIM_REDUCTION(simd_min, movable, reduce<T, __sim::least>)
__SIM_REDUCTION(simd_max, movable, reduce<T, __sim::greatest>)
__SIM_REDUCTION(simd_and, whole, reduce<T, __sim::both>)
__SIM_REDUCTION(simd_or, whole, reduce<T, __sim::either>)
__SIM_REDUCTION(simd_xor, whole, reduce<T, __sim::differ>)
__SIM_REDUCTION(simd_prefix_inclusive_sum, movable, scan<T, __sim::sum, 0, true>)
__SIM_REDUCTION(simd_prefix_exclusive_sum, movable, scan<T, __sim::sum, 0, false>)
__SIM_REDUCTION(simd_prefix_inclusive_product, movable, scan<T, __sim::product, 1, true>)
__SIM_REDUCTION(simd_prefix_exclusive_product, movable, scan<T, __sim::product, 1, false>)

class simd_vote {
    ulong lanes;

  public:
    typedef ulong vote_t;
    explicit constexpr simd_vote(vote_t votes = 0) : lanes(votes) {
    }
    explicit constexpr operator vote_t() const {
        return lanes;
    }
};

__SIM_INLINE simd_vote simd_ballot(bool vote, __SIM_HERE) {
    return simd_vote(__sim::ballot(vote, where));
}

__SIM_INLINE simd_vote simd_active_threads_mask(__SIM_HERE) {
    return simd_vote(__sim::ballot(true, where));
}

__SIM_INLINE bool simd_any(bool vote, __SIM_HERE) {
    return __sim::ballot(vote, where) != 0;
}

__SIM_INLINE bool simd_all(bool vote, __SIM_HERE) {
    return __sim::ballot(!vote, where) == 0;
}

__SIM_INLINE bool simd_is_first(__SIM_HERE) {
    return __sim::lowest(__sim::ballot(true, where)) == __sim::self()->index % __sim::SIM_WIDTH;
}

} // namespace metal
