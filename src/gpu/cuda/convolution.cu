// A convolution or its weight's gradient on Hopper, as a matrix product whose patches exist only in shared memory.
//
// The rows are a group's output channels. The columns are pixels, and the sum runs over a patch: its taps, and each
// tap's channels. For the weight's gradient those two change places. One block stays on each core and takes tiles in
// turn. One warpgroup gathers the operands, eight channels of a pixel at a time, and two multiply. Bound by the rate of
// those copies, and for f32 by the tensor cores.
#include "hopper.cu"
#include "window_parameters.h"

enum { DEPTH = 64, CHANNELS = 8, MULTIPLIER_WARPS = 8, LINES_AT_ONCE = WARPGROUP * CHANNELS / DEPTH };

// A coordinate that stays outside the image, whichever other is added to it.
enum { NOWHERE = -(1 << 30) };

// A warp's results pass through shared memory so many columns at a time, and leave along the rows.
enum { PATCH_COLUMNS = 32, PATCH_PITCH = PATCH_COLUMNS + 8 };

typedef const wk_window_parameters &Windows;

template <bool FOR_WEIGHT_, int ROWS_, int COLUMNS_, int STAGES_, int PARTS_, bool CACHES_>
struct alignas(1024) Shared {
    static constexpr bool FOR_WEIGHT = FOR_WEIGHT_;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int STAGES = STAGES_;
    static constexpr int PARTS = PARTS_;
    static constexpr bool CACHES = CACHES_;
    static constexpr int OWN_COLUMNS = ROWS == 64 ? COLUMNS / 2 : COLUMNS; // of a warpgroup

    Tile<ushort, FOR_WEIGHT ? DEPTH : ROWS, FOR_WEIGHT ? ROWS : DEPTH> factors[STAGES];
    Tile<ushort, FOR_WEIGHT ? DEPTH : COLUMNS, FOR_WEIGHT ? COLUMNS : DEPTH> inputs[STAGES];
    float patches[MULTIPLIER_WARPS][16][PATCH_PITCH];
    Ring<STAGES> ring;
};

// A divisor that is used often enough to repay its inverse.
struct Base {
    uint value;
    uint inverse;

    explicit Base(uint base) : value(base), inverse(~0u / max(base, 1u)) {
    }

    uint take_digit(uint &number) const {
        const uint guess = __umulhi(number, inverse);
        const uint digit = number - guess * value;
        number = guess + (digit >= value);
        return digit >= value ? digit - value : digit;
    }
};

struct Pixel {
    uint image;
    uint row;
    uint column;
};

// What every tile of a launch has in common. A job is one part of one tile's sums.
template <typename Memory> struct Plan {
    Windows p;
    uint pitch = (uint(p.channels) + CHANNELS - 1) / CHANNELS * CHANNELS;
    uint pixels = uint(p.batch) * uint(p.axes[0].points) * uint(p.axes[1].points);
    uint columns = Memory::FOR_WEIGHT ? p.axes[0].phases[0].taps * p.axes[1].phases[0].taps * pitch : pixels;
    Base height{uint(p.axes[0].points)};
    Base width{uint(p.axes[1].points)};
    Base tiles_down{(uint(p.outputs) - 1) / Memory::ROWS + 1};
    Base groups{uint(p.groups)};
    Base tiles_across{(columns - 1) / Memory::COLUMNS + 1};

    Pixel pixel(uint number) const {
        const uint column = width.take_digit(number);
        const uint row = height.take_digit(number);
        return {number, row, column};
    }
};

struct Job {
    uint phases[2];
    uint group;
    uint row;
    uint column;
    uint split;
    uint first_step;
    uint end_step;
};

inline uint take_digit(uint &number, uint base) {
    const uint digit = number % base;
    number /= base;
    return digit;
}

