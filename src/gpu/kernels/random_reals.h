// Uniform and normal numbers from random words, in one precision. C includes this once for each, and Metal inside a
// template. The includer defines Real; Word and Signed, the integers of its size; REAL_BITS(x) and REAL_FROM(bits), the
// casts that keep bits; and NAMED(name).
//
// Every device must give the same bits. So there are only operations that IEEE 754 rounds exactly, and no product is
// added to anything except through fma, which leaves a compiler nothing to contract.

enum {
    NAMED(WORD_BITS) = 8 * sizeof(Word),
    NAMED(DIGITS) = sizeof(Real) == 4 ? 24 : 53,
    NAMED(LOG_TERMS) = sizeof(Real) == 4 ? 5 : 10,
    NAMED(TRIG_TERMS) = sizeof(Real) == 4 ? 5 : 9,
};

typedef struct NAMED(pair) {
    Real first;
    Real second;
} NAMED(pair);

// value / 2^bits. Metal has no f64 literals, so this also spells the constants.
static inline Real NAMED(fraction)(Real value, int bits) {
    return value * ((Real)1 / (Real)((uint64_t)1 << bits));
}

static inline Real NAMED(uniform)(Word word, Real scale, Real shift, Real lowest, Real highest) {
    const Real unit = NAMED(fraction)((Real)(Signed)(word >> (NAMED(WORD_BITS) - NAMED(DIGITS))), NAMED(DIGITS));
    const Real value = fma(unit, scale, shift);
    const Real raised = value < lowest ? lowest : value;
    return raised > highest ? highest : raised;
}

// sqrt(-2 log u) for a u above 0 and up to 1. With u = m 2^-n and m near 1, -log m is 2 atanh((1 - m) / (1 + m)).
static inline Real NAMED(radius)(Word word) {
    const Real log_of_four = NAMED(fraction)((Real)0x58B90BFBE8E7BCD6, 62);
    const Word root_of_half = REAL_BITS(NAMED(fraction)((Real)0x2D413CCCFE779921, 62));
    const Word bits = REAL_BITS(NAMED(fraction)((Real)(Signed)(word >> 1 | 1), NAMED(WORD_BITS) - 1));

    const Word unit = (Word)1 << (NAMED(DIGITS) - 1);
    const Word halvings = (root_of_half + unit - 1 - bits) / unit;
    const Real m = REAL_FROM(bits + halvings * unit);
    const Real s = ((Real)1 - m) / ((Real)1 + m);

    Real series = (Real)4 / (Real)(2 * NAMED(LOG_TERMS) - 1);
    for (int k = NAMED(LOG_TERMS) - 2; k >= 0; k--) series = fma(series, s * s, (Real)4 / (Real)(2 * k + 1));
    return sqrt(fma((Real)(int32_t)halvings, log_of_four, s * series));
}

// 1 / offset! - x^2 / (offset + 2)! and so on, where `square` is x^2: cos x for an offset of 0, and sin x / x for 1.
static inline Real NAMED(taylor)(Real square, int offset) {
    int64_t factorial = 1;
    for (int k = 1; k < NAMED(TRIG_TERMS); k++) factorial *= (int64_t)(2 * k + offset) * (2 * k + offset - 1);

    Real sum = (Real)1 / (Real)factorial;
    for (int k = NAMED(TRIG_TERMS) - 1; k > 0; k--) {
        factorial /= (int64_t)(2 * k + offset) * (2 * k + offset - 1);
        sum = fma(sum, -square, (Real)1 / (Real)factorial);
    }
    return sum;
}

// Box and Muller's transform. The second word's top two bits pick a quarter of the circle, and the rest a place in it.
static inline NAMED(pair) NAMED(normal)(Word radius_word, Word angle_word, Real scale, Real shift) {
    const Real quarter_pi = NAMED(fraction)((Real)0x3243F6A8885A308D, 62);
    const Real angle = (Real)(Signed)(angle_word << 2) * NAMED(fraction)(quarter_pi, NAMED(WORD_BITS) - 1);
    const Real cosine = NAMED(taylor)(angle * angle, 0);
    const Real sine = angle * NAMED(taylor)(angle * angle, 1);

    const Word sign = (Word)1 << (NAMED(WORD_BITS) - 1);
    const Real length = REAL_FROM(REAL_BITS(NAMED(radius)(radius_word)) ^ (angle_word & sign));

    // A swap without a branch, which would keep a C compiler from using vectors.
    const Word swap =
        (REAL_BITS(sine) ^ REAL_BITS(cosine)) & (Word)((Signed)(angle_word << 1) >> (NAMED(WORD_BITS) - 1));
    const NAMED(pair) result = {fma(length * REAL_FROM(REAL_BITS(cosine) ^ swap), scale, shift),
                                fma(length * REAL_FROM(REAL_BITS(sine) ^ swap), scale, shift)};
    return result;
}
