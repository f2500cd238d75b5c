// simdgroup_matrix. Each lane holds two neighbouring elements of one row, where Apple's GPUs keep them.
namespace __sim {

#if __SIM_MATRICES
inline void need_matrices() {
}
#else
__attribute__((error("this GPU has no simdgroup_matrix"))) void need_matrices();
#endif

constexpr uint matrix_row(uint lane) {
    return (lane >> 2 & 4) | (lane >> 1 & 3);
}

constexpr uint matrix_column(uint lane) {
    return (lane >> 1 & 4) | (lane << 1 & 2);
}

// Not a vector of two, since Metal's is not.
template <typename T> struct alignas(2 * sizeof(T)) lane_elements {
    T __at[2];
    __SIM_INLINE T &operator[](int i) {
        return __at[i];
    }
    __SIM_INLINE const T &operator[](int i) const {
        return __at[i];
    }
};

constexpr const char *partial_matrix = "only some threads of a SIMD-group reach this simdgroup_matrix operation";

struct tile {
    ulong first; // the address of its corner
    ulong pitch;
};

__SIM_UNCHECKED inline const char *agree_on_tile(sim_lane *const *lanes, uint active, uint) {
    if (active != ~0u) return partial_matrix;

    const tile common = value<tile>(lanes[0]);
    ulong differences = 0;
    for (int i = 1; i < SIM_WIDTH; i++)
        differences |= (value<tile>(lanes[i]).first ^ common.first) | (value<tile>(lanes[i]).pitch ^ common.pitch);
    return differences ? "the address or row length of a simdgroup_matrix differs between lanes" : nullptr;
}

// Waits for the whole SIMD-group, then gives the address of this lane's first element.
template <typename T> __SIM_INLINE T *own_element(T *memory, ulong pitch, ulong2 origin, bool transpose, site where) {
    need_matrices();
    memory += origin.y * pitch + origin.x;
    meet<tile>(agree_on_tile, tile{ulong(memory), pitch}, where);

    const uint row = matrix_row(self()->index);
    const uint column = matrix_column(self()->index);
    return memory + (transpose ? column * pitch + row : row * pitch + column);
}

typedef float pair __attribute__((ext_vector_type(2)));
typedef float line __attribute__((ext_vector_type(8)));

struct factors {
    pair sum;
    pair a;
    pair b;
};

// The row whose first two elements `lanes[0]` holds.
template <pair factors::*WHICH> __SIM_INLINE void gather_row(line &row, sim_lane *const *lanes) {
    row.s01 = value<factors>(lanes[0]).*WHICH;
    row.s23 = value<factors>(lanes[1]).*WHICH;
    row.s45 = value<factors>(lanes[8]).*WHICH;
    row.s67 = value<factors>(lanes[9]).*WHICH;
}

__SIM_UNCHECKED inline const char *multiply(sim_lane *const *lanes, uint active, uint) {
    if (active != ~0u) return partial_matrix;

    line b[8] = {};
#pragma unroll
    for (int row = 0; row < 8; row++) gather_row<&factors::b>(b[row], lanes + row / 4 * 16 + row % 4 * 2);

#pragma nounroll
    for (int row = 0; row < 8; row++) {
        sim_lane *const *owners = lanes + row / 4 * 16 + row % 4 * 2;
        line sum = {};
        gather_row<&factors::sum>(sum, owners);
#pragma unroll
        for (int k = 0; k < 8; k++) sum += value<factors>(owners[k / 4 * 8 + k / 2 % 2]).a[k % 2] * b[k];

        value<pair>(owners[0]) = sum.s01;
        value<pair>(owners[1]) = sum.s23;
        value<pair>(owners[8]) = sum.s45;
        value<pair>(owners[9]) = sum.s67;
    }
    return nullptr;
}

template <typename T> __SIM_INLINE pair widen(const lane_elements<T> &elements) {
    return pair{float(elements[0]), float(elements[1])};
}

} // namespace __sim

