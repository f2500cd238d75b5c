// UNIFORM, NORMAL, RANDINT and DROPOUT. Philox fills a batch with words. The GPUs' own source turns those into values,
// in plain loops that the compiler makes vectors of.
#include <math.h>

#include "cpu/kernels/runs.h"
#include "gpu/kernels/random_stream.h"

static inline uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#define Real double
#define Word uint64_t
#define Signed int64_t
#define NAMED(name) f64_##name
#define REAL_BITS double_bits
#define REAL_FROM double_from_bits
#include "gpu/kernels/random_reals.h"
#undef Real
#undef Word
#undef Signed
#undef NAMED
#undef REAL_BITS
#undef REAL_FROM

#define Real float
#define Word uint32_t
#define Signed int32_t
#define NAMED(name) f32_##name
#define REAL_BITS wk_float_bits
#define REAL_FROM wk_float_from_bits
#define fma fmaf
#define sqrt sqrtf
#include "gpu/kernels/random_reals.h"

enum { BLOCKS = 64, WORDS = 4 * BLOCKS, BATCH_CYCLES = 600 };

// Each round waits for the last, so this many vectors go through them side by side.
enum { CHAINS = REGISTERS / 8 };

// Random words, and then the values that are made from them.
typedef union batch {
    uint32_t words[WORDS];
    uint64_t long_words[WORDS / 2];
    float f32[WORDS];
    double f64[WORDS / 2];
} batch;

typedef struct draw_job {
    const wk_call *call;
    uint64_t seed;
    uint64_t counter;
    int64_t count;
    int per_block;
    wk_dtype made; // f32, f64 or i64
} draw_job;

INLINE void mix(word_pairs x[4], const word_pairs keys[2]) {
    const word_pairs first = multiply_wide(x[0], WK_PHILOX_FIRST_FACTOR);
    const word_pairs second = multiply_wide(x[2], WK_PHILOX_SECOND_FACTOR);
    x[0] = second >> 32 ^ (x[1] ^ keys[0]);
    x[1] = second;
    x[2] = first >> 32 ^ (x[3] ^ keys[1]);
    x[3] = first;
}

// A lane holds one block, with each word in the lower half of a pair. The upper halves hold anything.
static void make_words(batch *values, int blocks, uint64_t seed, uint64_t counter) {
    word_pairs keys[WK_PHILOX_ROUNDS][2];
    for (uint32_t turn = 0; turn < WK_PHILOX_ROUNDS; turn++)
        for (int i = 0; i < 2; i++) keys[turn][i] = (word_pairs)((words){0} + wk_philox_key(seed, turn, i));

    word_pairs counters = ((word_pairs)lane_numbers() >> 33) + counter;
    for (int64_t block = 0; block < blocks;) {
        word_pairs x[CHAINS][4];
        UNROLLED for (int i = 0; i < CHAINS; i++, counters += LANES / 2) {
            x[i][0] = counters;
            x[i][1] = counters >> 32;
            x[i][2] = x[i][3] = (word_pairs){0};
        }

        UNROLLED for (int turn = 0; turn < WK_PHILOX_ROUNDS; turn++) {
            UNROLLED for (int i = 0; i < CHAINS; i++) mix(x[i], keys[turn]);
        }

        UNROLLED for (int i = 0; i < CHAINS; i++, block += LANES / 2) {
            const floats even = (floats)((x[i][0] & UINT32_MAX) | x[i][2] << 32);
            const floats odd = (floats)((x[i][1] & UINT32_MAX) | x[i][3] << 32);
            store(values->words + 4 * block, zip_low(even, odd));
            store(values->words + 4 * block + LANES, zip_high(even, odd));
        }
    }
}

// A loop with calls in it would not become vectors.
#define FLATTENED __attribute__((flatten))

FLATTENED static void make_f32(batch *values, int count, const wk_call *call) {
    const wk_shape_attributes *how = &call->attributes.shape;
    const float scale = wk_float_from_bits((uint32_t)how->draw.scale);
    const float shift = wk_float_from_bits((uint32_t)how->draw.shift);
    const float lowest = wk_float_from_bits((uint32_t)how->draw.lowest);
    const float highest = wk_float_from_bits((uint32_t)how->draw.highest);

    if (call->op == WK_OP_UNIFORM) {
        for (int i = 0; i < count; i++) values->f32[i] = f32_uniform(values->words[i], scale, shift, lowest, highest);
        return;
    }
    for (int i = 0; i < count; i += 2) {
        const f32_pair two = f32_normal(values->words[i], values->words[i + 1], scale, shift);
        values->f32[i] = two.first;
        values->f32[i + 1] = two.second;
    }
}

