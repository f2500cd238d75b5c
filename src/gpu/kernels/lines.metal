// How threads share out lines, read them and pool what they find.
//
// A threadgroup takes one part of a tile of neighbouring lines, and is made of teams. In rows, a team has one line, its
// threads are neighbours, and a chunk lies along the line. In columns, a chunk lies across WIDTH lines, a team has
// those, and neighbouring threads are in different teams. Either way, neighbouring threads read neighbouring memory.
#ifndef WICK_LINES_METAL
#define WICK_LINES_METAL

#include "common.metal"
#include "line_parameters.h"

typedef constant wk_line_parameters &Lines;

template <typename Real> Real real_of(constant wk_real &number) {
    if constexpr (sizeof(Real) == sizeof(float))
        return Real(number.narrow);
    else
        return as_type<Real>(number.wide_bits);
}

// A 64-bit division takes many times as long.
inline long quotient(long a, long b) {
    return (a | b) >> 32 == 0 ? long(uint(a) / uint(b)) : a / b;
}

struct Offsets {
    long x;
    long out;
};

inline Offsets offsets_of(long index, constant wk_line_axis *axes, int rank) {
    if (rank == 1) return Offsets{index * axes[0].stride, index * axes[0].out_stride};

    Offsets offsets = {0, 0};
#pragma unroll 1
    for (int axis = 0; axis < rank - 1; axis++) {
        const long outer = quotient(index, axes[axis].size);
        offsets.x += (index - outer * axes[axis].size) * axes[axis].stride;
        offsets.out += (index - outer * axes[axis].size) * axes[axis].out_stride;
        index = outer;
    }
    return Offsets{offsets.x + index * axes[rank - 1].stride, offsets.out + index * axes[rank - 1].out_stride};
}

template <int COUNT, typename T> Chunk<T, COUNT> filled(T value) {
    Chunk<T, COUNT> chunk;
    for (int i = 0; i < COUNT; i++) chunk.at[i] = value;
    return chunk;
}

// One of the two 16-bit elements in a word. The first form is for bfloat, which not every version of Metal can name.
template <typename T> float unpack(uint word, bool high, T) {
    return as_type<float>(high ? word & 0xffff0000u : word << 16);
}

inline float unpack(uint word, bool high, half) {
    return float(as_type<half>(ushort(high ? word >> 16 : word)));
}

inline int unpack(uint word, bool high, short) {
    return short(high ? word >> 16 : word);
}

// A chunk as it was loaded. 16-bit elements stay in pairs, or the compiler would spend a register and two more
// instructions on each.
template <typename T, int WIDTH> struct Loaded {
    enum : bool { PAIRED = sizeof(T) == 2 && WIDTH > 1 };
    typedef Chunk<typename conditional<PAIRED, uint, T>::type, PAIRED ? WIDTH / 2 : WIDTH> Words;
    Words words;

    void fill(float value) thread {
        if constexpr (PAIRED)
            words = filled<WIDTH / 2>(as_type<ushort>(T(value)) * 0x10001u);
        else
            words = filled<WIDTH>(T(value));
    }

    template <typename V> V at(int i) const thread {
        if constexpr (PAIRED)
            return V(unpack(words.at[i / 2], i % 2 == 1, T(0.0f)));
        else
            return V(words.at[i]);
    }
};

template <int WIDTH, bool COLUMNS> struct Place {
    long line; // the team's first
    Offsets offsets;
    long begin;  // the part's first position
    uint length; // of the part
    uint end;    // the same, but 0 for a team past the last line
    uint part;
    uint slot; // the team's number in the threadgroup
    uint member;
    uint team;

    // The position in the part of this thread's chunk number `index`.
    uint position(uint index) const thread {
        return (member + index * team) * (COLUMNS ? 1 : WIDTH);
    }

    // SCATTERED lines have several axes.
    template <bool SCATTERED, typename T>
    Loaded<T, WIDTH> read(device const T *x, uint position, Lines p) const thread {
        x += offsets.x;
        if (SCATTERED)
            x += offsets_of(begin + position, p.along, p.along_rank).x;
        else if (COLUMNS || WIDTH == 1)
            x = x + begin * p.step + position * p.step;
        else
            x = x + begin + position;
        return Loaded<T, WIDTH>{load_once((device const typename Loaded<T, WIDTH>::Words *)x)};
    }

    // Past the end, the chunk is full of `filler`.
    template <bool SCATTERED, typename T>
    Loaded<T, WIDTH> read_or(float filler, device const T *x, uint position, Lines p) const thread {
        Loaded<T, WIDTH> chunk;
        chunk.fill(filler);
        if (position < end) chunk = read<SCATTERED>(x, position, p);
        return chunk;
    }

    template <typename T, typename Value>
    void write(device T *out, uint position, Chunk<Value, WIDTH> values, Lines p) const thread {
        const long step = COLUMNS || WIDTH == 1 ? p.out_step : 1;
        out = out + offsets.out + begin * step + position * step;

        Chunk<T, WIDTH> chunk;
        for (int i = 0; i < WIDTH; i++) chunk.at[i] = T(values.at[i]);
        if (!COLUMNS || WIDTH == 1 || p.flags & WK_LINE_PACKED_OUT)
            store(out, chunk);
        else
            for (int i = 0; i < WIDTH; i++) out[i * p.kept[0].out_stride] = chunk.at[i];
    }
};

