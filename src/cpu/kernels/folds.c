// The loops of the reductions. f32 has its own vector code; f64 and i64 are left to the compiler.
#include "cpu/kernels/folds.h"

#include "cpu/simd/functions.h"

// Independent vectors in a row's loop, and rows that columns take at once.
enum { WAYS = 4, STRIP = WAYS * LANES };

// How far a row's loop asks ahead, which keeps memory busy between one row and the next.
enum { PREFETCH_BYTES = 4096 };

INLINE bool seeks_largest(fold kind) {
    return kind == FOLD_LARGEST || kind == FOLD_LARGEST_MAGNITUDE;
}

INLINE bool seeks_smallest(fold kind) {
    return kind == FOLD_SMALLEST || kind == FOLD_SMALLEST_MAGNITUDE;
}

INLINE bool takes_magnitudes(fold kind) {
    return kind == FOLD_MAGNITUDES || kind == FOLD_LARGEST_MAGNITUDE || kind == FOLD_SMALLEST_MAGNITUDE;
}

INLINE float neutral(fold kind) {
    return seeks_largest(kind) ? -INFINITY : seeks_smallest(kind) ? INFINITY : kind == FOLD_PRODUCT ? 1.0f : 0.0f;
}

INLINE floats term(fold kind, floats x, floats center) {
    if (takes_magnitudes(kind)) return magnitude(x);
    if (kind == FOLD_NONZEROS) return choose(x != 0, splat(1), splat(0));
    if (kind == FOLD_OFFSETS) return x - center;
    if (kind == FOLD_SQUARES) return (x - center) * (x - center);
    return kind == FOLD_DECAYS ? decay(x - center) : x;
}

INLINE floats merge(fold kind, floats a, floats b) {
    if (seeks_largest(kind)) return choose(is_nan(a), a, larger(a, b));
    if (seeks_smallest(kind)) return choose(is_nan(a), a, smaller(a, b));
    return kind == FOLD_PRODUCT ? a * b : a + b;
}

// The lanes are left to merge.
INLINE floats fold_row(fold kind, wk_dtype dtype, const char *x, int64_t length, floats center) {
    floats totals[WAYS];
    UNROLLED for (int way = 0; way < WAYS; way++) totals[way] = splat(neutral(kind));

    int64_t i = 0;
    for (; i + STRIP <= length; i += STRIP) {
        for (int64_t byte = 0; byte < STRIP * float_bytes(dtype); byte += CACHE_LINE)
            __builtin_prefetch(x + i * float_bytes(dtype) + byte + PREFETCH_BYTES);
        UNROLLED for (int64_t way = 0; way < WAYS; way++) {
            totals[way] = merge(kind, totals[way], term(kind, load_as(dtype, x, i + way * LANES), center));
        }
    }

    floats total = merge(kind, merge(kind, totals[0], totals[1]), merge(kind, totals[2], totals[3]));
    for (; i + LANES <= length; i += LANES) total = merge(kind, total, term(kind, load_as(dtype, x, i), center));
    if (i == length) return total;

    // The row's last whole vector, where it has one, is cheaper to load than a part of one.
    const int64_t start = most(length - LANES, 0);
    const floats terms = first_lanes(term(kind, load_until(dtype, x, start, length), center), length, neutral(kind));
    return merge(kind, total, choose(first_lanes(splat(1), i - start, 0) != 0, splat(neutral(kind)), terms));
}

// Merges the lanes of each of `count` vectors, and gives the results in that order.
INLINE floats merge_lanes(fold kind, floats totals[LANES], int64_t count) {
    UNROLLED for (int64_t half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int64_t i = 0; i < half; i++) {
            if (i >= count) break;
            const floats other = totals[i + half < count ? i + half : i];
            totals[i] = merge(kind, zip_low(totals[i], other), zip_high(totals[i], other));
        }
    }
    return totals[0];
}

