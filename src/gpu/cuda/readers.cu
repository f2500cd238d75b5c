// What Hopper's attention kernels share. One block stays on each core and takes blocks of queries or keys in turn. A
// single thread keeps the copy engine bringing tiles, and the warpgroups that read them have 64 of its rows each.
#pragma once

#include "hopper.cu"

enum { READER_ROWS = 64, READER_WARPS = WARPGROUP / SIMD_WIDTH };

// One of the blocks that a head is cut into. Under a causal mask, a higher rank has less work.
struct Job {
    int sequence;
    int head;
    int rank;
};

// A block's job for each round, worked out side by side at its start. A launch with more than fit has more blocks.
struct Jobs {
    static constexpr uint ROUNDS = 64;
    Job of_round[ROUNDS];

    bool find(Job &job, uint round) const {
        if (round >= ROUNDS) return false;

        job = of_round[round];
        return job.rank >= 0;
    }
};

// Gives this core's job for a round, whose rank is negative if there is none. Neighbouring jobs share their keys in the
// cache.
//
// A causal mask makes their work uneven. So a core takes them in pairs, from both ends of a head, unless the last pairs
// would leave many cores idle. Then all are sorted by their work, and dealt back and forth.
inline Job deal(uint round, uint heads, uint blocks, Attention p) {
    const uint cores = gridDim.x;
    const uint jobs = p.batch * heads * blocks;
    const bool uneven = p.ahead == 1 && 2 * p.behind >= p.length && blocks > 1;
    const bool in_pairs = uneven && 2 * cores - 1 - (jobs - 1) % (2 * cores) <= jobs / 16;

    uint number = round * cores + (round % 2 ? cores - 1 - blockIdx.x : blockIdx.x);
    if (in_pairs) number = (round / 2 * cores + blockIdx.x) * 2 + round % 2;
    if (number >= jobs) return Job{0, 0, -1};

    const uint abreast = in_pairs ? 1 : uneven ? p.batch * heads : heads;
    const uint head = number / abreast / blocks * abreast + number % abreast;
    uint rank = number / abreast % blocks;
    if (in_pairs) {
        const uint place = head % 2 ? blocks - 1 - rank : rank; // so the middle ones of odd counts meet
        rank = place % 2 ? blocks - 1 - place / 2 : place / 2;
    }
    return Job{int(head / heads), int(head % heads), int(rank)};
}

// Tiles are counted back from the last key that a block sees. So nothing past a sequence's length is read, and a causal
// mask cuts one tile only.
template <int QUERIES, int KEYS> struct QueryBlock : Job {
    int first;
    int key_count;
    Span unmasked; // the keys that all its queries see
    int end;       // of the keys that any sees
    int tiles;

    static uint count(Attention p) {
        return uint(p.length + QUERIES - 1) / QUERIES;
    }

    bool find(const Jobs &jobs, uint round, const long *lengths, wk_fault *fault, Attention p) {
        if (!jobs.find(*this, round)) return false;

        first = (count(p) - 1 - rank) * QUERIES;
        key_count = ::key_count(lengths, sequence, fault, p);

        const Span earliest = visible_keys(first, key_count, p);
        const Span latest = visible_keys(min(first + QUERIES, p.length) - 1, key_count, p);
        unmasked = Span{latest.begin, earliest.end};
        end = latest.end;
        tiles = uint(max(latest.end - earliest.begin, 0) + KEYS - 1) / KEYS;
        return true;
    }

    int first_key(int tile) const {
        return end - (tile + 1) * KEYS;
    }

    // Where a query starts. Those past the last one repeat it.
    long offset(int query, const long *strides, Attention p) const {
        return sequence * strides[0] + head * strides[1] + min(query, p.length - 1) * strides[2];
    }

    // `query` is the lane's first.
    void hide_unseen(float (&scores)[KEYS / 2], int tile, int query, uint lane, Attention p) const {
        const int key = first_key(tile);
        if (key < unmasked.begin || key + KEYS > unmasked.end)
            hide_outside(scores, {visible_keys(query, key_count, p), visible_keys(query + 8, key_count, p)}, key, lane);
    }
};

// Two readers meet at each barrier: the one whose turn it is, and the one before it.
inline void await_turn(uint reader) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + reader), "n"(2 * WARPGROUP));
}

inline void give_turn(uint reader) {
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + reader), "n"(2 * WARPGROUP));
}

// The assembler would move the next wait for products ahead of the exponentials that are meant to fill it. It moves
// nothing across a loop, so this waits again for a tile that the reader still holds.
template <int COUNT, int STAGES> void finish_weights(float (&weights)[COUNT], Ring<STAGES> &ring, uint number) {
    pin(weights);
    ring.filled[number % STAGES].await_phase(number / STAGES);
}

// True in one lane of a warp. The compiler then keeps what that computes in the warp's own registers.
inline bool is_elected() {
    uint elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    return elected;
}

// Runs a kernel whose first warpgroup brings the tiles, and gives its registers to the others. A sequence has so many
// heads, each of so many blocks.
template <typename Memory, int SCRATCH_BYTES, typename Bring, typename Read>
void take_roles(Thread t, uint heads, uint blocks, Attention p, Bring bring, Read read) {
    constexpr int READERS = Memory::READERS;
    static_assert(sizeof(Memory) + alignof(Memory) <= SCRATCH_BYTES, "the launch must leave room to align the tiles");
    Memory &shared = *(Memory *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Memory)));

    if (t.index < Jobs::ROUNDS) shared.jobs.of_round[t.index] = deal(t.index, heads, blocks, p);
    if (t.index == WARPGROUP) {
        shared.start(READERS * READER_WARPS);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    await_inputs();

    // The shuffle shows the compiler that a whole warp has one number.
    const int warp = __shfl_sync(~0u, t.simdgroup, 0) - READER_WARPS;
    if (warp < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(READERS == 2 ? 24 : 32));
        if (warp == -1 && is_elected()) bring(shared);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(READERS == 2 ? 240 : READERS == 3 ? 160 : 112));
        read(shared, warp);
    }
}