// A tile's phases run side by side, since their results share lines of the cache. They differ in their taps, so a block
// gets another in each round.
template <typename Memory> bool find_job(Job &job, uint round, const Plan<Memory> &plan) {
    Windows p = plan.p;
    uint rank = round * gridDim.x + blockIdx.x;
    job.phases[0] = job.phases[1] = 0;
    if (const uint phases = p.axes[0].phase_count * p.axes[1].phase_count; !Memory::FOR_WEIGHT && phases > 1) {
        const uint turn = take_digit(rank, phases);
        job.phases[0] = (turn + rank * phases / gridDim.x) % phases;
        job.phases[1] = take_digit(job.phases[0], p.axes[1].phase_count);
    }
    job.row = plan.tiles_down.take_digit(rank) * Memory::ROWS;
    job.group = plan.groups.take_digit(rank);
    job.column = plan.tiles_across.take_digit(rank) * Memory::COLUMNS;
    job.split = rank;

    const uint taps = p.axes[0].phases[job.phases[0]].taps * p.axes[1].phases[job.phases[1]].taps;
    const uint steps = ((Memory::FOR_WEIGHT ? plan.pixels : taps * plan.pitch) + DEPTH - 1) / DEPTH;
    const uint share = p.splits == 1 ? steps : (steps + uint(p.splits) - 1) / uint(p.splits);
    job.first_step = min(rank * share, steps);
    job.end_step = min(job.first_step + share, steps);
    return rank < uint(p.splits);
}

// A window's corner in x, or how far a tap lies from it. The offset wraps around outside the image.
struct Place {
    int row;
    int column;
    uint offset;
};

// Eight channels at one tap.
struct Tap {
    Place place;
    uint weight_offset;
};

// The windows of one job.
struct Patches {
    Windows p;
    wk_phase down;
    wk_phase across;
    Base pitch;
    Base taps_across{uint(across.taps)};
    uint length = down.taps * across.taps * pitch.value;

    Place at(int row, int column, uint offset, bool exists) const {
        offset += row * uint(p.x_strides[WK_BY_ROW]) + column * uint(p.x_strides[WK_BY_COLUMN]);
        return {exists ? row : NOWHERE, column, offset};
    }

    Place corner(Pixel pixel) const {
        return at(pixel.row * uint(p.axes[0].stride) + uint(down.start),
                  pixel.column * uint(p.axes[1].stride) + uint(across.start),
                  pixel.image * uint(p.x_strides[WK_BY_ITEM]), pixel.image < uint(p.batch));
    }

    Tap tap(uint entry) const {
        uint row = entry;
        const uint channel = pitch.take_digit(row);
        const uint column = taps_across.take_digit(row);
        return {at(row * uint(p.axes[0].dilation), column * uint(p.axes[1].dilation), channel, entry < length),
                channel + (down.first_tap + row * p.axes[0].tap_step) * uint(p.factor_strides[WK_BY_ROW]) +
                    (across.first_tap + column * p.axes[1].tap_step) * uint(p.factor_strides[WK_BY_COLUMN])};
    }

    template <bool CACHES> void start_copy(ushort *destination, const ushort *x, Place corner, Place tap) const {
        const bool exists = uint(corner.row) + uint(tap.row) < uint(p.axes[0].size) &&
                            uint(corner.column) + uint(tap.column) < uint(p.axes[1].size);
        const ushort *source = x + (corner.offset + tap.offset);
        if constexpr (CACHES)
            asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
                         "l"(source), "r"(exists ? 16 : 0)
                         : "memory");
        else
            start_chunk<CHANNELS>(destination, source, exists);
    }
};

