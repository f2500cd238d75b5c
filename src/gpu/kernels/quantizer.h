// Choosing a block's scales and codes, and writing its bytes. Metal reads this with one block to a thread, and C with
// one block in each lane of a vector, so no branch depends on a value. The includer includes blocks.h, and defines:
//
//   Reals, Ints                  f32 and i32, or vectors of them
//   LOCAL                        the address space of a thread's own arrays
//   all_of(x)                    the float x as Reals
//   pick(condition, yes, no)     of Reals
//   larger(a, b), smaller(a, b), magnitude(x), square_root(x)
//   nearest(x)                   the nearest whole number, for x under 2^22
//   as_ints(x)                   a whole number as Ints
//   as_half(x), half_bits(x)     x rounded to f16: as Reals, and its bits as Ints
//
// Each group of values is fitted alone first: its range is spread over the codes in several ways, and each way's
// scale and shift are solved for by least squares. In a long block the best fits then set the block's two f16, and
// each group tries the integers around its fit. Errors count for more at large values, which a model leans on most.
#ifndef WICK_GPU_KERNELS_QUANTIZER_H
#define WICK_GPU_KERNELS_QUANTIZER_H

#define WK_LARGEST_HALF 65504.0f

enum { WK_MOST_GROUPS = 16, WK_LARGEST_BLOCK_BYTES = sizeof(wk_q6_k), WK_SPREADS = 16, WK_OVERREACHES = 5 };

typedef struct wk_block_format {
    int groups;
    int group; // its values
    float lowest_code;
    float highest_code;
    float lowest_factor; // both are 1 in a short block
    float highest_factor;
    float spread_step;   // how many codes lie between the spreads that are tried
    bool weighs_squares; // for the type of output layers, whose largest values meet the largest inputs
} wk_block_format;

// A value is scale * code + shift.
typedef struct wk_fit {
    Reals scale;
    Reals shift;
} wk_fit;

typedef struct wk_group {
    LOCAL const Reals *values;
    Reals weights[WK_SHORT_BLOCK];
} wk_group;

typedef struct wk_block_choice {
    Reals scale;
    Reals least;
    Ints factors[WK_MOST_GROUPS];
    Ints drops[WK_MOST_GROUPS];
    Ints codes[WK_LONG_BLOCK];
} wk_block_choice;

static inline wk_block_format wk_format_of_block(int type) {
    const wk_block_format formats[WK_BLOCK_TYPE_COUNT] = {
        {1, 32, -8.0f, 7.0f, 1.0f, 1.0f, 0.15f, false},      // Q4_0
        {1, 32, 0.0f, 15.0f, 1.0f, 1.0f, 0.17f, false},      // Q4_1
        {1, 32, -16.0f, 15.0f, 1.0f, 1.0f, 0.2f, false},     // Q5_0
        {1, 32, 0.0f, 31.0f, 1.0f, 1.0f, 0.22f, false},      // Q5_1
        {1, 32, -127.0f, 127.0f, 1.0f, 1.0f, 0.3f, false},   // Q8_0
        {16, 16, 0.0f, 3.0f, 0.0f, 15.0f, 0.14f, false},     // Q2_K
        {16, 16, -4.0f, 3.0f, -32.0f, 31.0f, 0.13f, false},  // Q3_K
        {8, 32, 0.0f, 15.0f, 0.0f, 63.0f, 0.17f, false},     // Q4_K
        {8, 32, 0.0f, 31.0f, 0.0f, 63.0f, 0.22f, false},     // Q5_K
        {16, 16, -32.0f, 31.0f, -128.0f, 127.0f, 0.3f, true} // Q6_K
    };
    return formats[type];
}

static inline bool wk_has_shift(wk_block_format format) {
    return format.lowest_code == 0.0f;
}

static inline Reals wk_within(Reals x, float low, float high) {
    return smaller(larger(x, all_of(low)), all_of(high));
}

// 0 where the divisor is too small to matter to any f16.
static inline Reals wk_ratio(Reals x, Reals divisor) {
    return pick(magnitude(divisor) > 1e-20f, x / divisor, all_of(0.0f));
}

// Nearly half a step is added to a subnormal, where rounding down would put the largest values out of reach.
static inline Reals wk_half_scale(Reals x) {
    const Reals size = as_half(smaller(magnitude(x) + 2.9e-8f, all_of(WK_LARGEST_HALF)));
    return pick(x < 0.0f, -size, size);
}

