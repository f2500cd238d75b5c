// Atomics, with relaxed order alone.
namespace __sim {

#if __SIM_SIMD_REDUCTIONS // the two came with the same GPUs
inline void need_float_atomics() {
}
#else
__attribute__((error("this GPU has no float atomics"))) void need_float_atomics();
#endif

template <typename T> constexpr bool is_word = __is_same(T, int) || __is_same(T, uint);

} // namespace __sim

namespace metal {

enum memory_order { memory_order_relaxed };

template <typename T> struct atomic {
    static_assert(__sim::is_word<T> || __is_same(T, bool) || (__is_same(T, float) && __METAL_VERSION__ >= 300),
                  "there is no atomic of this type");
    atomic() = default;
    atomic(const atomic &) = delete;
    atomic &operator=(const atomic &) = delete;

    T *__address() const volatile {
        if (__is_same(T, float)) __sim::need_float_atomics();
        return const_cast<T *>(&stored);
    }

  private:
    T stored;
};

typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<bool> atomic_bool;
#if __METAL_VERSION__ >= 300
typedef atomic<float> atomic_float;
#endif

template <typename T> T atomic_load_explicit(const volatile atomic<T> *object, memory_order) {
    T value;
    __atomic_load(object->__address(), &value, __ATOMIC_RELAXED);
    return value;
}

template <typename T> void atomic_store_explicit(volatile atomic<T> *object, __sim::exactly<T> value, memory_order) {
    __atomic_store(object->__address(), &value, __ATOMIC_RELAXED);
}

template <typename T> T atomic_exchange_explicit(volatile atomic<T> *object, __sim::exactly<T> value, memory_order) {
    T before;
    __atomic_exchange(object->__address(), &value, &before, __ATOMIC_RELAXED);
    return before;
}

template <typename T>
bool atomic_compare_exchange_weak_explicit(volatile atomic<T> *object, T *expected, __sim::exactly<T> value,
                                           memory_order, memory_order) {
    return __atomic_compare_exchange(object->__address(), expected, &value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

#define __SIM_FETCH(name, takes_float)                                                                                 \
    template <typename T, __sim::when<__sim::is_word<T> || (takes_float && __is_same(T, float))> = 0>                  \
    T atomic_fetch_##name##_explicit(volatile atomic<T> *object, __sim::exactly<T> value, memory_order) {              \
        return __atomic_fetch_##name(object->__address(), value, __ATOMIC_RELAXED);                                    \
    }
__SIM_FETCH(add, true)
__SIM_FETCH(sub, true)
__SIM_FETCH(min, false)
__SIM_FETCH(max, false)
__SIM_FETCH(and, false)
__SIM_FETCH(or, false)
__SIM_FETCH(xor, false)

} // namespace metal
