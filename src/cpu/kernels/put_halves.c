// Adding by index in f16 and bf16, where each place's sum is made in f32 and rounded once. A column with few places for
// its entries keeps a sum for every place; otherwise the entries are sorted by index.
#include "cpu/kernels/put.h"
#include "cpu/kernels/sort.h"

enum { PLACES_PER_ENTRY = 8 };

INLINE float widen(wk_dtype dtype, const char *from) {
    return dtype == WK_F16 ? wk_f16_to_float(*(const uint16_t *)from) : wk_bf16_to_float(*(const uint16_t *)from);
}

INLINE void narrow(wk_dtype dtype, char *to, float value) {
    *(uint16_t *)to = dtype == WK_F16 ? wk_float_to_f16(value) : wk_float_to_bf16(value);
}

INLINE bool add_to_every_place(wk_dtype dtype, strip s) {
    const int64_t places = s.indices.size;
    float *sums = wk_scratch(WK_SCRATCH_TASK, (size_t)places * (sizeof *sums + sizeof(bool)));
    if (!sums) return false;

    bool *met = (bool *)(sums + places);
    memset(met, 0, (size_t)places);
    for (int64_t i = 0; i < places; i++) sums[i] = -0.0f; // which adding leaves no trace of

    for (int64_t entry = 0; entry < s.entries; entry++) {
        const int64_t index = index_at(s.indices, entry * s.down[INDICES]);
        sums[index] += widen(dtype, s.source + entry * s.down[SOURCE] * 2);
        met[index] = true;
    }

    for (int64_t i = 0; i < places; i++)
        if (met[i]) narrow(dtype, s.x + i * s.down[X] * 2, widen(dtype, s.x + i * s.down[X] * 2) + sums[i]);
    return true;
}

static const item *sort_entries(const strip *s, item *items) {
    for (int64_t entry = 0; entry < s->entries; entry++)
        items[entry] = (item){(uint32_t)index_at(s->indices, entry * s->down[INDICES]), (uint32_t)entry};
    item *sorted = ISA(sort_items)(items, items + s->entries, s->entries);
    if (s->indices.size <= UINT32_MAX) return sorted;

    for (int64_t i = 0; i < s->entries; i++)
        sorted[i].key = (uint32_t)(index_at(s->indices, sorted[i].position * s->down[INDICES]) >> 32);
    return ISA(sort_items)(sorted, sorted == items ? items + s->entries : items, s->entries);
}

INLINE bool add_in_runs(wk_dtype dtype, strip s) {
    item *room = wk_scratch(WK_SCRATCH_TASK, 2 * (size_t)s.entries * sizeof *room);
    if (!room) return false;

    const item *sorted = sort_entries(&s, room);
    floats sums[MAX_STRIP / LANES];
    for (int64_t next = 0; next < s.entries;) {
        const int64_t index = index_at(s.indices, sorted[next].position * s.down[INDICES]);
        char *to = s.x + index * s.down[X] * 2;
        for (int64_t i = 0; i < s.width; i += LANES) sums[i / LANES] = load_until(dtype, to, i, s.width);

        do {
            const char *from = s.source + sorted[next].position * s.down[SOURCE] * 2;
            for (int64_t i = 0; i < s.width; i += LANES) sums[i / LANES] += load_until(dtype, from, i, s.width);
        } while (++next < s.entries && index_at(s.indices, sorted[next].position * s.down[INDICES]) == index);

        for (int64_t i = 0; i < s.width; i += LANES) store_until(dtype, to, i, s.width, sums[i / LANES]);
    }
    return true;
}

// The two add in different orders, so the choice must not follow a strip's width, which follows the number of threads.
bool ISA(add_halves)(wk_dtype dtype, const strip *s) {
    if (!has_packed_rows(s) && s->indices.size <= PLACES_PER_ENTRY * s->entries)
        return dtype == WK_F16 ? add_to_every_place(WK_F16, *s) : add_to_every_place(WK_BF16, *s);
    return dtype == WK_F16 ? add_in_runs(WK_F16, *s) : add_in_runs(WK_BF16, *s);
}
