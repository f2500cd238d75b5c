// Uses each name that docs/custom-kernels.md lists as portable, but the maths, which the test writes out itself.
// One threadgroup of 64 runs it, and a thread leaves the line of its first failed check in `failures`.
#include <metal_simdgroup_matrix>
#include <metal_stdlib>
using namespace metal;

#define CHECK(...)                                                                                                     \
    if (!(__VA_ARGS__) && failed == 0) failed = __LINE__

// None of these may disturb what Wick writes round the source.
#define index 1 / 0
#define scratch ;
#define parameters }
#define SHARED threadgroup
constant int ROUNDS = 2;
struct Buffer {};
inline float norm(float x) {
    return -x;
}

constant float TABLE[] = {1.5, 2.5, 4e0};
constant uint SIDE = 8;

template <typename T> enable_if_t<is_integral_v<T>, int> kind(T) {
    return 1;
}

template <typename T> enable_if_t<is_floating_point_v<T>, int> kind(T) {
    return 2;
}

// `one` is 1, which the compiler cannot know.
inline int scalars(int one) {
    int failed = 0;
    CHECK(sizeof(bool) + sizeof(char) + sizeof(uchar) + sizeof(int8_t) + sizeof(uint8_t) == 5);
    CHECK(sizeof(short) + sizeof(ushort) + sizeof(int16_t) + sizeof(uint16_t) + sizeof(half) + sizeof(bfloat) == 12);
    CHECK(sizeof(int32_t) + sizeof(uint32_t) + sizeof(0.5) == 12);
    CHECK(sizeof(long) + sizeof(ulong) + sizeof(int64_t) + sizeof(uint64_t) + sizeof(size_t) + sizeof(ptrdiff_t) == 48);
    CHECK(as_type<uint>(float(one)) == 0x3f800000 && as_type<ushort>(half(one)) == 0x3c00);
    CHECK(as_type<ushort>(-bfloat(one)) == 0xbf80 && as_type<half2>(0x40003c00u * one).y == 2);
    CHECK(TABLE[one] == 2.5f && TABLE[2] == 4 && norm(2) == -2);

    half h = 2048.0f * one;
    bfloat b = bfloat(256.0f * one);
    CHECK(h + 1 == 2048 && h + 1.0f == 2049 && 0.5h * h == 1024 && int(h / h) == 1 && -h < h);
    CHECK(b + 1 == 256 && b + 1.0f == 257 && float(b * b) == 65536 && half(b) == 256 && bfloat(h) == 2048);
    h += 2;
    b *= b;
    float sum = h;
    sum -= b;
    CHECK(sum == 2050 - 65536 && (one > 1 ? h : 0) == 0);
    CHECK(is_same_v<decltype(h * 2), half> && is_same_v<decltype(h * 2.0f), float> &&
          is_same_v<decltype(exp(h)), half>);
    CHECK(kind(one) == 1 && kind(h) == 2 && kind(b) == 2 && is_signed_v<half> && !is_signed_v<uint>);
    CHECK(sizeof(conditional_t<true, short, long>) == 2);

    CHECK(numeric_limits<int>::max() == 2147483647 && numeric_limits<short>::min() == -32768);
    CHECK(numeric_limits<uchar>::max() == 255 && numeric_limits<long>::lowest() == -9223372036854775807 - 1);
    CHECK(numeric_limits<half>::lowest() == -65504.0f && numeric_limits<half>::epsilon() == 1.0f / 1024);
    CHECK(as_type<ushort>(numeric_limits<bfloat>::max()) == 0x7f7f && isnan(numeric_limits<float>::quiet_NaN()));
    CHECK(numeric_limits<float>::infinity() == INFINITY && HUGE_VALF == INFINITY && HALF_MAX == 65504.0f);
    CHECK(as_type<uint>(FLT_MAX) == 0x7f7fffff && MAXFLOAT == FLT_MAX && FLT_MIN == 0x1p-126 && FLT_EPSILON == 0x1p-23);
    CHECK(INT_MAX == 2147483647 && INT_MIN + 1 == -INT_MAX && UINT_MAX == ~0u);

    CHECK(isnan(NAN * one) && !isnan(h) && isinf(h * h) && !isfinite(INFINITY * one) && signbit(-0.0f * one));
    CHECK(select(1.0f, 2.0f, one > 0) == 2 && select(one, 2, false) == 1);
    CHECK(abs(-one) == 1 && min(one, -2) == -2 && max(3u * one, 2u) == 3 && clamp(9l * one, 0l, 5l) == 5);
    CHECK(popcount(-one) == 32 && popcount(char(-one)) == 8 && clz(one) == 31 && clz(ushort(one)) == 15);
    CHECK(clz(ulong(one)) == 63 && ctz(8 * one) == 3 && ctz(one - 1) == 32 && reverse_bits(uchar(one)) == 128);
    CHECK(mulhi(0x80000000u * one, 6u) == 3 && mulhi(-one, 5) == -1 && mulhi(ulong(one) << 63, 4ul) == 2);

    int exponent = 0;
    float cosine = 0;
    CHECK(ldexp(3.0f, one) == 6 && frexp(12.0f * one, exponent) == 0.75f && exponent == 4);
    CHECK(fabs(sincos(float(one), cosine) - 0.84147098f) < 1e-6f && fabs(cosine - 0.54030231f) < 1e-6f);
    return failed;
}

