// The two passes of attention's gradient on Hopper, for f16 and bf16 and scores that need no adjusting.
//
// A block owns ROWS lines of one head: queries with their results' gradients in the first pass, and keys with their
// values in the second. The other pair passes by LINES at a time. Where a head's sums would not fit in registers, the
// readers take SLICES of the same 64 lines. Bound by the tensor cores and, for small heads, by how long a warp takes
// over a tile's weights.
#include "attention_backward_rows.metal"
#include "readers.cu"
#include "warps.cu"

struct MappedGradient {
    TensorMap own[2];
    TensorMap passing[2];
    TensorMap out;
    wk_attention_backward_parameters all;
    int padded_length; // of a head's summaries
};

// What the first pass leaves of two queries. A key's weight is 2^((product - reference) * scale - offset), and the
// reference is 0 unless the offset would be too large to be exact.
struct Summaries {
    Chunk<float, 2> offsets;
    Chunk<float, 2> means; // as in a Summary
    Chunk<float, 2> references;
};

template <typename T_, int HEAD_, int ROWS_, int LINES_, int SLICES_, int STAGES_> struct alignas(1024) Shared {
    typedef T_ T;
    static constexpr int HEAD = HEAD_;
    static constexpr int ROWS = ROWS_;
    static constexpr int LINES = LINES_;
    static constexpr int SLICES = SLICES_;
    static constexpr int STAGES = STAGES_;
    static constexpr int READERS = ROWS / READER_ROWS * SLICES;
    static constexpr int OWN_STAGES = HEAD <= PANEL_COLUMNS ? 2 : 1;
    static constexpr int COLUMNS = round_up(HEAD, SLICES *PANEL_COLUMNS);
    static constexpr int BREADTH = SLICES > 1 ? COLUMNS / SLICES : round_up(HEAD, 32); // of a reader's sums

    template <int COUNT> struct Pair {
        Tile<ushort, COUNT, COLUMNS> scoring; // queries or keys
        Tile<ushort, COUNT, COLUMNS> valuing; // gradients or values

        void start_copy(const TensorMap (&maps)[2], int row, int head, int sequence, Barrier &filled) {
            start_panels(scoring, maps[0], row, head, sequence, filled);
            start_panels(valuing, maps[1], row, head, sequence, filled);
        }
    };

    Pair<ROWS> own[OWN_STAGES];
    Pair<LINES> passing[STAGES];
    Summaries summaries[STAGES][LINES / 2];
    Ring<OWN_STAGES> own_ring;
    Ring<STAGES> ring;
    Jobs jobs;

    void start(uint readers) {
        own_ring.start(readers);
        ring.start(readers);
    }

    void bring_own(uint number, const MappedGradient &p, int row, const Job &job) {
        own[number % OWN_STAGES].start_copy(p.own, row, job.head, job.sequence, own_ring.expect(number, sizeof *own));
    }

    static uint first_row(uint warp) {
        return warp / READER_WARPS / SLICES * READER_ROWS + warp % READER_WARPS * 16;
    }

    // The scores' bare products, and then the weights' gradients.
    static void start_products(float (&scores)[LINES / 2], float (&changes)[LINES / 2], const Pair<ROWS> &own,
                               const Pair<LINES> &lines, uint warp) {
        const int row = warp / READER_WARPS / SLICES * READER_ROWS;
        start_scoring<T, HEAD>(scores, own.scoring, row, lines.scoring);
        start_scoring<T, HEAD>(changes, own.valuing, row, lines.valuing);
    }
};

inline long first_summaries(int sequence, int head, const MappedGradient &p) {
    return (long(sequence) * p.all.shape.kv_heads * p.all.shape.group + head) * (p.padded_length / 2);
}

// The first pass

template <typename Memory>
void bring_keys(Memory &shared, const long *lengths, wk_fault *fault, const MappedGradient &p) {
    uint blocks = 0;
    uint passed = 0;
    QueryBlock<Memory::ROWS, Memory::LINES> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p.all.shape); round++) {
        const int kv_head = block.head / p.all.shape.group;
#pragma unroll 1
        for (int tile = 0; tile < block.tiles; tile++, passed++) {
            shared.passing[passed % Memory::STAGES].start_copy(p.passing, block.first_key(tile), kv_head,
                                                               block.sequence,
                                                               shared.ring.expect(passed, sizeof *shared.passing));
            if (tile > 0) continue;

            for (int column = 0; column < Memory::HEAD; column += PANEL_COLUMNS)
                prefetch_box(p.out, column, block.first, block.head, block.sequence);
            shared.bring_own(blocks++, p, block.first, block);
        }
    }
}