namespace metal {

template <typename T, int COLUMNS, int ROWS = COLUMNS> class simdgroup_matrix {
    static_assert(COLUMNS == 8 && ROWS == 8, "a simdgroup_matrix is 8 by 8");
    static_assert(is_floating_point_v<T>, "a simdgroup_matrix holds half, bfloat or float");
    __sim::lane_elements<T> elements;

  public:
    simdgroup_matrix() = default;

    __SIM_INLINE explicit simdgroup_matrix(T diagonal) {
        __sim::need_matrices();
        const uint lane = __sim::self()->index;
        for (uint i = 0; i < 2; i++)
            elements[i] = __sim::matrix_row(lane) == __sim::matrix_column(lane) + i ? diagonal : T(0);
    }

    __SIM_INLINE __sim::lane_elements<T> &thread_elements() {
        return elements;
    }
    __SIM_INLINE const __sim::lane_elements<T> &thread_elements() const {
        return elements;
    }
};

typedef simdgroup_matrix<half, 8, 8> simdgroup_half8x8;
typedef simdgroup_matrix<float, 8, 8> simdgroup_float8x8;
#ifdef __HAVE_BFLOAT__
typedef simdgroup_matrix<bfloat, 8, 8> simdgroup_bfloat8x8;
#endif

template <typename T, int COLUMNS, int ROWS = COLUMNS, typename U>
__SIM_INLINE simdgroup_matrix<T, COLUMNS, ROWS> make_filled_simdgroup_matrix(U value) {
    __sim::need_matrices();
    simdgroup_matrix<T, COLUMNS, ROWS> matrix;
    matrix.thread_elements() = {{T(value), T(value)}};
    return matrix;
}

template <typename T>
__SIM_INLINE void simdgroup_load(simdgroup_matrix<T, 8, 8> &matrix, const T *source, ulong elements_per_row = 8,
                                 ulong2 origin = 0, bool transpose = false, __SIM_HERE) {
    const T *own = __sim::own_element(source, elements_per_row, origin, transpose, where);
    matrix.thread_elements() = {{own[0], own[transpose ? elements_per_row : 1]}};
}

template <typename T>
__SIM_INLINE void simdgroup_store(simdgroup_matrix<T, 8, 8> matrix, T *destination, ulong elements_per_row = 8,
                                  ulong2 origin = 0, bool transpose = false, __SIM_HERE) {
    T *own = __sim::own_element(destination, elements_per_row, origin, transpose, where);
    own[0] = matrix.thread_elements()[0];
    own[transpose ? elements_per_row : 1] = matrix.thread_elements()[1];
}

// Sums in float, and rounds once to the result's type.
template <typename D, typename A, typename B, typename C>
__SIM_INLINE void simdgroup_multiply_accumulate(simdgroup_matrix<D, 8, 8> &d, simdgroup_matrix<A, 8, 8> a,
                                                simdgroup_matrix<B, 8, 8> b, simdgroup_matrix<C, 8, 8> c, __SIM_HERE) {
    __sim::need_matrices();
    const __sim::factors own = {__sim::widen(c.thread_elements()), __sim::widen(a.thread_elements()),
                                __sim::widen(b.thread_elements())};
    const __sim::pair sum = __sim::meet<__sim::pair>(__sim::multiply, own, where);
    d.thread_elements() = {{D(float(sum.x)), D(float(sum.y))}};
}

template <typename D, typename A, typename B>
__SIM_INLINE void simdgroup_multiply(simdgroup_matrix<D, 8, 8> &d, simdgroup_matrix<A, 8, 8> a,
                                     simdgroup_matrix<B, 8, 8> b, __SIM_HERE) {
    simdgroup_multiply_accumulate(d, a, b, make_filled_simdgroup_matrix<float, 8, 8>(0.0f), where);
}

} // namespace metal
