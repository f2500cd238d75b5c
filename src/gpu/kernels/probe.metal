// Shows that a GPU has what every kernel needs. It writes how many lanes got the right answer.
#include "common.metal"

inline void probe_simd(device uint *out, constant wk_probe_parameters &p, Thread t) {
    const float own = float(bfloat(float(long(t.lane) * p.count)));
    const float total = simd_sum(own);
    const float neighbour = simd_shuffle_xor(own, ushort(1));
    const uint right = simd_sum(uint(total == 496.0f && neighbour == float(t.lane ^ 1)));
    if (t.lane == 0) *out = right;
}
