// What comes before every kernel on Metal: the hints that common.metal describes, and help for the entry point.
#include <metal_stdlib>

// Dispatches in one encoder run one after another, so there is nothing to wait for or to fetch ahead.
inline void await_inputs() {
}

template <typename T> void prefetch(device const T *, uint) {
}

template <typename T> T load_once(device const T *pointer) {
    return *pointer;
}

inline uint with_byte(uint word, int place, uint source, int index) {
    return word | (source >> 8 * index & 255) << 8 * place;
}

// Becomes whichever pointer the kernel asks for.
struct Buffer {
    device uchar *address;

    template <typename T> operator device T *() const thread {
        return (device T *)address;
    }
};