INLINE void fold_rows(fold kind, block x, const number *centers, number *results) {
    for (int64_t first = 0; first < x.lines; first += LANES) {
        const int64_t count = least(LANES, x.lines - first);
        floats totals[LANES];
        for (int64_t i = 0; i < count; i++) {
            const char *row = (const char *)x.data + (first + i) * x.stride * float_bytes(x.dtype);
            totals[i] = fold_row(kind, x.dtype, row, x.length, splat(centers ? (float)centers[first + i].real : 0));
        }

        const bool is_common = kind == FOLD_SUM && count == LANES;
        const floats merged = is_common ? merge_lanes(kind, totals, LANES) : merge_lanes(kind, totals, count);
        for (int64_t i = 0; i < count; i++) results[first + i].real = merged[i];
    }
}

// Adds `rows` rows, which is 1 or WAYS, from `first` on to the totals.
INLINE void fold_into(fold kind, block x, int64_t first, int rows, const float *centers, float *totals) {
    const int64_t row_bytes = x.stride * float_bytes(x.dtype);
    const char *data = (const char *)x.data + first * row_bytes;

    int64_t i = 0;
    for (; i + LANES <= x.lines; i += LANES) {
        const floats center = load(centers + i);
        floats total = term(kind, load_as(x.dtype, data, i), center);
        UNROLLED for (int row = 1; row < rows; row++) {
            total = merge(kind, total, term(kind, load_as(x.dtype, data + row * row_bytes, i), center));
        }
        store(totals + i, merge(kind, load(totals + i), total));
    }
    if (i == x.lines) return;

    floats total = splat(neutral(kind));
    for (int row = 0; row < rows; row++)
        total =
            merge(kind, total, term(kind, load_until(x.dtype, data + row * row_bytes, i, x.lines), load(centers + i)));
    store(totals + i, merge(kind, load(totals + i), total));
}

INLINE void fold_floats(fold kind, wk_dtype dtype, block x, const number *centers, number *results) {
    x.dtype = dtype; // a constant from here on
    if (!x.columns) {
        fold_rows(kind, x, centers, results);
        return;
    }

    _Alignas(CACHE_LINE) float totals[BLOCK_LINES];
    _Alignas(CACHE_LINE) float narrow_centers[BLOCK_LINES];
    for (int64_t i = 0; i < x.lines; i += LANES) {
        store(totals + i, splat(neutral(kind)));
        store(narrow_centers + i, splat(0));
    }
    for (int64_t i = 0; centers && i < x.lines; i++) narrow_centers[i] = (float)centers[i].real;

    int64_t row = 0;
    for (; row + WAYS <= x.length; row += WAYS) fold_into(kind, x, row, WAYS, narrow_centers, totals);
    for (; row < x.length; row++) fold_into(kind, x, row, 1, narrow_centers, totals);
    for (int64_t i = 0; i < x.lines; i++) results[i].real = totals[i];
}

INLINE double real_term(fold kind, double x, double center) {
    if (takes_magnitudes(kind)) return fabs(x);
    if (kind == FOLD_NONZEROS) return x != 0;
    if (kind == FOLD_OFFSETS) return x - center;
    if (kind == FOLD_SQUARES) return (x - center) * (x - center);
    if (kind == FOLD_POWERS) return pow(fabs(x), center);
    return kind == FOLD_DECAYS ? exp(x - center) : x;
}

INLINE double merge_reals(fold kind, double a, double b) {
    if (seeks_largest(kind)) return b > a || isnan(b) ? b : a;
    if (seeks_smallest(kind)) return b < a || isnan(b) ? b : a;
    return kind == FOLD_PRODUCT ? a * b : a + b;
}

