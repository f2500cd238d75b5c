// Metal's vector types. Of the swizzles, only those of neighbouring components in order exist.
namespace metal {
template <typename T, int N, bool PACKED = false> struct vec;
template <typename T, int N> using packed_vec = vec<T, N, true>;
} // namespace metal

namespace __sim {

using metal::vec;

template <typename T> struct shape {
    typedef T element;
    enum { count = 1 };
};
template <typename T, int N, bool PACKED> struct shape<vec<T, N, PACKED>> {
    typedef T element;
    enum { count = N };
};
template <typename T> using element = typename shape<T>::element;

template <typename T> constexpr T component(T scalar, int) {
    return scalar;
}
template <typename T, int N, bool PACKED> constexpr T component(vec<T, N, PACKED> vector, int i) {
    return vector[i];
}

// Applies a function to the components of vectors, and to scalars beside them.
template <int N, typename Function, typename... Operands> constexpr auto each(Function function, Operands... operands) {
    vec<decltype(function(component(operands, 0)...)), N> result{};
    for (int i = 0; i < N; i++) result[i] = function(component(operands, i)...);
    return result;
}

template <typename T, int N> struct components;
template <typename T> struct components<T, 2> {
    T x, y;
    constexpr const T &at(int i) const {
        return i == 0 ? x : y;
    }
};
template <typename T> struct components<T, 3> {
    T x, y, z;
    constexpr const T &at(int i) const {
        return i == 0 ? x : i == 1 ? y : z;
    }
};
template <typename T> struct components<T, 4> {
    T x, y, z, w;
    constexpr const T &at(int i) const {
        return i == 0 ? x : i == 1 ? y : i == 2 ? z : w;
    }
};

} // namespace __sim

#define __SIM_SWIZZLE(name, first, count)                                                                              \
    constexpr vec<T, count> __get_##name() const {                                                                     \
        static_assert(first + count <= N, "the vector has no such component");                                         \
        vec<T, count> part{};                                                                                          \
        for (int i = 0; i < count; i++) part[i] = (*this)[first + i];                                                  \
        return part;                                                                                                   \
    }                                                                                                                  \
    constexpr void __put_##name(vec<T, count> part) {                                                                  \
        static_assert(first + count <= N, "the vector has no such component");                                         \
        for (int i = 0; i < count; i++) (*this)[first + i] = part[i];                                                  \
    }                                                                                                                  \
    __declspec(property(get = __get_##name, put = __put_##name)) vec<T, count> name;
#define __SIM_UNARY(op, R)                                                                                             \
    constexpr vec<R, N> operator op() const {                                                                          \
        return __sim::each<N>([](T a) { return R(op a); }, *this);                                                     \
    }
#define __SIM_BINARY(op, R)                                                                                            \
    friend constexpr vec<R, N> operator op(vec a, vec b) {                                                             \
        return __sim::each<N>([](T left, T right) { return R(left op right); }, a, b);                                 \
    }
#define __SIM_ARITHMETIC(op)                                                                                           \
    __SIM_BINARY(op, T)                                                                                                \
    constexpr vec &operator op##=(vec other) {                                                                         \
        return *this = *this op other;                                                                                 \
    }
#define __SIM_LOGICAL(op) __SIM_BINARY(op, bool)
#define __SIM_LIST(X, Y)                                                                                               \
    X(+) X(-) X(*) X(/) X(%) X(&) X(|) X(^) X(<<) X(>>) Y(==) Y(!=) Y(<) Y(<=) Y(>) Y(>=) Y(&&) Y(||)

template <typename T, int N, bool PACKED>
struct alignas(PACKED ? sizeof(T) : sizeof(T) * (N == 3 ? 4 : N)) metal::vec : __sim::components<T, N> {
    vec() = default;

    template <typename U, __sim::when<__sim::shape<U>::count == 1 && __is_convertible(U, T)> = 0>
    constexpr vec(U scalar) : __sim::components<T, N>{} {
        for (int i = 0; i < N; i++) (*this)[i] = T(scalar);
    }

    constexpr vec(const vec<T, N, !PACKED> &other) : __sim::components<T, N>{} {
        for (int i = 0; i < N; i++) (*this)[i] = other[i];
    }

    template <typename U, __sim::when<__sim::shape<U>::count == 1 ? !__is_convertible(U, T) && __is_constructible(T, U)
                                                                  : __sim::shape<U>::count == N,
                                      long> = 0>
    explicit constexpr vec(U other) : __sim::components<T, N>{} {
        for (int i = 0; i < N; i++) (*this)[i] = T(__sim::component(other, i));
    }

    template <typename... Parts, __sim::when<(sizeof...(Parts) > 1) && (0 + ... + __sim::shape<Parts>::count) == N> = 0>
    constexpr vec(Parts... parts) : __sim::components<T, N>{} {
        int filled = 0;
        (__append(filled, parts), ...);
    }

    constexpr const T &operator[](int i) const {
        return this->at(i);
    }
    constexpr T &operator[](int i) {
        return const_cast<T &>(this->at(i));
    }

    __SIM_SWIZZLE(xy, 0, 2)
    __SIM_SWIZZLE(yz, 1, 2)
    __SIM_SWIZZLE(zw, 2, 2)
    __SIM_SWIZZLE(xyz, 0, 3)
    __SIM_SWIZZLE(yzw, 1, 3)
    __SIM_UNARY(+, T)
    __SIM_UNARY(-, T)
    __SIM_UNARY(~, T)
    __SIM_UNARY(!, bool)
    __SIM_LIST(__SIM_ARITHMETIC, __SIM_LOGICAL)

  private:
    template <typename Part> constexpr void __append(int &filled, Part part) {
        for (int i = 0; i < __sim::shape<Part>::count; i++) (*this)[filled++] = T(__sim::component(part, i));
    }
};
#undef __SIM_LIST

#define __SIM_VECTOR(T, N)                                                                                             \
    typedef metal::vec<T, N> T##N;                                                                                     \
    typedef metal::vec<T, N, true> packed_##T##N;
#define __SIM_VECTORS(T) __SIM_VECTOR(T, 2) __SIM_VECTOR(T, 3) __SIM_VECTOR(T, 4)
#define __SIM_INTEGERS(X) X(char) X(uchar) X(short) X(ushort) X(int) X(uint) X(long) X(ulong)

__SIM_INTEGERS(__SIM_VECTORS)
__SIM_VECTORS(bool)
__SIM_VECTORS(half)
__SIM_VECTORS(float)
#ifdef __HAVE_BFLOAT__
__SIM_VECTORS(bfloat)
#endif
