// A radix sort from the lowest digit up, over just the bits in which the keys differ. A few items are instead placed by
// counting those that go before each, a vector at a time.
#include "cpu/kernels/sort.h"

enum {
    FEW_ITEMS = 16 * LANES,
    MANY_ITEMS = 4096, // enough to pay for the counters of wide digits
    NARROW_DIGIT = 8,
    WIDE_DIGIT = 11,
    MAX_PASSES = 32 / NARROW_DIGIT,
    BATCH = 4, // items that are all read before any is stored, which lets their counters overlap
};

static void sort_by_counting(const item *items, item *sorted, int count) {
    int32_t keys[FEW_ITEMS + LANES];
    for (int i = 0; i < count; i++) keys[i] = (int32_t)(items[i].key ^ 0x80000000);
    store(keys + count, splat(0));

    for (int first = 0; first < count; first += LANES) {
        const ints own = (ints)load(keys + first);
        const int end = (int)least(first + LANES, count);

        // A comparison that holds is -1. Of equal keys, those that came earlier go first.
        ints places = (ints){0} + first;
        for (int i = 0; i < first; i++) places += keys[i] > own;
        for (int i = first; i < end; i++) places -= (keys[i] < own) | ((keys[i] == own) & (i - first < lane_numbers()));
        for (int i = end; i < count; i++) places -= keys[i] < own;

        for (int i = first; i < end; i++) sorted[places[i - first]] = items[i];
    }
}

INLINE item *sort_by_digits(item *items, item *spare, int64_t count, int lowest_bit, int digit_bits, int passes) {
    const uint32_t mask = (1U << digit_bits) - 1;
    uint32_t places[MAX_PASSES][(1 << WIDE_DIGIT) + 5 * CACHE_LINE / 4]; // padded, so that rows do not alias
    for (int pass = 0; pass < passes; pass++) memset(places[pass], 0, sizeof **places << digit_bits);

    for (int64_t i = 0; i < count; i++) {
        const uint32_t key = items[i].key >> lowest_bit;
        UNROLLED for (int pass = 0; pass < passes; pass++) places[pass][key >> pass * digit_bits & mask]++;
    }

    uint32_t totals[MAX_PASSES] = {0};
    for (uint32_t digit = 0; digit <= mask; digit++) {
        UNROLLED for (int pass = 0; pass < passes; pass++) {
            const uint32_t size = places[pass][digit];
            places[pass][digit] = totals[pass];
            totals[pass] += size;
        }
    }

    for (int pass = 0; pass < passes; pass++) {
        const int shift = lowest_bit + pass * digit_bits;
        int64_t i = 0;
        for (; i + BATCH <= count; i += BATCH) {
            item moved[BATCH];
            uint32_t to[BATCH];
            UNROLLED for (int j = 0; j < BATCH; j++) moved[j] = items[i + j];
            UNROLLED for (int j = 0; j < BATCH; j++) to[j] = places[pass][moved[j].key >> shift & mask]++;
            UNROLLED for (int j = 0; j < BATCH; j++) spare[to[j]] = moved[j];
        }
        for (; i < count; i++) spare[places[pass][items[i].key >> shift & mask]++] = items[i];

        item *emptied = items;
        items = spare;
        spare = emptied;
    }
    return items;
}

item *ISA(sort_items)(item *items, item *spare, int64_t count) {
    uint32_t differing = 0;
    for (int64_t i = 0; i < count; i++) differing |= items[i].key ^ items[0].key;
    if (differing == 0) return items;

    if (count <= FEW_ITEMS) {
        sort_by_counting(items, spare, (int)count);
        return spare;
    }

    const int lowest_bit = __builtin_ctz(differing);
    const int bits = 32 - __builtin_clz(differing) - lowest_bit;
    const int passes = (int)divide_up(bits, count < MANY_ITEMS ? NARROW_DIGIT : WIDE_DIGIT);
    const int digit_bits = (int)divide_up(bits, passes);
    switch (passes) {
    case 1:
        return sort_by_digits(items, spare, count, lowest_bit, digit_bits, 1);
    case 2:
        return sort_by_digits(items, spare, count, lowest_bit, digit_bits, 2);
    case 3:
        return sort_by_digits(items, spare, count, lowest_bit, digit_bits, 3);
    default:
        return sort_by_digits(items, spare, count, lowest_bit, digit_bits, MAX_PASSES);
    }
}