static inline Reals wk_code_for(wk_block_format format, Reals value, Reals shift, Reals inverse_scale) {
    return nearest(wk_within((value - shift) * inverse_scale, format.lowest_code, format.highest_code));
}

static inline void wk_weigh(wk_block_format format, LOCAL const Reals *values, LOCAL wk_group *group) {
    Reals squares = all_of(0.0f);
    for (int i = 0; i < format.group; i++) squares += values[i] * values[i];

    const Reals unit = wk_ratio(all_of(1.0f), square_root(squares / (float)format.group));
    group->values = values;
    for (int i = 0; i < format.group; i++) {
        const Reals size = magnitude(values[i]) * unit;
        group->weights[i] = format.weighs_squares ? 0.3f + size * size : 1.0f + size;
    }
}

static inline Reals wk_error_of(wk_block_format format, LOCAL const wk_group *group, wk_fit fit) {
    const Reals inverse = wk_ratio(all_of(1.0f), fit.scale);
    Reals error = all_of(0.0f);
    for (int i = 0; i < format.group; i++) {
        const Reals value = group->values[i];
        const Reals miss = fit.scale * wk_code_for(format, value, fit.shift, inverse) + fit.shift - value;
        error += group->weights[i] * miss * miss;
    }
    return error;
}

// The best fit for the codes that `guess` gives, in a format that the stored scales can hold. It is solved for as a
// change to the guess, whose small misses keep the sums from cancelling.
static inline wk_fit wk_refit(wk_block_format format, LOCAL const wk_group *group, wk_fit guess, LOCAL Reals *error) {
    const Reals inverse = wk_ratio(all_of(1.0f), guess.scale);
    Reals total = all_of(0.0f);
    Reals codes = total;
    Reals squares = total;
    Reals misses = total;
    Reals products = total;
    Reals before = total;
    for (int i = 0; i < format.group; i++) {
        const Reals weight = group->weights[i];
        const Reals code = wk_code_for(format, group->values[i], guess.shift, inverse);
        const Reals miss = group->values[i] - guess.shift - guess.scale * code;
        total += weight;
        codes += weight * code;
        squares += weight * code * code;
        misses += weight * miss;
        products += weight * code * miss;
        before += weight * miss * miss;
    }

    Reals rise = all_of(0.0f);
    if (wk_has_shift(format)) {
        const Reals determinant = total * squares - codes * codes;
        rise = pick(determinant > 0.25f * total, (squares * misses - codes * products) / determinant, rise);
        if (format.groups > 1) rise = smaller(rise, -guess.shift);
    }
    const Reals growth = wk_ratio(products - rise * codes, squares);

    *error = before - growth * (products - rise * codes) - rise * (2.0f * misses - rise * total);
    const wk_fit fit = {guess.scale + growth, guess.shift + rise};
    return fit;
}

static inline void wk_keep_better(LOCAL wk_fit *best, LOCAL Reals *least_error, wk_fit fit, Reals error) {
    best->scale = pick(error < *least_error, fit.scale, best->scale);
    best->shift = pick(error < *least_error, fit.shift, best->shift);
    *least_error = pick(error < *least_error, error, *least_error);
}

static inline wk_fit wk_fit_group(wk_block_format format, LOCAL const wk_group *group) {
    Reals low = group->values[0];
    Reals high = low;
    for (int i = 1; i < format.group; i++) {
        low = smaller(low, group->values[i]);
        high = larger(high, group->values[i]);
    }
    if (format.groups > 1) low = smaller(low, all_of(0.0f));

    // Without a shift, the largest value goes to the lowest code, which reaches furthest.
    const bool shifted = wk_has_shift(format);
    const Reals range = shifted ? high - low : pick(high > -low, -high, -low);
    const float reach = shifted ? format.highest_code : -format.lowest_code;

    wk_fit best = {range / reach, shifted ? low : all_of(0.0f)};
    Reals least_error = wk_error_of(format, group, best);
    Reals error;
    for (int spread = 0; spread < WK_SPREADS; spread++) {
        const float extra = (float)(WK_OVERREACHES - spread) * format.spread_step;
        wk_fit guess = {range / (reach + extra), all_of(0.0f)};

        // The codes are centred on the range, or a third of a step to either side.
        if (shifted) guess.shift = low + guess.scale * (extra / 2.0f + (float)(spread % 3 - 1) / 3.0f);

        const wk_fit fit = wk_refit(format, group, guess, &error);
        wk_keep_better(&best, &least_error, fit, error);
    }
    return wk_refit(format, group, best, &error);
}