// A gathering thread has one chunk in every LINES_AT_ONCE lines of each panel. Each part of an f32 takes a stage.
template <typename Memory> struct Gatherer {
    Memory &shared;
    const Plan<Memory> &plan;
    uint line;
    uint entry;
    uint passed = 0;

    template <typename Start> void fill(const ushort *x, const ushort *factor, Start start) {
        Windows p = plan.p;
#pragma unroll 1
        for (int part = 0; part < Memory::PARTS; part++, passed++) {
            const uint stage = passed % Memory::STAGES;
            shared.ring.emptied[stage].await_phase(passed / Memory::STAGES + 1);
            start(shared.inputs[stage].at(line, entry), x, shared.factors[stage].at(line, entry), factor);
            asm volatile(
                "cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&shared.ring.filled[stage]))
                : "memory");
            x += uint(p.groups) * uint(p.x_strides[WK_BY_GROUP]);
            factor += uint(p.groups) * uint(p.factor_strides[WK_BY_GROUP]);
        }
    }

    void for_result(const Job &job, const Patches &patches, const ushort *x, const ushort *weight) {
        Windows p = plan.p;
        Place corners[Memory::COLUMNS / LINES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < Memory::COLUMNS / LINES_AT_ONCE; i++)
            corners[i] = patches.corner(plan.pixel(job.column + line + i * LINES_AT_ONCE));

#pragma unroll 1
        for (uint step = job.first_step; step < job.end_step; step++) {
            const Tap tap = patches.tap(step * DEPTH + entry);
            fill(x, weight, [&](ushort *inputs, const ushort *x, ushort *factors, const ushort *weight) {
#pragma unroll
                for (int i = 0; i < Memory::COLUMNS / LINES_AT_ONCE; i++)
                    patches.start_copy<Memory::CACHES>(inputs + i * LINES_AT_ONCE * DEPTH, x, corners[i], tap.place);
#pragma unroll
                for (int i = 0; i < Memory::ROWS / LINES_AT_ONCE; i++) {
                    const uint output = job.row + line + i * LINES_AT_ONCE;
                    start_chunk<CHANNELS>(factors + i * LINES_AT_ONCE * DEPTH,
                                          weight + (output * uint(p.factor_strides[WK_BY_ITEM]) + tap.weight_offset),
                                          output < uint(p.outputs) && tap.place.row != NOWHERE);
                }
            });
        }
    }

    void for_weight(const Job &job, const Patches &patches, const ushort *x, const ushort *responses) {
        Windows p = plan.p;
        Place taps[Memory::COLUMNS / PANEL_COLUMNS];
#pragma unroll
        for (int i = 0; i < Memory::COLUMNS / PANEL_COLUMNS; i++)
            taps[i] = patches.tap(job.column + i * PANEL_COLUMNS + entry).place;

#pragma unroll 1
        for (uint step = job.first_step; step < job.end_step; step++) {
            fill(x, responses, [&](ushort *inputs, const ushort *x, ushort *factors, const ushort *responses) {
#pragma unroll
                for (int first = 0; first < DEPTH; first += LINES_AT_ONCE) {
                    const Pixel pixel = plan.pixel(step * DEPTH + first + line);
                    const Place corner = patches.corner(pixel);
#pragma unroll
                    for (int i = 0; i < Memory::COLUMNS / PANEL_COLUMNS; i++)
                        patches.start_copy<Memory::CACHES>(inputs + (i * DEPTH + first) * PANEL_COLUMNS, x, corner,
                                                           taps[i]);

                    const uint offset = pixel.image * uint(p.factor_strides[WK_BY_ITEM]) +
                                        pixel.row * uint(p.factor_strides[WK_BY_ROW]) +
                                        pixel.column * uint(p.factor_strides[WK_BY_COLUMN]);
#pragma unroll
                    for (int i = 0; i < Memory::ROWS / PANEL_COLUMNS; i++) {
                        const uint output = job.row + i * PANEL_COLUMNS + entry;
                        start_chunk<CHANNELS>(factors + (i * DEPTH + first) * PANEL_COLUMNS,
                                              responses + (offset + output),
                                              output < uint(p.outputs) && pixel.image < uint(p.batch));
                    }
                }
            });
        }
    }
};

