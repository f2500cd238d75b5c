// What comes before every kernel on CUDA: the hints that common.metal describes, and help for the entry point.
#include <metal_stdlib>

// From Hopper on, each launch may overlap the one ahead of it (see launch in driver.c).
inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The L2 cache is coherent, so what it holds cannot go stale while earlier kernels are still writing.
inline void prefetch(const void *pointer, uint bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(pointer), "r"(bytes));
#endif
}

template <typename T> T load_once(const T *pointer) {
    if constexpr (sizeof(T) == sizeof(uint4) && alignof(T) == alignof(uint4)) {
        uint4 words;
        asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "l"(pointer));
        return as_type<T>(words);
    } else {
        return *pointer;
    }
}

inline uint with_byte(uint word, int place, uint source, int index) {
    return __byte_perm(word, source, 0x3210 + ((4 + index - place) << 4 * place));
}

// Becomes whichever pointer the kernel asks for. None is __restrict__, which would let the compiler move loads ahead of
// await_inputs.
struct Buffer {
    void *address;

    template <typename T> operator T *() const {
        return (T *)address;
    }
};
