// How values are converted between the types that they are stored in and those that they are computed in.
#ifndef WICK_CONVERT_METAL
#define WICK_CONVERT_METAL

#include "common.metal"

template <typename T> struct Computed { typedef typename conditional<is_integral<T>::value, long, T>::type type; };
template <> struct Computed<half> { typedef float type; };
template <> struct Computed<bfloat> { typedef float type; };

template <typename T> typename Computed<T>::type to_computed(T x) {
    return typename Computed<T>::type(x);
}

template <typename T> struct Stored {
    template <typename Value> static T from(Value x) {
        return T(typename Computed<T>::type(x));
    }
};
template <> struct Stored<bool> {
    template <typename Value> static bool from(Value x) {
        return x != Value(0);
    }
};

#endif