template <typename Memory>
void gather(Memory &shared, const Plan<Memory> &plan, const ushort *x, const ushort *factor, uint index) {
    Windows p = plan.p;
    Gatherer<Memory> gatherer{shared, plan, index / (DEPTH / CHANNELS), index * CHANNELS % DEPTH};
    Job job;
    for (uint round = 0; find_job(job, round, plan); round++) {
        const Patches patches{p, p.axes[0].phases[job.phases[0]], p.axes[1].phases[job.phases[1]], Base(plan.pitch)};
        const ushort *own_x = x + job.group * uint(p.x_strides[WK_BY_GROUP]);
        const ushort *own_factor = factor + job.group * uint(p.factor_strides[WK_BY_GROUP]);
        if constexpr (Memory::FOR_WEIGHT)
            gatherer.for_weight(job, patches, own_x, own_factor);
        else
            gatherer.for_result(job, patches, own_x, own_factor);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// A warpgroup's share of each tile, from this row and column on.
template <typename T, typename Memory> struct Multiplier {
    typedef float Sums[Memory::OWN_COLUMNS / 2];

    Memory &shared;
    int row;
    int column;
    uint lane;
    uint passed = 0;

    // The tensor cores read shared memory by another way than the copies wrote it.
    void await_parts(int first, int last) {
        for (int part = first; part <= last; part++) shared.ring.take(shared.inputs, passed + part);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    template <typename Factor, bool ADDS> void start_product(Sums &sums, uint factor_part, uint input_part) {
        constexpr bool ACROSS = Memory::FOR_WEIGHT;
        const auto &factors = shared.factors[(passed + factor_part) % Memory::STAGES];
        const auto &inputs = shared.inputs[(passed + input_part) % Memory::STAGES];
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth += 16) {
            const ulong a = ACROSS ? operand(factors, depth, row) : operand(factors, row, depth);
            const ulong b = ACROSS ? operand(inputs, depth, column) : operand(inputs, column, depth);
            if (ADDS || depth > 0)
                multiply_tiles<Factor, Memory::OWN_COLUMNS, true, !ACROSS, ACROSS>(sums, a, b);
            else
                multiply_tiles<Factor, Memory::OWN_COLUMNS, false, !ACROSS, ACROSS>(sums, a, b);
        }
    }

    void add_halves(Sums &sums, uint steps) {
        pin(sums);
#pragma unroll 1
        for (uint step = 0; step < steps; step++, passed++) {
            await_parts(0, 0);
            begin_products();
            start_product<T, true>(sums, 0, 0);
            end_products();
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0) shared.ring.release(passed - 1, lane);
        }
        await_products<0>(sums);
        if (steps > 0) shared.ring.release(passed - 1, lane);
    }

    // Of the nine products of the parts, three are too small for an f32 to show. The unit's own sums are cut off, not
    // rounded, so it gets one step at a time, and the largest product last.
    void add_floats(Sums &sums, uint steps) {
        enum { LOW, HIGH, MIDDLE };
#pragma unroll 1
        for (uint step = 0; step < steps; step++, passed += Memory::PARTS) {
            Sums own;
            await_parts(LOW, HIGH);
            begin_products();
            start_product<bfloat, false>(own, LOW, HIGH);
            start_product<bfloat, true>(own, HIGH, LOW);
            end_products();

            await_parts(MIDDLE, MIDDLE);
            begin_products();
            start_product<bfloat, true>(own, MIDDLE, MIDDLE);
            end_products();
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            shared.ring.release(passed + LOW, lane);

            begin_products();
            start_product<bfloat, true>(own, MIDDLE, HIGH);
            start_product<bfloat, true>(own, HIGH, MIDDLE);
            start_product<bfloat, true>(own, HIGH, HIGH);
            end_products();
            await_products<0>(own);
            shared.ring.release(passed + HIGH, lane);
            shared.ring.release(passed + MIDDLE, lane);
#pragma unroll
            for (int i = 0; i < Memory::OWN_COLUMNS / 2; i++) sums[i] += own[i];
        }
    }
};

// Where a column lies in the result's first row, or -1 if it lies outside.
template <typename Memory> int place_of(uint column, const Job &job, const Plan<Memory> &plan) {
    if (Memory::FOR_WEIGHT) return column < plan.columns ? int(column) : -1;

    Windows p = plan.p;
    const uint height = p.axes[0].outputs;
    const uint width = p.axes[1].outputs;
    const Pixel pixel = plan.pixel(column);
    const uint down = pixel.row * p.axes[0].phase_count + job.phases[0];
    const uint across = pixel.column * p.axes[1].phase_count + job.phases[1];
    const uint place = (pixel.image * uint(p.groups) * uint(p.outputs) * height + down) * width + across;
    return column < plan.columns && down < height && across < width ? int(place) : -1;
}

// Writes a warp's 16 rows from `row` on, WIDTH columns to a lane.
template <int WIDTH, typename T, typename Out, typename Memory>
void write_sums(Out *out, const T *bias, const float (&sums)[Memory::OWN_COLUMNS / 2], float (&patch)[16][PATCH_PITCH],
                uint row, uint column, const Job &job, const Plan<Memory> &plan, uint lane) {
    constexpr int LANES_ACROSS = PATCH_COLUMNS / WIDTH;
    Windows p = plan.p;
    const int rows = int(p.outputs) - int(row);
    if (rows <= 0) return;

    const uint output = job.group * uint(p.outputs) + row;
    const uint pitch = Memory::FOR_WEIGHT ? plan.columns : uint(p.axes[0].outputs) * uint(p.axes[1].outputs);
    const uint part_size = (Memory::FOR_WEIGHT ? 1 : uint(p.batch)) * uint(p.groups) * uint(p.outputs) * pitch;
    const int own_row = lane / LANES_ACROSS;
    const int own_column = lane % LANES_ACROSS * WIDTH;
    out += ulong(job.split) * part_size + (output + own_row) * pitch;

    float shifts[2] = {};
    for (int side = 0; side < 2; side++)
        if (p.has_bias && job.split == 0 && int(lane / 4) + 8 * side < rows)
            shifts[side] = bias[output + lane / 4 + 8 * side];

#pragma unroll
    for (int first = 0; first < Memory::OWN_COLUMNS; first += PATCH_COLUMNS) {
#pragma unroll
        for (int i = 0; i < PATCH_COLUMNS / 2; i += 2) {
            const float shift = shifts[side_of(i)];
            store(&patch[lane / 4 + 8 * side_of(i)][lane % 4 * 2 + column_of(i)],
                  Chunk<float, 2>{sums[first / 2 + i] + shift, sums[first / 2 + i + 1] + shift});
        }
        __syncwarp();

        const int place = place_of(column + first + own_column, job, plan);
        Chunk<float, WIDTH> lines[16 / WIDTH];
#pragma unroll
        for (int i = 0; i < 16; i += WIDTH) lines[i / WIDTH] = load<WIDTH>(&patch[own_row + i][own_column]);
#pragma unroll
        for (int i = 0; i < 16; i += WIDTH)
            if (place >= 0 && own_row + i < rows) store_floats(out + (place + i * pitch), lines[i / WIDTH]);
        __syncwarp();
    }
}

template <int WIDTH, typename T, typename Out, typename Memory>
void multiply(Memory &shared, const Plan<Memory> &plan, const T *bias, Out *out, uint warp, uint lane) {
    const int row = Memory::ROWS == 64 ? 0 : warp / 4 * 64;
    const int column = Memory::ROWS == 64 ? warp / 4 * Memory::OWN_COLUMNS : 0;
    Multiplier<T, Memory> multiplier{shared, row, column, lane};

    Job job;
    for (uint round = 0; find_job(job, round, plan); round++) {
        float sums[Memory::OWN_COLUMNS / 2] = {};
        if constexpr (Memory::PARTS > 1)
            multiplier.add_floats(sums, job.end_step - job.first_step);
        else
            multiplier.add_halves(sums, job.end_step - job.first_step);
        write_sums<WIDTH>(out, bias, sums, shared.patches[warp], job.row + row + warp % 4 * 16, job.column + column,
                          job, plan, lane);
    }
}

// x and the factor are as channels_last.cu leaves them. With several splits, or for the weight, `out` is their parts.
// CACHES takes x through the nearest cache, which pays where a line of it holds several taps.
template <typename T, typename Out, bool FOR_WEIGHT, int ROWS, int COLUMNS, int STAGES, int WIDTH, bool CACHES,
          int SCRATCH_BYTES>
void convolve_tiles(const ushort *x, const ushort *factor, const T *bias, Out *out, Windows p, Thread t) {
    typedef Shared<FOR_WEIGHT, ROWS, COLUMNS, STAGES, sizeof(T) == sizeof(float) ? 3 : 1, CACHES> Memory;
    static_assert(sizeof(Memory) + alignof(Memory) <= SCRATCH_BYTES, "the launch must leave room to align the tiles");
    Memory &shared = *(Memory *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Memory)));

    if (t.index < STAGES) {
        shared.ring.filled[t.index].start(WARPGROUP);
        shared.ring.emptied[t.index].start(MULTIPLIER_WARPS);
    }
    const Plan<Memory> plan{p};
    __syncthreads();
    await_inputs();

    // The shuffle shows the compiler that a whole warp has one number.
    const uint warp = simd_shuffle(t.simdgroup, 0);
    if (warp < MULTIPLIER_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 192;");
        multiply<WIDTH>(shared, plan, bias, out, warp, t.lane);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 120;");
        gather(shared, plan, x, factor, t.index - MULTIPLIER_WARPS * SIMD_WIDTH);
    }
}