// Every kernel starts here, and works this out while the one ahead of it finishes. WHOLE lines are never in parts.
template <int WIDTH, bool COLUMNS, bool WHOLE = false> Place<WIDTH, COLUMNS> place_of(Lines p, Thread t) {
    Place<WIDTH, COLUMNS> at;
    at.team = 1u << p.team_bits;
    at.slot = COLUMNS ? t.index & ((1u << p.slot_bits) - 1) : t.index >> p.team_bits;
    at.member = COLUMNS ? t.index >> p.slot_bits : t.index & (at.team - 1);
    at.part = WHOLE || p.parts == 1 ? 0 : t.group / p.tiles;
    at.line = ((long(t.group - at.part * p.tiles) << p.slot_bits) + at.slot) * (COLUMNS ? WIDTH : 1);
    at.offsets = offsets_of(at.line, p.kept, p.kept_rank);
    at.begin = long(at.part) * p.part_length;
    at.length = WHOLE ? p.part_length : uint(min(p.length - at.begin, long(p.part_length)));
    at.end = at.line < p.lines ? at.length : 0;

    await_inputs();
    return at;
}

// The value in the lane whose number differs by `gap`. Metal shuffles no more than 32 bits.
template <typename T> T swapped(T x, uint gap) {
    if constexpr (sizeof(T) == sizeof(ulong)) {
        const ulong bits = as_type<ulong>(x);
        const uint low = simd_shuffle_xor(uint(bits), ushort(gap));
        return as_type<T>(ulong(simd_shuffle_xor(uint(bits >> 32), ushort(gap))) << 32 | low);
    } else {
        return simd_shuffle_xor(x, ushort(gap));
    }
}

// Joins the lanes whose numbers differ only in the bits from `low` up to below `high`.
template <typename R, typename State> State join_lanes(State state, uint low, uint high, Thread t) {
    for (uint gap = high / 2; gap >= low; gap /= 2) {
        // Where the order matters to the rounding, both lanes take the same.
        const State other = swapped(state, gap);
        const bool second = !R::COMMUTES && (t.lane & gap) != 0;
        const State a = second ? other : state;
        const State b = second ? state : other;
        state = R::join(a, b);
    }
    return state;
}

template <typename R, typename State> State join_row(State state, uint team, threadgroup State *shared, Thread t) {
    if (team < SIMD_WIDTH) return join_lanes<R>(state, 1, team, t);

    state = join_lanes<R>(state, 1, SIMD_WIDTH, t);
    if (team == SIMD_WIDTH) return state;

    const uint simdgroups = team / SIMD_WIDTH;
    if (t.lane == 0) shared[t.simdgroup] = state;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    state = shared[(t.simdgroup & ~(simdgroups - 1)) + (t.lane & (simdgroups - 1))];
    return join_lanes<R>(state, 1, simdgroups, t);
}