// A query past the last one gets weights of zero.
inline void summarize(Summaries &pair, uint which, float largest, float total, float mean, Attention p) {
    const float scaled = largest * (p.scale * M_LOG2E_F);
    const bool is_ordinary = abs(scaled) <= Softmax<false>::ORDINARY;
    pair.offsets.at[which] = total == 0.0f ? INFINITY : __log2f(total) + (is_ordinary ? scaled : 0.0f);
    pair.means.at[which] = total == 0.0f ? 0.0f : mean;
    pair.references.at[which] = total == 0.0f || is_ordinary ? 0.0f : largest;
}

// A warp's results and their gradients, on their way from memory. A row's four lanes share its chunks.
template <typename T, int HEAD> struct Results {
    static constexpr int CHUNKS = round_up(HEAD, 32) / 32;
    uint4 results[2][CHUNKS];
    uint4 gradients[2][CHUNKS];

    void ask(int side, const T *result, const T *gradient, uint lane) {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            const int channel = 32 * i + lane % 4 * 8;
            results[side][i] = channel < HEAD ? *(const uint4 *)(result + channel) : uint4{};
            gradients[side][i] = channel < HEAD ? *(const uint4 *)(gradient + channel) : uint4{};
        }
    }

    // Each row's result times its gradient: the diagonal of their product, for which the channels' order is free.
    void multiply(float (&means)[2], uint lane) const {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            float product[4] = {};
#pragma unroll
            for (int i = 0; i < CHUNKS; i++) {
                const uint4 a = gradients[side][i];
                const uint4 b = results[side][i];
                const uint left[2][4] = {{a.x, 0, a.y, 0}, {a.z, 0, a.w, 0}};
                const uint right[2][2] = {{b.x, b.y}, {b.z, b.w}};
                for (int j = 0; j < 2; j++) add_unit_product<T>(product, left[j], right[j]);
            }
            means[side] = simd_shuffle(lane / 4 % 2 ? product[1] : product[0], lane / 4 * 4 + lane / 8);
        }
    }
};

// As in attention itself, a reader weighs one tile while its product with the last one runs.
template <typename Memory, typename T>
void read_keys(Memory &shared, const long *lengths, const T *out, const T *grad, wk_fault *fault, Summaries *summaries,
               T *q_grad, const MappedGradient &mapped, uint warp, uint lane) {
    constexpr int HEAD = Memory::HEAD;
    constexpr int LINES = Memory::LINES;
    constexpr float DAMPING = damping<T>();
    Attention p = mapped.all.shape;
    const uint reader = warp / READER_WARPS;
    const uint next_reader = (reader + 1) % Memory::READERS;
    if (next_reader == 0) give_turn(next_reader);

    uint blocks = 0;
    uint passed = 0;
    QueryBlock<Memory::ROWS, LINES> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p); round++) {
        const int row = block.first + Memory::first_row(warp) + lane / 4;
        float sums[Memory::BREADTH / 2] = {};
        float means[2] = {};
        Softmax<false> softmax;

        if (block.tiles > 0) {
            const auto &own = shared.own_ring.take(shared.own, blocks);
            float scores[LINES / 2];
            float changes[LINES / 2];
            uint factors[LINES / 4];

            const auto weigh = [&](int tile) {
                block.hide_unseen(scores, tile, row, lane, p);
                softmax.weigh(scores, p);
            };
            const auto apply_changes = [&] {
#pragma unroll
                for (int i = 0; i < LINES / 2; i++) scores[i] *= fma(changes[i], DAMPING, -DAMPING * means[side_of(i)]);
            };
            const auto start_sums = [&] {
                start_summing<T>(sums, factors, shared.passing[passed % Memory::STAGES].scoring, 0);
            };

            Memory::start_products(scores, changes, own, shared.ring.take(shared.passing, passed), warp);
            Results<T, HEAD> results;
#pragma unroll
            for (int side = 0; side < 2; side++)
                results.ask(side, out + block.offset(row + 8 * side, p.out_strides, p),
                            grad + block.offset(row + 8 * side, mapped.all.grad_strides, p), lane);
            await_products<1>(scores);
            weigh(0);
            await_products<0>(changes);
            results.multiply(means, lane);
            apply_changes();
            pack_all<T>(factors, scores);

#pragma unroll 1
            for (int tile = 1; tile < block.tiles; tile++) {
                const auto &lines = shared.ring.take(shared.passing, passed + 1);
                await_turn(reader);
                Memory::start_products(scores, changes, own, lines, warp);
                start_sums();
                give_turn(next_reader);

                await_products<2>(scores);
                weigh(tile);
                await_products<1>(changes);
                apply_changes();

                await_products<0>(sums);
                shared.ring.release(passed++, lane);
                softmax.shrink(sums);
                pack_all<T>(factors, scores);
            }

            shared.own_ring.release(blocks++, lane);
            start_sums();
            await_products<0>(sums);
            shared.ring.release(passed++, lane);
        }

#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int query = row + 8 * side;
            const float total = softmax.total(side);
            T *result = query < p.length ? q_grad + block.offset(query, mapped.all.query_grad_strides, p) : nullptr;
            write_row<HEAD>(sums, side, normalizer(total) * p.scale / DAMPING, result, 0, lane);
            if (lane % 4 == 0 && query < mapped.padded_length)
                summarize(summaries[first_summaries(block.sequence, block.head, mapped) + query / 2], query % 2,
                          softmax.largest[side], result ? total : 0.0f, means[side], p);
        }
    }
    if (reader == 0) await_turn(reader);
}

