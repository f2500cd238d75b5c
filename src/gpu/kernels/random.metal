// Random numbers. A thread makes STEPS chunks, a threadgroup's width apart. Bound by Philox's integer multiplications.
#include "creation.metal"
#include "lines.metal"
#include "loss_parameters.h"
#include "random_stream.h"

typedef constant wk_draw_parameters &Draw;
typedef Chunk<uint, 4> Block;

inline Block philox(ulong seed, ulong counter) {
    Block block = {{uint(counter), uint(counter >> 32), 0, 0}};
    for (uint turn = 0; turn < WK_PHILOX_ROUNDS; turn++) {
        const ulong first = ulong(block.at[0]) * WK_PHILOX_FIRST_FACTOR;
        const ulong second = ulong(block.at[2]) * WK_PHILOX_SECOND_FACTOR;
        block.at[0] = uint(second >> 32) ^ block.at[1] ^ wk_philox_key(seed, turn, 0);
        block.at[1] = uint(second);
        block.at[2] = uint(first >> 32) ^ block.at[3] ^ wk_philox_key(seed, turn, 1);
        block.at[3] = uint(first);
    }
    return block;
}

template <typename Real, typename Word, typename Signed> struct Precision {
#define NAMED(name) name
#define REAL_BITS(x) as_type<Word>(x)
#define REAL_FROM(bits) as_type<Real>(Word(bits))
#include "random_reals.h"

    static Word word_at(Block block, int i) {
        return sizeof(Word) == 4 ? block.at[i] : Word(wk_join_words(block.at[2 * i % 4], block.at[(2 * i + 1) % 4]));
    }

    static Real uniform_at(Block block, int i, Draw p) {
        return uniform(word_at(block, i), REAL_FROM(p.scale), REAL_FROM(p.shift), REAL_FROM(p.lowest),
                       REAL_FROM(p.highest));
    }

    static pair normals_at(Block block, int i, Draw p) {
        return normal(word_at(block, i), word_at(block, i + 1), REAL_FROM(p.scale), REAL_FROM(p.shift));
    }
};

template <typename T> struct Reals {
    typedef typename conditional<sizeof(T) == 8, Precision<T, ulong, long>, Precision<float, uint, int>>::type type;
};

inline ulong wide_integer(Block block, ulong range) {
    ulong carried = 0;
    for (int i = 0; i < 3; i++) {
        const ulong lower = ulong(block.at[i]) * uint(range) + uint(carried);
        carried = block.at[i] * (range >> 32) + (carried >> 32) + (lower >> 32);
    }
    return carried;
}

// Each distribution turns one block into COUNT values.

struct uniform_draws {
    template <typename T, int COUNT> static Chunk<T, COUNT> of(Block block, Draw p) {
        Chunk<T, COUNT> values;
        for (int i = 0; i < COUNT; i++) values.at[i] = T(Reals<T>::type::uniform_at(block, i, p));
        return values;
    }
};

struct normal_draws {
    template <typename T, int COUNT> static Chunk<T, COUNT> of(Block block, Draw p) {
        Chunk<T, COUNT> values;
        for (int i = 0; i < COUNT; i += 2) {
            const typename Reals<T>::type::pair two = Reals<T>::type::normals_at(block, i, p);
            values.at[i] = T(two.first);
            values.at[i + 1] = T(two.second);
        }
        return values;
    }
};

struct integer_draws {
    template <typename T, int COUNT> static Chunk<T, COUNT> of(Block block, Draw p) {
        Chunk<T, COUNT> values;
        for (int i = 0; i < COUNT; i++)
            values.at[i] = T(p.shift + (COUNT == 2 ? wk_narrow_integer(block.at[2 * i], block.at[2 * i + 1], p.scale)
                                                   : wide_integer(block, p.scale)));
        return values;
    }
};

template <typename T, typename Draws, int PER_BLOCK, int STEPS>
void draw(device T *out, device ulong *generator, Draw p, Thread t) {
    enum { WIDTH = 16 / sizeof(T) };
    const ulong seed = generator[0];
    const ulong counter = generator[p.generator_stride];
    if (p.advance != 0) {
        threadgroup_barrier(mem_flags::mem_device);
        if (t.index == 0) generator[p.generator_stride] = counter + p.advance;
    }

    ulong first = (ulong(t.group) * STEPS * t.count + t.index) * WIDTH;
    for (int step = 0; step < STEPS && first < ulong(p.count); step++, first += t.count * WIDTH) {
        Chunk<T, WIDTH> chunk;
        for (int i = 0; i < WIDTH; i += PER_BLOCK) {
            const Block block = philox(seed, counter + (first + i) / PER_BLOCK);
            const Chunk<T, PER_BLOCK> values = Draws::template of<T, PER_BLOCK>(block, p);
            for (int k = 0; k < PER_BLOCK; k++) chunk.at[i + k] = values.at[k];
        }
        store_up_to(out + first, chunk, p.count - long(first));
    }
}

// Follows a draw of several threadgroups, all of which must first have read the counter.
inline void advance_generator(device ulong *generator, Draw p, Thread t) {
    if (t.index == 0) generator[p.generator_stride] += p.advance;
}

// The mask is drawn again for the gradient, which is the same op on other values. x may start anywhere unless ALIGNED.
template <typename T, typename V, bool ALIGNED, int STEPS>
void dropout(device const T *x, device const ulong *start, device T *out, device ulong *generator,
             constant wk_dropout_parameters &p, Thread t) {
    enum { WIDTH = sizeof(T) == 2 ? 8 : 4 };
    const ulong seed = start[0];
    const ulong counter = start[1];
    if (p.advance != 0 && t.group == 0 && t.index == 0) generator[p.generator_stride] = counter + p.advance;

    const long first = (long(t.group) * STEPS * t.count + t.index) * WIDTH;
    Chunk<T, WIDTH> chunks[STEPS];
#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        const long position = first + step * t.count * WIDTH;
        if (ALIGNED && position + WIDTH <= p.count)
            chunks[step] = load<WIDTH>(x + position);
        else
            for (int i = 0; i < WIDTH; i++) chunks[step].at[i] = position + i < p.count ? x[position + i] : T(0.0f);
    }

    const V scale = real_of<V>(p.scale);
#pragma unroll
    for (uint step = 0; step < STEPS; step++) {
        const long position = first + step * t.count * WIDTH;
        if (position >= p.count) return;

#pragma unroll
        for (int i = 0; i < WIDTH; i += 4) {
            const Block block = philox(seed, counter + ulong(position + i) / 4);
            for (int k = 0; k < 4; k++)
                chunks[step].at[i + k] =
                    T(V(chunks[step].at[i + k]) * (block.at[k] >> 8 >= p.threshold ? scale : V(0)));
        }
        store_up_to(out + position, chunks[step], p.count - position);
    }
}