// The states are dealt out again so that each thread has those of one column, which spares most of the shuffles. The
// threadgroup must not have more columns than threads.
template <typename R, typename State, int WIDTH>
Chunk<State, WIDTH> join_columns(Chunk<State, WIDTH> states, uint slot, uint columns, threadgroup State *shared,
                                 Thread t) {
    ((threadgroup Chunk<State, WIDTH> *)shared)[t.index] = states;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    State state = shared[t.index];
#pragma unroll
    for (uint i = 1; i < WIDTH; i++) state = R::join(state, shared[i * t.count + t.index]);
    shared[t.index] = join_lanes<R>(state, columns, SIMD_WIDTH, t);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (t.index < columns) {
        const uint gap = max(columns, uint(SIMD_WIDTH));
        state = shared[t.index];
#pragma unroll
        for (uint i = 1; i < t.count / SIMD_WIDTH; i++)
            if (i * gap < t.count) state = R::join(state, shared[i * gap + t.index]);
        shared[t.index] = state;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return ((threadgroup Chunk<State, WIDTH> *)shared)[slot];
}

// Gives each thread its team's joint states. A kernel's two joins take different `turn`s, each with its own scratch.
template <typename R, typename State, int LINES, int WIDTH, bool COLUMNS>
Chunk<State, LINES> join_team(Chunk<State, LINES> states, Place<WIDTH, COLUMNS> at, uint turn, Lines p, Thread t) {
    const uint bytes = COLUMNS ? t.count * uint(sizeof(states)) : uint(WK_ROW_JOIN_BYTES);
    threadgroup State *shared = (threadgroup State *)(t.scratch + turn * bytes);
    if constexpr (!COLUMNS)
        states.at[0] = join_row<R>(states.at[0], at.team, shared, t);
    else if (at.team > 1)
        states = join_columns<R>(states, at.slot, uint(LINES) << p.slot_bits, shared, t);
    return states;
}

// Adds COUNT chunks, `gap` positions apart, to the states of their lines.
template <typename R, int COUNT, typename State, int LINES, typename T, int WIDTH>
Chunk<State, LINES> add_chunks(Chunk<State, LINES> states, thread const Loaded<T, WIDTH> *chunks, uint position,
                               uint gap, Lines p) {
    typedef typename R::Value Value;
    const int DEPTH = WIDTH / LINES;
#pragma unroll
    for (int line = 0; line < LINES; line++) {
        Chunk<Value, COUNT * DEPTH> values;
#pragma unroll
        for (int i = 0; i < COUNT * DEPTH; i++) values.at[i] = chunks[i / DEPTH].template at<Value>(line + i % DEPTH);
        states.at[line] = R::join(states.at[line], R::template of<DEPTH>(values, position, gap, p));
    }
    return states;
}

// The states of this thread's share of its part. A batch is summed up before it is added, and the host keeps parts to a
// few hundred batches, so rounding errors stay small however long the line.
template <typename R, bool SCATTERED, typename T, int WIDTH, bool COLUMNS>
Chunk<typename R::State, COLUMNS ? WIDTH : 1> fold_part(device const T *x, Place<WIDTH, COLUMNS> at, Lines p) {
    const int BATCH = WIDTH == 1 ? int(WK_ELEMENT_BATCH) : int(WK_CHUNK_BATCH);
    const uint gap = at.team * (COLUMNS ? 1 : WIDTH);
    Chunk<typename R::State, COLUMNS ? WIDTH : 1> states = filled < COLUMNS ? WIDTH : 1 > (R::identity());
    Loaded<T, WIDTH> chunks[BATCH];

    uint next = at.position(0);
#pragma unroll 1
    for (; next + (BATCH - 1) * gap < at.end; next += BATCH * gap) {
#pragma unroll
        for (int i = 0; i < BATCH; i++) chunks[i] = at.template read<SCATTERED>(x, next + i * gap, p);
        states = add_chunks<R, BATCH>(states, chunks, uint(at.begin) + next, gap, p);
    }
    if (next >= at.end) return states;

#pragma unroll
    for (int i = 0; i < BATCH - 1; i++) chunks[i] = at.template read_or<SCATTERED>(0.0f, x, next + i * gap, p);
#pragma unroll
    for (int i = 0; i < BATCH - 1; i++)
        if (next + i * gap < at.end)
            states = add_chunks<R, 1>(states, chunks + i, uint(at.begin) + next + i * gap, gap, p);
    return states;
}

// The states of this thread's share of the first `count` parts, which an earlier kernel left as [parts, lines].
template <typename R, typename State, int WIDTH, bool COLUMNS>
Chunk<State, COLUMNS ? WIDTH : 1> fold_partials(device const State *partials, uint count, Place<WIDTH, COLUMNS> at,
                                                Lines p) {
    const int LINES = COLUMNS ? WIDTH : 1;
    Chunk<State, LINES> states = filled<LINES>(R::identity());
    if (at.line >= p.lines) return states;

    const int BATCH = LINES == 1 ? int(WK_ELEMENT_BATCH) : 1;
#pragma unroll 1
    for (uint first = at.member; first < count; first += BATCH * at.team) {
        Chunk<State, LINES> batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i * at.team < count)
                batch[i] = load<LINES>(partials + (first + i * at.team) * p.lines + at.line);
#pragma unroll
        for (int i = 0; i < BATCH * LINES; i++)
            if (first + i / LINES * at.team < count)
                states.at[i % LINES] = R::join(states.at[i % LINES], batch[i / LINES].at[i % LINES]);
    }
    return states;
}

#endif