static inline void wk_choose_codes(wk_block_format format, LOCAL const Reals *values, wk_fit fit, LOCAL Ints *codes) {
    const Reals inverse = wk_ratio(all_of(1.0f), fit.scale);
    for (int i = 0; i < format.group; i++) codes[i] = as_ints(wk_code_for(format, values[i], fit.shift, inverse));
}

static inline void wk_choose_short(wk_block_format format, LOCAL const Reals *values, LOCAL wk_block_choice *choice) {
    wk_group group;
    wk_weigh(format, values, &group);
    wk_fit fit = wk_fit_group(format, &group);

    // What the shift cannot hold is left to the scale.
    const Reals shift = as_half(wk_within(fit.shift, -WK_LARGEST_HALF, WK_LARGEST_HALF));
    const Reals excess = fit.shift - shift;
    fit.scale = wk_half_scale(pick(fit.shift > WK_LARGEST_HALF, fit.scale + excess / format.highest_code, fit.scale));
    fit.shift = shift;

    choice->scale = fit.scale;
    choice->least = fit.shift;
    wk_choose_codes(format, values, fit, choice->codes);
}

// The factor, as `scale`, and the drop, as `shift`, that come closest to the group's values.
static inline wk_fit wk_choose_integers(wk_block_format format, LOCAL const wk_group *group, wk_fit ideal,
                                        LOCAL const wk_block_choice *choice) {
    const float steps[] = {0.0f, -1.0f, 1.0f};
    const Reals factor = wk_ratio(ideal.scale, choice->scale);
    const Reals drop = wk_ratio(-ideal.shift, choice->least);

    wk_fit best = {all_of(0.0f), all_of(0.0f)};
    Reals least_error = all_of(3e38f);
    for (int i = 0; i < (wk_has_shift(format) ? 9 : 3); i++) {
        const wk_fit integers = {nearest(wk_within(factor + steps[i % 3], format.lowest_factor, format.highest_factor)),
                                 nearest(wk_within(drop + steps[i / 3], 0.0f, format.highest_factor))};
        const wk_fit fit = {choice->scale * integers.scale, -choice->least * integers.shift};
        wk_keep_better(&best, &least_error, integers, wk_error_of(format, group, fit));
    }
    return best;
}

static inline void wk_choose_long(wk_block_format format, LOCAL const Reals *values, LOCAL wk_block_choice *choice) {
    wk_group group;
    wk_fit fits[WK_MOST_GROUPS];
    Reals widest = all_of(0.0f);
    Reals deepest = all_of(0.0f);
    for (int g = 0, first = 0; g < format.groups; g++, first += format.group) {
        wk_weigh(format, values + first, &group);
        fits[g] = wk_fit_group(format, &group);
        widest = pick(magnitude(fits[g].scale) > magnitude(widest), fits[g].scale, widest);
        deepest = larger(deepest, -fits[g].shift);
    }
    choice->scale = wk_half_scale(widest / (wk_has_shift(format) ? format.highest_factor : format.lowest_factor));
    choice->least = wk_half_scale(deepest / format.highest_factor);

    for (int g = 0, first = 0; g < format.groups; g++, first += format.group) {
        wk_weigh(format, values + first, &group);
        const wk_fit integers = wk_choose_integers(format, &group, fits[g], choice);
        const wk_fit fit = {choice->scale * integers.scale, -choice->least * integers.shift};
        choice->factors[g] = as_ints(integers.scale);
        choice->drops[g] = as_ints(integers.shift);
        wk_choose_codes(format, values + first, fit, choice->codes + first);
    }
}

// The writers below append to `bytes`, of which only the low eight bits count, and return where the next one goes.

static inline LOCAL Ints *wk_put_half(LOCAL Ints *bytes, Reals value) {
    bytes[0] = half_bits(value);
    bytes[1] = bytes[0] >> 8;
    return bytes + 2;
}

