// What comes before a user's kernel. The user's source lies in a namespace inside this one, so its names hide these,
// and these hide the driver's. Only Thread and Tensor are promised, in docs/custom-kernels.md.
#include <metal_stdlib>

#ifdef __CUDACC_RTC__
#include <portable_threads.cu>
#endif

// What the entry point passes, as in common.metal.
struct Thread {
    uint group;
    uint index;
    uint count;
    uint lane;
    uint simdgroup;
    threadgroup uchar *scratch;
};

namespace __wick {

using namespace metal;

namespace admit_next_kernel {}
namespace await_inputs {}
namespace load_once {}
namespace prefetch {}
namespace with_byte {}

struct Thread {
    uint3 thread_position_in_grid;
    uint3 thread_position_in_threadgroup;
    uint3 threadgroup_position_in_grid;
    uint3 threads_per_grid;
    uint3 threads_per_threadgroup;
    uint3 threadgroups_per_grid;
    uint thread_index_in_threadgroup;
    uint thread_index_in_simdgroup;
    uint simdgroup_index_in_threadgroup;
    uint simdgroups_per_threadgroup;
    threadgroup void *threadgroup_memory;
};

template <typename T> struct Tensor {
    device T *data;
    int rank;                // known when the kernel is compiled, so the loops below unroll
    constant long *__layout; // the sizes, and then the strides

    int __axis(int axis) const {
#ifdef __SIM_CHECKED
        if (axis < -rank || axis >= rank) __sim::refuse("a Tensor has no such axis, or was given too many indices");
#endif
        return axis < 0 ? axis + rank : axis;
    }

    long size(int axis) const {
        return __layout[__axis(axis)];
    }

    long stride(int axis) const {
        return __layout[rank + __axis(axis)];
    }

    long numel() const {
        long count = 1;
        for (int axis = 0; axis < rank; axis++) count *= size(axis);
        return count;
    }

    device T &operator[](ulong index) const {
        long offset = 0;
        for (int axis = rank - 1; axis > 0; axis--) {
            offset += long(index % ulong(size(axis))) * stride(axis);
            index /= ulong(size(axis));
        }
        return data[rank > 0 ? offset + long(index) * stride(0) : long(index)];
    }

    template <typename... Indices> device T &operator()(Indices... indices) const {
        const long at[] = {long(indices)...};
        long offset = 0;
        for (int axis = 0; axis < int(sizeof...(Indices)); axis++) offset += at[axis] * stride(axis);
        return data[offset];
    }
};

// Becomes the struct that the kernel asks for. The caller's may lack the padding at its end.
template <int BYTES> struct __parameters {
    constant uchar *address;

    template <typename T> operator constant T &() const {
        static_assert(BYTES <= sizeof(T) && sizeof(T) < BYTES + alignof(T),
                      "the launch's parameters and the kernel's struct differ in size");
        return *(constant T *)address;
    }
};

// The drivers' grids have one axis, which lets every axis here be as long as Metal allows.
inline Thread __place(::Thread t, constant uint *grid, uint x, uint y, uint z) {
    const uint3 size(x, y, z);
    const uint3 groups(grid[0], grid[1], grid[2]);
    const uint3 local(y * z == 1 ? t.index : t.index % x, y == 1 ? 0u : t.index / x % y, z == 1 ? 0u : t.index / x / y);

    uint3 group(t.group, 0u, 0u);
    if (t.group >= groups.x) {
        const uint row = t.group / groups.x;
        group = uint3(t.group % groups.x, row, 0u);
        if (row >= groups.y) group = uint3(group.x, row % groups.y, row / groups.y);
    }

    Thread place;
    place.thread_position_in_grid = group * size + local;
    place.thread_position_in_threadgroup = local;
    place.threadgroup_position_in_grid = group;
    place.threads_per_grid = groups * size;
    place.threads_per_threadgroup = size;
    place.threadgroups_per_grid = groups;
    place.thread_index_in_threadgroup = t.index;
    place.thread_index_in_simdgroup = t.lane;
    place.simdgroup_index_in_threadgroup = t.simdgroup;
    place.simdgroups_per_threadgroup = (x * y * z + 31) / 32;
    place.threadgroup_memory = t.scratch;
    return place;
}

} // namespace __wick
