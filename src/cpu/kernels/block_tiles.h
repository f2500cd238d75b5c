// The routines of block_product.h. The includer names their table ROUTINES.
//
// A lane is a row of the weight, and x's codes are broadcast four at a time. With one token, decoding and multiplying a
// strip takes less time than fetching it from memory. With many, a tile is bound by the integer multipliers.
#include "cpu/kernels/strips.h"

enum { STRIP_VECTORS = STRIP / LANES };

INLINE int32_t negated_sum(float first_pairs, float second_pairs) {
    const int32_t first = -(int32_t)first_pairs;
    const int32_t second = -(int32_t)second_pairs;
    return NARROW_SUMS ? (int32_t)(((uint32_t)first & 0xffff) | (uint32_t)second << 16) : first + second;
}

// A NaN or an infinity makes the scale NaN, and so every sum that the strip is in.
INLINE void round_strip(rounded_strip *out, wk_dtype dtype, const char *x) {
    floats values[STRIP_VECTORS];
    floats largest = {0};
    ints unordered = {0};
    UNROLLED for (int64_t i = 0; i < STRIP_VECTORS; i++) {
        values[i] = load_as(dtype, x, i * LANES);
        largest = larger(largest, magnitude(values[i]));
        unordered |= (ints)magnitude(values[i]) >= 0x7f800000;
    }
    const float peak = largest_lane(largest);
    if (any(unordered) || peak == 0) {
        *out = (rounded_strip){.scale = any(unordered) ? __builtin_nanf("") : 0};
        return;
    }

    const float rounder = 0x1.8p23f;
    floats halves[2] = {{0}, {0}};
    UNROLLED for (int64_t i = 0; i < STRIP_VECTORS; i++) {
        const floats raised = multiply_add(values[i] / peak, splat(127), splat(rounder));
        store_low_bytes((char *)out->codes + i * LANES, (words)raised);
        halves[2 * i / STRIP_VECTORS] += raised - rounder;
    }

    const ints first = (lane_numbers() & 2) == 0;
    const floats zero = {0};
    const floats sums = sum_lanes_of_four(choose(first, halves[0], zero), choose(first, zero, halves[0]),
                                          choose(first, halves[1], zero), choose(first, zero, halves[1]));
    out->scale = peak / 127;
    out->sums[1] = sums[0] + sums[1];
    out->sums[2] = sums[2] + sums[3];
    out->sums[0] = out->sums[1] + out->sums[2];
    out->negated_sums[0] = negated_sum(sums[0] + sums[2], sums[1] + sums[3]);
    out->negated_sums[1] = negated_sum(sums[0], sums[1]);
    out->negated_sums[2] = negated_sum(sums[2], sums[3]);
}

static void round_strips(rounded_strip *out, int64_t step, const char *x, wk_dtype dtype, int64_t count) {
    for (int64_t i = 0; i < count; i++) round_strip(out + i * step, dtype, x + i * STRIP * float_bytes(dtype));
}

INLINE words everywhere(int32_t word) {
    return (words){0} + (uint32_t)word;
}

// A group's sum starts from what centring its codes takes away.
INLINE ints first_sum(strip_form form, const rounded_strip *x, int group) {
    if (form.centre_bits == 0) return (ints){0};
    return doubled_sum((ints)everywhere(x->negated_sums[form.groups - 1 + group]), form.centre_bits);
}

INLINE ints next_sum(strip_form form, ints sum, words codes, words x) {
    return form.is_signed ? dot_signed_bytes(sum, codes, x) : dot_bytes(sum, codes, x);
}

INLINE floats add_group(strip_form form, floats total, ints sum, scaling by, const rounded_strip *x, int group) {
    const floats dot = as_floats((words)(form.is_signed ? sum : whole_sum(sum)));
    const floats scaled =
        form.shifted ? multiply_add(dot, by.scale, by.shift * x->sums[form.groups - 1 + group]) : dot * by.scale;
    return multiply_add(scaled, splat(x->scale), total);
}

INLINE floats dot_block(wk_dtype dtype, floats total, const char *block, const rounded_strip *x, int64_t ahead) {
    const strip_form form = form_of(dtype);
    const int64_t strips = block_values(dtype) / STRIP;
    const int64_t lines = divide_up(block_bytes(dtype) * LANES, CACHE_LINE);
    const int group_words = STRIP_WORDS / form.groups;

    const scaling whole = block_scaling(dtype, block);
    UNROLLED for (int64_t s = 0; s < strips; s++) {
        // The compiler would move all of a block's prefetches to its start, more than the CPU can have under way.
        __asm__ volatile("" : "+r"(block), "+r"(x));
        UNROLLED for (int64_t i = 0; i < divide_up(lines, strips); i++) {
            const int64_t line = s * lines / strips + i;
            if (line < (s + 1) * lines / strips) __builtin_prefetch(block + ahead + line * CACHE_LINE);
        }

        UNROLLED for (int g = 0; g < form.groups; g++) {
            ints sum = first_sum(form, x + s, g);
            UNROLLED for (int i = 0; i < group_words; i++) {
                const int word = g * group_words + i;
                sum = next_sum(form, sum, codes_at(dtype, block, s, word), everywhere(x[s].codes[word]));
            }
            total = add_group(form, total, sum, group_scaling(dtype, block, whole, s * form.groups + g), x + s, g);
        }
    }
    return total;
}