inline int vectors(int one) {
    int failed = 0;
    float4 v = float4(1, 2, 3, 4) * float(one);
    CHECK(sizeof(uint3) == 16 && sizeof(packed_float3) == 12 && alignof(half2) == 4 && alignof(vec<short, 4>) == 8);
    CHECK(v.x == 1 && v.y == 2 && v.z == 3 && v.w == 4 && v[one] == 2 && v.zw.x == 3);
    CHECK(all(float4(v.zw, v.xy) == float4(3, 4, 1, 2)) && any(v > 3.0f) && !all(-v < -1.0f));
    v.xy = float2(5);
    v += 1;
    v[3] /= 2;
    CHECK(all(v == float4(6, 6, 4, 2.5)) && all(int4(v) % 4 == int4(2, 2, 0, 2)));
    CHECK(all((uint3(1, 2, 3) << 4 | uint(one)) == uint3(17, 33, 49)) && all(~uchar2(one) == 254));
    CHECK(all(float4(half4(v) * half4(2)) == v + v) && all(float2(bfloat2(v.zw)) == float2(4, 2.5)));
    CHECK(all(select(v, float4(0), v > 5.0f) == float4(0, 0, 4, 2.5)) && all(max(v, 5.0f) == float4(6, 6, 5, 5)));
    CHECK(all(floor(half2(v.zw)) == half2(4, 2)) && all(abs(int2(-one, 2)) == int2(1, 2)) && !any(isnan(v)));

    const packed_float3 packed = float3(2 * one, 3, 6);
    const float3 p = packed;
    CHECK(dot(p, p) == 49 && length_squared(p) == 49 && length(p) == 7 && distance(p, p + p) == 7);
    CHECK(all(cross(p, float3(1, 0, 0)) == float3(0, 6, -3)) && fabs(normalize(p).z - 6.0f / 7) < 1e-6f);
    return failed;
}

// `words` and `real` start at zero.
inline int atomics(device uint *words, device float *real, Thread t) {
    int failed = 0;
    const uint i = t.thread_index_in_threadgroup;
    device atomic_uint *a = (device atomic_uint *)words;
    device atomic_float *f = (device atomic_float *)real;
    threadgroup atomic_int *shared = (threadgroup atomic_int *)t.threadgroup_memory;
    const auto relaxed = memory_order_relaxed;
    if (i == 0) atomic_store_explicit(shared, 5, relaxed);
    if (i == 0) CHECK(atomic_exchange_explicit(a + 4, ~0u, relaxed) == 0);
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);

    atomic_fetch_min_explicit(shared, -int(i), relaxed);
    atomic_fetch_add_explicit(a, i, relaxed);
    atomic_fetch_sub_explicit(a, 1, relaxed);
    atomic_fetch_max_explicit(a + 1, i, relaxed);
    atomic_fetch_or_explicit(a + 2, 1u << i % 8, relaxed);
    atomic_fetch_xor_explicit(a + 3, i + 1, relaxed);
    atomic_fetch_and_explicit(a + 4, ~(1u << i % 4), relaxed);
    atomic_fetch_add_explicit(f, 0.75f, relaxed);
    atomic_fetch_sub_explicit(f, 0.25f, relaxed);
    for (uint seen = 0; !atomic_compare_exchange_weak_explicit(a + 5, &seen, seen + 2, relaxed, relaxed);) continue;
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);

    const uint wanted[] = {63 * 32 - 64, 63, 255, 64, ~15u, 128};
    for (int k = 0; k < 6; k++) CHECK(atomic_load_explicit(a + k, relaxed) == wanted[k]);
    CHECK(atomic_load_explicit(shared, relaxed) == -63 && atomic_load_explicit(f, relaxed) == 32);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return failed;
}