template <typename T, int HEAD, int ROWS, int LINES, int SLICES, int STAGES, int SCRATCH_BYTES>
void query_gradient_in_warpgroups(const long *lengths, const T *out, const T *grad, wk_fault *fault,
                                  Summaries *summaries, T *q_grad, const MappedGradient &p, Thread t) {
    static_assert(SLICES == 1, "a reader has all of a query's sums");
    Attention shape = p.all.shape;
    take_roles<Shared<T, HEAD, ROWS, LINES, SLICES, STAGES>, SCRATCH_BYTES>(
        t, shape.kv_heads * shape.group, QueryBlock<ROWS, LINES>::count(shape), shape,
        [&](auto &shared) { bring_keys(shared, lengths, fault, p); },
        [&](auto &shared, uint warp) {
            read_keys(shared, lengths, out, grad, fault, summaries, q_grad, p, warp, t.lane);
        });
}

// The second pass

template <int KEYS, int LINES> struct BlockOfKeys : Job {
    int first;
    int key_count;
    Span queries; // from the start of a tile on; each head of the group has them

    bool find(const Jobs &jobs, uint round, const long *lengths, wk_fault *fault, Attention p) {
        if (!jobs.find(*this, round)) return false;

        first = rank * KEYS;
        key_count = ::key_count(lengths, sequence, fault, p);
        queries = Span{watching_queries(first, key_count, p).begin / LINES * LINES,
                       first < key_count ? watching_queries(min(first + KEYS, key_count) - 1, key_count, p).end : 0};
        return true;
    }
};

template <typename Memory>
void bring_queries(Memory &shared, const long *lengths, wk_fault *fault, const Summaries *summaries,
                   const MappedGradient &p) {
    const int group = p.all.shape.group;
    uint blocks = 0;
    uint passed = 0;
    BlockOfKeys<Memory::ROWS, Memory::LINES> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p.all.shape); round++) {
#pragma unroll 1
        for (int head = block.head * group; head < (block.head + 1) * group; head++) {
#pragma unroll 1
            for (int query = block.queries.begin; query < block.queries.end; query += Memory::LINES, passed++) {
                Barrier &filled = shared.ring.expect(passed, sizeof *shared.passing + sizeof *shared.summaries);
                shared.passing[passed % Memory::STAGES].start_copy(p.passing, query, head, block.sequence, filled);
                start_bytes(shared.summaries[passed % Memory::STAGES],
                            summaries + first_summaries(block.sequence, head, p) + query / 2, sizeof *shared.summaries,
                            filled);
                if (head == block.head * group && query == block.queries.begin)
                    shared.bring_own(blocks++, p, block.first, block);
            }
        }
    }
}

template <int COUNT> bool has_references(const Summaries (&summaries)[COUNT], uint lane) {
    bool found = false;
#pragma unroll
    for (int first = 0; first < COUNT; first += SIMD_WIDTH) {
        const Chunk<float, 2> references = summaries[(first + lane) % COUNT].references;
        found |= references.at[0] != 0.0f || references.at[1] != 0.0f;
    }
    return __any_sync(~0u, found);
}

// Turns bare products into weights. The lane's queries have every fourth of the summaries.
template <int COUNT> void weigh(float (&scores)[COUNT], const Summaries *own, bool referenced, Attention p) {
    if (referenced) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) scores[i] -= own[i / 4 * 4].references.at[i % 2];
    }
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        const Chunk<float, 2> offsets = own[i].offsets;
        for (int j = 0; j < 4; j++)
            scores[i + j] = fast::exp2(fma(scores[i + j], p.scale * M_LOG2E_F, -offsets.at[j % 2]));
    }
}

