// Rows with a packed last axis, each of which belongs to a team of neighbouring threads.
#ifndef WICK_TEAMS_METAL
#define WICK_TEAMS_METAL

#include "reducers.metal"

struct Team {
    long row; // which may be past the last
    uint member;
    uint size;
};

inline Team team_of(uint bits, Thread t) {
    return Team{(long(t.group) * t.count + t.index) >> bits, t.index & ((1u << bits) - 1), 1u << bits};
}

template <typename V, int COUNT> Chunk<V, COUNT> swapped(Chunk<V, COUNT> values, uint gap) {
    for (int i = 0; i < COUNT; i++) values.at[i] = swapped(values.at[i], gap);
    return values;
}

struct Sums {
    enum : bool { COMMUTES = true };

    template <typename V, int COUNT> static Chunk<V, COUNT> join(Chunk<V, COUNT> a, Chunk<V, COUNT> b) {
        for (int i = 0; i < COUNT; i++) a.at[i] += b.at[i];
        return a;
    }
};

// Gives each thread the joint state of its team of `size`. Every thread of the threadgroup must take part, and each
// `turn` has its own scratch.
template <typename R, typename State> State team_join(State state, uint size, uint turn, Thread t) {
    return join_row<R>(state, size, (threadgroup State *)(t.scratch + turn * uint(WK_ROW_JOIN_BYTES)), t);
}

// A thread's next chunks: one for each `i` at `first + i * step`, where that is below `end`.
struct Reach {
    uint first;
    uint step;
    uint end;

    uint position(int i) const thread {
        return first + uint(i) * step;
    }

    bool has(int i) const thread {
        return position(i) < end;
    }
};

template <int WIDTH> Reach reach_of(Team team, uint end) {
    return Reach{team.member * WIDTH, team.size * WIDTH, end};
}

// Those chunks, all asked for before any is used. One past the end is full of `filler`.
template <typename T, int WIDTH, int COUNT = (WIDTH == 1 ? int(WK_ELEMENT_BATCH) : int(WK_CHUNK_BATCH))> struct Batch {
    enum : int { CHUNKS = COUNT };
    Loaded<T, WIDTH> chunks[COUNT];

    void read(device const T *row, Reach reach, float filler = 0.0f) thread {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            chunks[i].fill(filler);
            if (reach.has(i))
                chunks[i].words = load_once((device const typename Loaded<T, WIDTH>::Words *)(row + reach.position(i)));
        }
    }

    template <typename V = float> V at(int i, int j) const thread {
        return chunks[i].template at<V>(j);
    }
};

template <typename T, typename V, int WIDTH> void store_rounded(device T *out, Chunk<V, WIDTH> values) {
    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = T(values.at[i]);
    store(out, chunk);
}

#endif