// Over the first `count` lanes, the rest having returned.
inline int sums(uint lane, uint count) {
    int failed = 0;
    CHECK(simd_sum(lane) == count * (count - 1) / 2);
    CHECK(all(simd_sum(half2(1, 2)) == half2(count, 2 * count)));
    CHECK(simd_product(lane < 3 ? 2.0f : 1.0f) == 8);
    CHECK(simd_min(5 - int(lane)) == 6 - int(count));
    CHECK(simd_max(half(lane)) == count - 1);
    CHECK(simd_and(lane | 64) == 64);
    CHECK(simd_or(1u << lane % 4) == 15);
    CHECK(simd_xor(lane + 1) == count);
    CHECK(simd_prefix_inclusive_sum(lane) == lane * (lane + 1) / 2);
    CHECK(simd_prefix_exclusive_sum(2.0f) == 2 * lane);
    CHECK(simd_prefix_inclusive_product(-1) == (lane % 2 ? 1 : -1));
    CHECK(simd_prefix_exclusive_product(2u) == 1u << lane);
    CHECK(simd_broadcast_first(lane + 7) == 7);
    CHECK(simd_is_first() == (lane == 0));
    CHECK(simd_any(lane == 3));
    CHECK(simd_all(lane < count));
    CHECK(!simd_all(lane > 0));
    CHECK(simd_vote::vote_t(simd_ballot(lane == 1 || lane == 4)) == 18);
    return failed;
}

inline int shuffles(uint lane) {
    int failed = 0;
    CHECK(simd_shuffle(float(lane), 31 - lane) == 31 - lane);
    CHECK(simd_shuffle_xor(uchar(lane), 5) == (lane ^ 5));
    CHECK(simd_shuffle_up(lane, 3) == (lane < 3 ? lane : lane - 3));
    CHECK(simd_shuffle_down(half(lane), 3) == (lane > 28 ? lane : lane + 3));
    CHECK(simd_shuffle_rotate_up(lane, 3) == (lane + 29) % 32);
    CHECK(simd_shuffle_rotate_down(lane, 3) == (lane + 3) % 32);
    CHECK(all(simd_broadcast(float4(lane, 1, 2, 3), 9) == float4(9, 1, 2, 3)));
    return failed;
}

// `tile` has room for two matrices, side by side.
template <typename Matrix, typename T> int matrices(threadgroup T *tile, uint lane) {
    int failed = 0;
    for (uint i = lane; i < 2 * SIDE * SIDE; i += 32) tile[i] = T(int(i * 7 % 5) - 2);
    simdgroup_barrier(mem_flags::mem_threadgroup);

    Matrix a, b, copy;
    simdgroup_load(a, tile, 2 * SIDE);
    simdgroup_load(b, tile, 2 * SIDE, ulong2(SIDE, 0), true);
    simdgroup_multiply(copy, a, Matrix(T(2)));
    simdgroup_matrix<T, 8, 8> sum = make_filled_simdgroup_matrix<T, 8, 8>(T(1));
    simdgroup_multiply_accumulate(sum, copy, b, sum);

    float wanted[2] = {1, 1};
    for (uint half_of = 0; half_of < ROUNDS; half_of++)
        for (uint k = 0; k < SIDE; k++)
            wanted[half_of] +=
                2 * float(tile[(lane / 8 + 4 * half_of) * 16 + k]) * float(tile[lane % 8 * 16 + SIDE + k]);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    simdgroup_store(sum, tile);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    CHECK(tile[lane] == wanted[0] && tile[lane + 32] == wanted[1]);

#ifdef ELEMENTS
    const uint row = (lane & 16) / 4 + lane / 2 % 4;
    CHECK(sum.ELEMENTS()[1] == tile[row * SIDE + (lane & 8) / 2 + lane % 2 * 2 + 1]);
#endif
    simdgroup_barrier(mem_flags::mem_threadgroup);
    return failed;
}

void portable(device const int *one, device int *failures, device uint *words, device float *real, Thread t) {
    const uint lane = t.thread_index_in_simdgroup;
    SHARED uchar *tile = (threadgroup uchar *)t.threadgroup_memory + 512 * t.simdgroup_index_in_threadgroup;
    const int results[] = {
        scalars(*one),
        vectors(*one),
        atomics(words, real, t),
        sums(lane, 32),
        shuffles(lane),
        matrices<simdgroup_float8x8>((threadgroup float *)tile, lane),
        matrices<simdgroup_half8x8>((threadgroup half *)tile, lane),
        matrices<simdgroup_bfloat8x8>((threadgroup bfloat *)tile, lane),
    };

    int failed = 0;
    for (int result : results) failed = max(failed, result);
    failures[t.thread_index_in_threadgroup] = failed;
    if (lane >= 12) return;

    failures[t.thread_index_in_threadgroup] = max(failed, sums(lane, 12));
}