INLINE double fold_real_row(fold kind, const double *x, int64_t length, double center) {
    enum { TOTALS = 8 };
    double totals[TOTALS];
    for (int way = 0; way < TOTALS; way++) totals[way] = neutral(kind);

    int64_t i = 0;
    for (; i + TOTALS <= length; i += TOTALS)
        for (int way = 0; way < TOTALS; way++)
            totals[way] = merge_reals(kind, totals[way], real_term(kind, x[i + way], center));

    double total = totals[0];
    for (int way = 1; way < TOTALS; way++) total = merge_reals(kind, total, totals[way]);
    for (; i < length; i++) total = merge_reals(kind, total, real_term(kind, x[i], center));
    return total;
}

// As fold_into. The compiler makes vectors of doubles, but not of the members of unions.
INLINE void fold_reals_into(fold kind, block x, int64_t first, int rows, const double *centers,
                            double *restrict totals) {
    const double *data = (const double *)x.data + first * x.stride;
    for (int64_t i = 0; i < x.lines; i++) {
        double total = totals[i];
        UNROLLED for (int row = 0; row < rows; row++) {
            total = merge_reals(kind, total, real_term(kind, data[row * x.stride + i], centers[i]));
        }
        totals[i] = total;
    }
}

INLINE void fold_reals(fold kind, block x, const number *centers, number *results) {
    double totals[BLOCK_LINES];
    double plain_centers[BLOCK_LINES];
    for (int64_t i = 0; i < x.lines; i++) {
        plain_centers[i] = centers ? centers[i].real : 0;
        totals[i] = x.columns ? neutral(kind)
                              : fold_real_row(kind, (const double *)x.data + i * x.stride, x.length, plain_centers[i]);
    }

    int64_t row = x.columns ? 0 : x.length;
    for (; row + WAYS <= x.length; row += WAYS) fold_reals_into(kind, x, row, WAYS, plain_centers, totals);
    for (; row < x.length; row++) fold_reals_into(kind, x, row, 1, plain_centers, totals);
    for (int64_t i = 0; i < x.lines; i++) results[i].real = totals[i];
}

// Sums and products wrap.
INLINE int64_t add_whole(fold kind, int64_t total, int64_t x) {
    if (kind == FOLD_LARGEST) return most(total, x);
    if (kind == FOLD_SMALLEST) return least(total, x);
    if (kind == FOLD_NONZEROS) return total + (x != 0);
    return (int64_t)(kind == FOLD_PRODUCT ? (uint64_t)total * (uint64_t)x : (uint64_t)total + (uint64_t)x);
}

INLINE void fold_wholes(fold kind, block x, number *restrict results) {
    const int64_t *data = x.data;
    for (int64_t i = 0; i < x.lines; i++) {
        int64_t total = kind == FOLD_LARGEST ? INT64_MIN : kind == FOLD_SMALLEST ? INT64_MAX : kind == FOLD_PRODUCT;
        if (!x.columns)
            for (int64_t j = 0; j < x.length; j++) total = add_whole(kind, total, data[i * x.stride + j]);
        results[i].whole = total;
    }

    for (int64_t row = 0; x.columns && row < x.length; row++)
        for (int64_t i = 0; i < x.lines; i++)
            results[i].whole = add_whole(kind, results[i].whole, data[row * x.stride + i]);
}

INLINE void fold_as(fold kind, block x, const number *centers, number *results) {
    if (x.dtype == WK_F32 && kind != FOLD_POWERS)
        fold_floats(kind, WK_F32, x, centers, results);
    else if (x.dtype == WK_BF16 && kind == FOLD_SUM)
        fold_floats(kind, WK_BF16, x, centers, results);
    else if (x.dtype == WK_F16 && kind == FOLD_SUM)
        fold_floats(kind, WK_F16, x, centers, results);
    else if (x.dtype == WK_I64 && kind <= FOLD_NONZEROS)
        fold_wholes(kind, x, results);
    else
        fold_reals(kind, x, centers, results);
}

