// Launching a chain, with the kernel that is generated for its recipe.
#include "gpu/ops.h"

#include "core/array.h"
#include "core/hash.h"
#include "gpu/chain_source.h"

enum { THREADS = 256, BUCKETS = 256 };

// A thread takes several chunks, or single elements, to keep enough loads in flight, unless that would make the kernel
// long to compile.
enum { CHUNKS = 2, SINGLES = 4, FEW_INPUTS = 4, FEW_STEPS = 16 };

// A small chain whose rows end in part of a chunk goes by single elements throughout, which saves a second kernel.
enum { FEW_ELEMENTS = 1 << 16 };

_Static_assert(WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS <= WK_GPU_MAX_BUFFERS, "a launch must hold a chain's operands");

// Kernels last as long as the process, since every device's table of pipelines knows them by their addresses.
typedef struct generated {
    struct generated *next;
    wk_chain_recipe recipe;
    wk_gpu_kernel kernel;
} generated;

static generated *new_kernel(const wk_chain_recipe *recipe) {
    generated *made = malloc(sizeof *made);
    char *source = made ? wk_chain_source(recipe) : NULL;
    if (!source) {
        free(made);
        return NULL;
    }

    const int buffers = recipe->input_count + recipe->output_count;
    *made = (generated){NULL, *recipe, {"generated.metal", "chain", "Words", .buffers = buffers, .text = source}};
    return made;
}

static const wk_gpu_kernel *kernel_for(const wk_chain_recipe *recipe) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static generated *buckets[BUCKETS];

    generated **found = &buckets[wk_hash(0, recipe, sizeof *recipe) % BUCKETS];
    pthread_mutex_lock(&lock);
    while (*found && memcmp(&(*found)->recipe, recipe, sizeof *recipe) != 0) found = &(*found)->next;
    if (!*found) *found = new_kernel(recipe);
    const wk_gpu_kernel *kernel = *found ? &(*found)->kernel : NULL;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static int mode_of(const wk_view *view, int width) {
    const int64_t stride = view->strides[view->rank - 1];
    if (stride == 0) return WK_CHAIN_REPEATED;
    return stride == 1 && wk_gpu_rows_aligned(view, width) ? WK_CHAIN_CHUNKED : WK_CHAIN_STRIDED;
}

static int chunk_width(wk_chain *chain) {
    int width = WK_CHUNK_BYTES;
    for (int i = 0; i < wk_chain_view_count(chain); i++) {
        const wk_view *view = wk_chain_view(chain, i);
        const int most = WK_CHUNK_BYTES / (int)wk_dtype_bytes(view->dtype, 1);
        if (view->strides[view->rank - 1] != 0 && most < width) width = most;
    }

    const wk_view *out = chain->outputs;
    if (out->sizes[out->rank - 1] % width != 0 && wk_view_numel(out) <= FEW_ELEMENTS) return 1;
    for (int i = 0; i < chain->output_count; i++)
        if (mode_of(&chain->outputs[i], width) != WK_CHAIN_CHUNKED) return 1;
    return width;
}

// Fills in the recipe's operands and the launch's buffers, and returns the words that follow the strides.
static uint64_t *describe_operands(wk_chain *chain, wk_chain_recipe *recipe, wk_gpu_launch *launch, uint64_t *words) {
    for (int i = 0; i < wk_chain_view_count(chain); i++) {
        const wk_view *view = wk_chain_view(chain, i);
        wk_chain_operand *operand = &recipe->operands[i];
        *operand = (wk_chain_operand){(uint8_t)view->dtype, (uint8_t)mode_of(view, recipe->width), 0};
        launch->buffers[i] = wk_gpu_pointer_to(view);
        recipe->has_wide_indices |= wk_gpu_span(view) > INT32_MAX;

        for (int axis = 0; axis < view->rank - (operand->mode != WK_CHAIN_STRIDED); axis++) {
            if (view->strides[axis] == 0) continue;
            operand->axes |= (uint8_t)(1 << axis);
            *words++ = (uint64_t)view->strides[axis];
        }
    }
    return words;
}

// Runs the chain over `chunks` chunks of each row, from a column on.
static wk_status launch_columns(wk_gpu *gpu, wk_chain *chain, int width, int64_t first_column, int64_t chunks) {
    const wk_view *out = chain->outputs;
    const bool is_short = chain->input_count <= FEW_INPUTS && chain->step_count <= FEW_STEPS;
    wk_chain_recipe recipe = {
        .input_count = (uint8_t)chain->input_count,
        .output_count = (uint8_t)chain->output_count,
        .step_count = (uint8_t)chain->step_count,
        .rank = (uint8_t)out->rank,
        .width = (uint8_t)width,
        .chunks = width == 1 ? SINGLES
                  : is_short ? CHUNKS
                             : 1,
        .has_pairs = gpu->has_tensor_cores && width > 1,
    };
    memcpy(recipe.steps, chain->steps, (size_t)chain->step_count * sizeof *chain->steps);
    memcpy(recipe.stored, chain->stored, (size_t)chain->output_count);

    const int64_t count = wk_view_numel(out) / out->sizes[out->rank - 1] * chunks;
    uint64_t words[WK_CHAIN_WORDS];
    words[WK_CHAIN_COUNT] = (uint64_t)count;
    words[WK_CHAIN_FIRST_COLUMN] = (uint64_t)first_column;
    words[WK_CHAIN_ZERO] = 0;
    for (int axis = 0; axis < out->rank; axis++)
        words[WK_CHAIN_SIZES + axis] = (uint64_t)(axis < out->rank - 1 ? out->sizes[axis] : chunks);

    wk_gpu_launch launch = {.parameters = words};
    launch.groups = count > 0 ? wk_divide_up(count, (int64_t)THREADS * recipe.chunks) : 1;
    uint64_t *next = describe_operands(chain, &recipe, &launch, words + WK_CHAIN_SIZES + out->rank);
    for (int step = 0; step < chain->step_count; step++)
        for (int i = 0; i < chain->steps[step].arity; i++)
            if (chain->steps[step].operands[i] == WK_CHAIN_BY_VALUE) *next++ = chain->values[step][i];

    launch.parameter_bytes = (size_t)(next - words) * sizeof *words;
    launch.variant = (wk_gpu_variant){kernel_for(&recipe), .threads = THREADS};
    return launch.variant.kernel ? wk_gpu_dispatch(gpu, &launch) : wk_fail_host_memory();
}

static bool is_in_place(const wk_chain *chain) {
    for (int i = 0; i < chain->output_count; i++)
        if (wk_chain_reads(chain, &chain->outputs[i])) return true;
    return false;
}

wk_status wk_gpu_chain(wk_gpu *gpu, const wk_call *call) {
    wk_chain *chain = call->attributes.chain.steps;
    const int width = chunk_width(chain);
    const int64_t columns = chain->outputs->sizes[chain->outputs->rank - 1];
    const int64_t chunks = columns / width;
    const int64_t singles = columns % width;

    // A call that runs out of memory is run again, so both kernels must be there before either overwrites an input.
    wk_status status = singles > 0 && is_in_place(chain) ? launch_columns(gpu, chain, 1, 0, 0) : WK_OK;
    if (status == WK_OK && chunks > 0) status = launch_columns(gpu, chain, width, 0, chunks);
    return status == WK_OK && singles > 0 ? launch_columns(gpu, chain, 1, chunks * width, singles) : status;
}