// Turns the weights' gradients into those of the scores.
template <int COUNT> void pass_softmax(float (&changes)[COUNT], const float (&weights)[COUNT], const Summaries *own) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        const Chunk<float, 2> means = own[i].means;
        for (int j = 0; j < 4; j++) changes[i + j] = weights[i + j] * (changes[i + j] - means.at[j % 2]);
    }
}

// A reader has no registers left to overlap one tile with the next. The other reader fills its gaps.
template <typename Memory, typename T>
void read_queries(Memory &shared, const long *lengths, wk_fault *fault, T *k_grad, T *v_grad, AttentionBackward all,
                  uint warp, uint lane) {
    constexpr int LINES = Memory::LINES;
    Attention p = all.shape;
    const int slice_start = warp / READER_WARPS % Memory::SLICES * Memory::BREADTH;

    uint blocks = 0;
    uint passed = 0;
    BlockOfKeys<Memory::ROWS, LINES> block;
    for (uint round = 0; block.find(shared.jobs, round, lengths, fault, p); round++) {
        const int first_key = block.first + Memory::first_row(warp);
        const int own_key = first_key + lane / 4;
        const auto watchers = [&](int key) { return watching_queries(key, block.key_count, p); };
        float key_sums[Memory::BREADTH / 2] = {};
        float value_sums[Memory::BREADTH / 2] = {};

        if (block.queries.begin < block.queries.end) {
            const auto &own = shared.own_ring.take(shared.own, blocks);
            const Span unmasked = {watchers(first_key + 15).begin, watchers(first_key).end};
            const int tiles = (block.queries.end - block.queries.begin + LINES - 1) / LINES * p.group;

#pragma unroll 1
            for (int tile = 0, query = block.queries.begin; tile < tiles; tile++) {
                const auto &lines = shared.ring.take(shared.passing, passed);
                const auto &summaries = shared.summaries[passed % Memory::STAGES];
                float scores[LINES / 2];
                float changes[LINES / 2];
                Memory::start_products(scores, changes, own, lines, warp);
                const bool referenced = has_references(summaries, lane);

                await_products<1>(scores);
                if (query < unmasked.begin || query + LINES > unmasked.end)
                    hide_outside(scores, {watchers(own_key), watchers(own_key + 8)}, query, lane);
                weigh(scores, &summaries[lane % 4], referenced, p);
                finish_weights(scores, shared.ring, passed);
                query = query + LINES < block.queries.end ? query + LINES : block.queries.begin;

                uint weights[LINES / 4];
                uint factors[LINES / 4];
                await_products<0>(changes);
                pass_softmax(changes, scores, &summaries[lane % 4]);
                pack_all<T>(factors, changes);
                pack_all<T>(weights, scores);

                start_summing<T>(value_sums, weights, lines.valuing, slice_start);
                start_summing<T>(key_sums, factors, lines.scoring, slice_start);
                await_products<0>(value_sums);
                pin(key_sums);
                shared.ring.release(passed++, lane);
            }
            shared.own_ring.release(blocks++, lane);
        }

        // What lies past a sequence's length may be NaN, which has stayed in its own rows.
        if (first_key + 16 > block.key_count) {
#pragma unroll
            for (int i = 0; i < Memory::BREADTH / 2; i++)
                if (own_key + 8 * side_of(i) >= block.key_count) key_sums[i] = value_sums[i] = 0.0f;
        }
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int key = own_key + 8 * side;
            const long *strides = all.key_grad_strides;
            const long place = block.sequence * strides[0] + block.head * strides[1] + key * strides[2];
            write_row<Memory::HEAD>(key_sums, side, p.scale, key < p.keys ? k_grad + place : nullptr, slice_start,
                                    lane);
            write_row<Memory::HEAD>(value_sums, side, 1.0f, key < p.keys ? v_grad + place : nullptr, slice_start, lane);
        }
    }
}

template <typename T, int HEAD, int ROWS, int LINES, int SLICES, int STAGES, int SCRATCH_BYTES>
void key_gradients_in_warpgroups(const long *lengths, T *k_grad, T *v_grad, wk_fault *fault, const Summaries *summaries,
                                 const MappedGradient &p, Thread t) {
    Attention shape = p.all.shape;
    take_roles<Shared<T, HEAD, ROWS, LINES, SLICES, STAGES>, SCRATCH_BYTES>(
        t, shape.kv_heads, (shape.keys + ROWS - 1) / ROWS, shape,
        [&](auto &shared) { bring_queries(shared, lengths, fault, summaries, p); },
        [&](auto &shared, uint warp) { read_queries(shared, lengths, fault, k_grad, v_grad, p.all, warp, t.lane); });
}