static void fold_any(fold kind, const block *x, const number *centers, number *results) {
#define FOLD_CASE(name)                                                                                                \
    case name:                                                                                                         \
        fold_as(name, *x, centers, results);                                                                           \
        break;

    switch (kind) { FOLDS(FOLD_CASE) }
#undef FOLD_CASE
}

// Few packed columns would leave most lanes idle, so each NARROW rows are folded as one wide row.
static void fold_narrow(fold kind, block x, const number *centers, number *results) {
    number wide_centers[NARROW * NARROW];
    number wide_results[NARROW * NARROW];
    const block wide = {x.data, x.dtype, true, NARROW * x.lines, x.length / NARROW, NARROW * x.lines};
    for (int64_t i = 0; centers && i < wide.lines; i++) wide_centers[i] = centers[i % x.lines];
    fold_any(kind, &wide, centers ? wide_centers : NULL, wide_results);

    x.data = (const char *)x.data + wide.length * wide.stride * element_bytes(x.dtype);
    x.length %= NARROW;
    fold_any(kind, &x, centers, results);
    for (int64_t row = 0; row < NARROW; row++)
        for (int64_t i = 0; i < x.lines; i++)
            // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the first fold wrote NARROW * x.lines results
            results[i].real = merge_reals(kind, results[i].real, wide_results[row * x.lines + i].real);
}

void ISA(fold_block)(fold kind, const block *x, const number *centers, number *results) {
    if (x->columns && x->length / 2 >= NARROW && is_narrow(x->dtype, x->lines, x->stride))
        fold_narrow(kind, *x, centers, results);
    else
        fold_any(kind, x, centers, results);
}

// A line with a NaN is only ever searched for that.
INLINE ints matches(floats x, floats wanted) {
    return (x == wanted) | is_nan(x);
}

static int32_t find_in_row(const float *x, int64_t length, float wanted) {
    int64_t i = 0;
    while (i + LANES < length && !any(matches(load(x + i), splat(wanted)))) i += LANES;
    while (i + 1 < length && x[i] != wanted && !isnan(x[i])) i++;
    return (int32_t)i;
}

// Goes backward, so that the first match is the last to be noted.
static void find_in_columns(block x, const number *wanted, int32_t *positions) {
    _Alignas(CACHE_LINE) float values[BLOCK_LINES] = {0};
    _Alignas(CACHE_LINE) int32_t found[BLOCK_LINES] = {0};
    for (int64_t i = 0; i < x.lines; i++) values[i] = (float)wanted[i].real;

    for (int64_t row = x.length - 1; row >= 0; row--) {
        const float *data = (const float *)x.data + row * x.stride;
        const floats here = (floats)((ints){0} + (int32_t)row);
        for (int64_t i = 0; i < x.lines; i += LANES) {
            const ints hit = matches(load_until(WK_F32, data, i, x.lines), load(values + i));
            store(found + i, choose(hit, here, load(found + i)));
        }
    }
    memcpy(positions, found, (size_t)x.lines * sizeof *found);
}

static int32_t find_number(const number *x, int64_t step, block shape, number wanted) {
    int32_t i = 0;
    if (shape.dtype == WK_I64)
        while (i + 1 < shape.length && x[i * step].whole != wanted.whole) i++;
    else
        while (i + 1 < shape.length && x[i * step].real != wanted.real && !isnan(x[i * step].real)) i++;
    return i;
}

void ISA(find_in_block)(const block *x, const number *wanted, int32_t *positions) {
    if (x->dtype == WK_F32 && x->columns) {
        find_in_columns(*x, wanted, positions);
        return;
    }

    for (int64_t i = 0; i < x->lines; i++) {
        const int64_t first = x->columns ? i : i * x->stride;
        positions[i] = x->dtype == WK_F32
                           ? find_in_row((const float *)x->data + first, x->length, (float)wanted[i].real)
                           : find_number((const number *)x->data + first, x->columns ? x->stride : 1, *x, wanted[i]);
    }
}