// `bits` bits of each of `count` numbers, from bit `from` up, in strips of `strip` bytes.
static inline LOCAL Ints *wk_put_strips(LOCAL Ints *bytes, LOCAL const Ints *numbers, int count, int from, int bits,
                                        int strip) {
    const int mask = (1 << bits) - 1;
    for (int first = 0; first < count; first += strip * 8 / bits) {
        for (int i = first; i < first + strip; i++) {
            Ints byte = numbers[i] >> from & mask;
            for (int field = 1; field < 8 / bits; field++)
                byte |= (numbers[i + field * strip] >> from & mask) << field * bits;
            *bytes++ = byte;
        }
    }
    return bytes;
}

static inline LOCAL Ints *wk_put_six_bit_pairs(LOCAL Ints *bytes, LOCAL const wk_block_choice *choice) {
    for (int g = 0; g < 4; g++) {
        bytes[g] = choice->factors[g] | choice->factors[g + 4] >> 4 << 6;
        bytes[g + 4] = choice->drops[g] | choice->drops[g + 4] >> 4 << 6;
        bytes[g + 8] = (choice->factors[g + 4] & 15) | choice->drops[g + 4] << 4;
    }
    return bytes + 12;
}

static inline void wk_put_short(int type, LOCAL const wk_block_choice *choice, LOCAL Ints *bytes) {
    bytes = wk_put_half(bytes, choice->scale);
    if (type == WK_BLOCK_Q4_1 || type == WK_BLOCK_Q5_1) bytes = wk_put_half(bytes, choice->least);
    if (type == WK_BLOCK_Q5_0 || type == WK_BLOCK_Q5_1)
        bytes = wk_put_strips(bytes, choice->codes, WK_SHORT_BLOCK, 4, 1, 1);
    wk_put_strips(bytes, choice->codes, WK_SHORT_BLOCK, 0, type == WK_BLOCK_Q8_0 ? 8 : 4, 16);
}

static inline void wk_put_long(int type, LOCAL wk_block_choice *choice, LOCAL Ints *bytes) {
    if (type == WK_BLOCK_Q2_K) {
        for (int g = 0; g < 16; g++) *bytes++ = choice->factors[g] | choice->drops[g] << 4;
        bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 0, 2, 32);
        wk_put_half(wk_put_half(bytes, choice->scale), choice->least);
    } else if (type == WK_BLOCK_Q3_K) {
        for (int g = 0; g < 16; g++) choice->factors[g] += 32;
        bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 2, 1, 32);
        bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 0, 2, 32);
        bytes = wk_put_strips(bytes, choice->factors, 16, 0, 4, 8);
        wk_put_half(wk_put_strips(bytes, choice->factors, 16, 4, 2, 4), choice->scale);
    } else if (type == WK_BLOCK_Q6_K) {
        bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 0, 4, 64);
        bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 4, 2, 32);
        wk_put_half(wk_put_strips(bytes, choice->factors, 16, 0, 8, 16), choice->scale);
    } else {
        bytes = wk_put_six_bit_pairs(wk_put_half(wk_put_half(bytes, choice->scale), choice->least), choice);
        if (type == WK_BLOCK_Q5_K) bytes = wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 4, 1, 32);
        wk_put_strips(bytes, choice->codes, WK_LONG_BLOCK, 0, 4, 32);
    }
}

// Fills `bytes` with a block of this type for `values`, which it brings into the type's range first.
static inline void wk_quantize_block(int type, LOCAL Reals *values, LOCAL Ints *bytes) {
    const wk_block_format format = wk_format_of_block(type);
    const int count = format.groups * format.group;
    const float most = WK_LARGEST_HALF * (format.lowest_factor < 0.0f ? -format.lowest_factor : format.highest_factor);
    const float bottom = wk_has_shift(format) ? -most : most * format.lowest_code;
    const float top = wk_has_shift(format) ? most * format.highest_code : -bottom;
    for (int i = 0; i < count; i++)
        values[i] = pick(magnitude(values[i]) >= 0.0f, wk_within(values[i], bottom, top), all_of(0.0f));

    wk_block_choice choice;
    if (format.groups == 1)
        wk_choose_short(format, values, &choice);
    else
        wk_choose_long(format, values, &choice);

    for (int i = 0; type != WK_BLOCK_Q8_0 && i < count; i++) choice.codes[i] -= (int)format.lowest_code;
    if (format.groups == 1)
        wk_put_short(type, &choice, bytes);
    else
        wk_put_long(type, &choice, bytes);
}

#endif