INLINE void dot_panels(wk_dtype dtype, const dot_product *products, int64_t count, int64_t strips) {
    const int64_t bytes = block_bytes(dtype) * LANES;

    // A block's fields are not read in order, so the distance is counted from its end.
    const int64_t ahead = bytes + (reads_one_stream() ? LONE_STREAM_AHEAD : STREAM_AHEAD);
    for (int64_t s = 0, offset = 0; s < strips; s += block_values(dtype) / STRIP, offset += bytes)
        for (const dot_product *each = products; each < products + count; each++)
            store(each->sums, dot_block(dtype, load(each->sums), each->panel + offset, each->x + s, ahead));
}

INLINE void widen_panel(wk_dtype dtype, wide_strip *out, const char *block, int64_t count) {
    const strip_form form = form_of(dtype);
    const int64_t strips = block_values(dtype) / STRIP;

    for (; count > 0; count -= strips, block += block_bytes(dtype) * LANES) {
        const scaling whole = block_scaling(dtype, block);
        UNROLLED for (int64_t s = 0; s < strips; s++, out += TILE_PANELS) {
            UNROLLED for (int i = 0; i < STRIP_WORDS; i++) out->codes[i] = codes_at(dtype, block, s, i);
            UNROLLED for (int g = 0; g < form.groups; g++) {
                const scaling by = group_scaling(dtype, block, whole, s * form.groups + g);
                out->scalings[g][0] = by.scale;
                if (form.shifted) out->scalings[g][1] = by.shift;
            }
        }
    }
}

typedef floats tile_totals[TILE_TOKENS][TILE_PANELS];

INLINE void multiply_group(strip_form form, tile_totals totals, const wide_strip *weights, const rounded_strip *x,
                           int g) {
    const int group_words = STRIP_WORDS / form.groups;
    ints sums[TILE_TOKENS][TILE_PANELS];
    UNROLLED for (int t = 0; t < TILE_TOKENS; t++) UNROLLED for (int p = 0; p < TILE_PANELS; p++) sums[t][p] =
        first_sum(form, x + t, g);

    UNROLLED for (int i = 0; i < group_words; i++) {
        const int word = g * group_words + i;
        UNROLLED for (int t = 0; t < TILE_TOKENS; t++) UNROLLED for (int p = 0; p < TILE_PANELS; p++) sums[t][p] =
            next_sum(form, sums[t][p], weights[p].codes[word], everywhere(x[t].codes[word]));
    }

    UNROLLED for (int t = 0; t < TILE_TOKENS; t++) {
        UNROLLED for (int p = 0; p < TILE_PANELS; p++) {
            const scaling by = {weights[p].scalings[g][0], form.shifted ? weights[p].scalings[g][1] : splat(0)};
            totals[t][p] = add_group(form, totals[t][p], sums[t][p], by, x + t, g);
        }
    }
}

INLINE void fetch_upcoming(const slab_product *slab, int64_t step) {
    const int64_t end = (step + 1) * slab->fetch_bytes;
    for (int64_t at = (step * slab->fetch_bytes + CACHE_LINE - 1) & -CACHE_LINE; at < end; at += CACHE_LINE)
        UNROLLED for (int p = 0; p < TILE_PANELS; p++) __builtin_prefetch(slab->upcoming[p] + at, 0, 2);
}

INLINE void multiply_tiles(strip_form form, const slab_product *slab) {
    for (int64_t tile = 0; tile < slab->tiles; tile++) {
        const rounded_strip *x = slab->x + tile * slab->tile_stride;
        float *sums = slab->sums + tile * TILE_TOKENS * SUMS_STRIDE;

        tile_totals totals;
        UNROLLED for (int64_t t = 0; t < TILE_TOKENS; t++) UNROLLED for (int64_t p = 0; p < TILE_PANELS; p++)
            totals[t][p] = load(sums + t * SUMS_STRIDE + p * LANES);

        for (int64_t s = 0; s < slab->strips; s++) {
            fetch_upcoming(slab, tile * slab->strips + s);
            UNROLLED for (int g = 0; g < form.groups; g++)
                multiply_group(form, totals, slab->weights + s * TILE_PANELS, x + s * TILE_TOKENS, g);
        }

        UNROLLED for (int64_t t = 0; t < TILE_TOKENS; t++) UNROLLED for (int64_t p = 0; p < TILE_PANELS; p++)
            store(sums + t * SUMS_STRIDE + p * LANES, totals[t][p]);
    }
}

#define DEFINE_ROUTINES(id, name, values)                                                                              \
    static void dot_##name(const dot_product *products, int64_t count, int64_t strips) {                               \
        dot_panels(WK_##id, products, count, strips);                                                                  \
    }                                                                                                                  \
    static void widen_##name(wide_strip *out, const char *panel, int64_t count) {                                      \
        widen_panel(WK_##id, out, panel, count);                                                                       \
    }                                                                                                                  \
    static void multiply_##name(const slab_product *slab) {                                                            \
        multiply_tiles(form_of(WK_##id), slab);                                                                        \
    }
WK_BLOCK_TYPES(DEFINE_ROUTINES)

#define LIST_ROUTINES(id, name, values) {dot_##name, widen_##name, multiply_##name},
const block_routines ROUTINES = {round_strips, {WK_BLOCK_TYPES(LIST_ROUTINES)}};