FLATTENED static void make_f64(batch *values, int count, const wk_call *call) {
    const wk_shape_attributes *how = &call->attributes.shape;
    const double scale = double_from_bits(how->draw.scale);
    const double shift = double_from_bits(how->draw.shift);
    const double lowest = double_from_bits(how->draw.lowest);
    const double highest = double_from_bits(how->draw.highest);

    if (call->op == WK_OP_UNIFORM) {
        for (int i = 0; i < count; i++)
            values->f64[i] = f64_uniform(values->long_words[i], scale, shift, lowest, highest);
        return;
    }
    for (int i = 0; i < count; i += 2) {
        const f64_pair two = f64_normal(values->long_words[i], values->long_words[i + 1], scale, shift);
        values->f64[i] = two.first;
        values->f64[i + 1] = two.second;
    }
}

FLATTENED static void make_integers(batch *values, int count, const wk_call *call) {
    const uint64_t range = call->attributes.shape.draw.scale;
    const uint64_t low = call->attributes.shape.draw.shift;

    if (wk_range_is_narrow(range)) {
        for (int i = 0; i < count; i++) {
            const uint64_t word = values->long_words[i];
            values->long_words[i] = low + wk_narrow_integer((uint32_t)word, (uint32_t)(word >> 32), range);
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const unsigned __int128 lower = (unsigned __int128)values->long_words[2 * i] * range;
        values->long_words[i] =
            low + (uint64_t)(((lower >> 64) + (unsigned __int128)values->words[4 * i + 2] * range) >> 32);
    }
}

static bool draw_task(const void *context, int64_t begin, int64_t end) {
    const draw_job *job = context;
    const wk_view *out = job->call->outputs[0];

    for (int64_t item = begin; item < end; item++) {
        const int64_t first = item * BLOCKS * job->per_block;
        const int count = (int)least((int64_t)BLOCKS * job->per_block, job->count - first);

        _Alignas(CACHE_LINE) batch values;
        make_words(&values, (int)divide_up(count, job->per_block), job->seed, job->counter + (uint64_t)item * BLOCKS);
        (job->made == WK_F32 ? make_f32 : job->made == WK_F64 ? make_f64 : make_integers)(&values, count, job->call);
        copy_packed(element_at(out, first), out->dtype, &values, job->made, count);
    }
    return true;
}

wk_status ISA(draw)(const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_view *generator = call->outputs[1];
    uint64_t *counter = (uint64_t *)element_at(generator, generator->strides[0]);

    draw_job job = {call, *(const uint64_t *)element_at(generator, 0), *counter, wk_view_numel(out), 4, WK_F32};
    if (call->op == WK_OP_RANDINT) {
        job.per_block = 1 + wk_range_is_narrow(call->attributes.shape.draw.scale);
        job.made = WK_I64;
    } else if (out->dtype == WK_F64) {
        job.per_block = 2;
        job.made = WK_F64;
    }

    const int64_t blocks = divide_up(job.count, job.per_block);
    *counter += (uint64_t)blocks;
    return wk_parallel(draw_task, &job, divide_up(blocks, BLOCKS), BATCH_CYCLES);
}

static bool dropout_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_dtype dtype = call->inputs[0]->dtype;
    const uint64_t *generator = (const uint64_t *)element_at(call->inputs[1], 0);
    const int32_t threshold = (int32_t)call->attributes.loss.dropout.threshold;
    const double scale = call->attributes.loss.dropout.scale;

    for (int64_t item = begin; item < end; item++) {
        const int64_t count = least(WORDS, call->inputs[0]->sizes[0] - item * WORDS);
        const void *x = element_at(call->inputs[0], item * WORDS);
        void *out = element_at(call->outputs[0], item * WORDS);

        _Alignas(CACHE_LINE) batch values;
        make_words(&values, BLOCKS, generator[0], generator[1] + (uint64_t)item * BLOCKS);
        for (int64_t i = 0; dtype == WK_F64 && i < count; i++)
            ((double *)out)[i] = ((const double *)x)[i] * ((int32_t)(values.words[i] >> 8) >= threshold ? scale : 0);
        for (int64_t i = 0; dtype != WK_F64 && i < count; i += LANES) {
            const ints kept = (ints)((words)load(values.words + i) >> 8) >= threshold;
            store_until(dtype, out, i, count,
                        load_until(dtype, x, i, count) * choose(kept, splat((float)scale), splat(0)));
        }
    }
    return true;
}

wk_status ISA(dropout)(const wk_call *call) {
    const int64_t count = call->inputs[0]->sizes[0];
    const wk_view *generator = call->outputs[1];
    if (generator)
        *(uint64_t *)element_at(generator, generator->strides[0]) =
            *(const uint64_t *)element_at(call->inputs[1], 1) + (uint64_t)divide_up(count, 4);
    return wk_parallel(dropout_task, call, divide_up(count, WORDS), BATCH_CYCLES);
}
