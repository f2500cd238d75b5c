// The checkpoints of llama2.c: seven sizes, and then each kind of weight for every layer in turn.
//
// Version 0 has only the sizes, with a negative vocabulary where the output layer has weights of its own. Versions 1
// and 2 have a mark and a header of 256 bytes, and put the norms first. Version 2 keeps each matrix as int8 values
// followed by an f32 scale for each group of them.
#include "formats/llama2c.h"

#include <inttypes.h>
#include <stdio.h>

#define MARK "24ka"

enum { MARKED_HEADER_BYTES = 256, LARGEST_SIZE = 1 << 24, MOST_LAYERS = 4096, BOS_TOKEN = 1, EOS_TOKEN = 2 };

typedef struct sizes {
    int32_t width;
    int32_t inner_width;
    int32_t layers;
    int32_t heads;
    int32_t kv_heads;
    int32_t vocabulary;
    int32_t context;
} sizes;

typedef struct checkpoint {
    const wk_weights_file *file;
    int32_t version;
    sizes size;
    bool has_own_output;
    int32_t group; // 0 for f32 matrices

    // The walk over its tensors.
    wk_weights *weights; // NULL while they are only measured
    double end;          // exact as far as any file reaches, and safe from overflow beyond
    wk_status status;
} checkpoint;

static bool makes_sense(sizes size) {
    const int32_t all[] = {size.width,    size.inner_width, size.layers, size.heads,
                           size.kv_heads, size.vocabulary,  size.context};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i] < 1 || all[i] > LARGEST_SIZE) return false;
    return size.layers <= MOST_LAYERS && size.width % size.heads == 0 && size.heads % size.kv_heads == 0;
}

// What the file lacks of a header reads as zeros.
static checkpoint read_start(const wk_weights_file *file) {
    enum { SIZES_AT = 8, SHARED_AT = SIZES_AT + sizeof(sizes), GROUP_AT = SHARED_AT + 1 };
    const char *start = file->start;
    checkpoint result = {.file = file};

    if (memcmp(start, MARK, strlen(MARK)) != 0) {
        memcpy(&result.size, start, sizeof result.size);
        result.has_own_output = result.size.vocabulary < 0 && result.size.vocabulary >= -LARGEST_SIZE;
        if (result.has_own_output) result.size.vocabulary *= -1;
        return result;
    }

    memcpy(&result.version, start + strlen(MARK), sizeof result.version);
    memcpy(&result.size, start + SIZES_AT, sizeof result.size);
    result.has_own_output = !start[SHARED_AT];
    if (result.version == 2) memcpy(&result.group, start + GROUP_AT, sizeof result.group);
    if (result.version == 0) result.version = -1;
    return result;
}

bool wk_is_llama2c(const wk_weights_file *file) {
    const checkpoint start = read_start(file);
    return start.version != 0 || makes_sense(start.size);
}

// A norm's weight has no rows.
static void pass_tensor(checkpoint *walk, const char *name, int64_t rows, int64_t columns) {
    const int64_t values = (rows ? rows : 1) * columns;
    const int64_t group = rows ? walk->group : 0;
    if (walk->status != WK_OK) return;
    if (group && values % group) {
        walk->status = wk_fail(WK_CORRUPT, "%s: groups of %" PRId64 " do not divide the %" PRId64 " values of %s",
                               walk->file->path, group, values, name);
        return;
    }

    const int64_t bytes = group ? values + values / group * 4 : values * 4;
    if (walk->weights)
        walk->status = wk_weights_add_tensor(walk->weights, name,
                                             &(wk_stored_tensor){
                                                 .file = walk->file,
                                                 .offset = (int64_t)walk->end,
                                                 .bytes = bytes,
                                                 .shape = rows ? WK_SHAPE(rows, columns) : WK_SHAPE(columns),
                                                 .dtype = WK_F32,
                                                 .dtype_name = "f32",
                                                 .group = group,
                                             });
    walk->end += (double)bytes;
}

static void pass_layers(checkpoint *walk, const char *module, int64_t rows, int64_t columns) {
    for (int32_t layer = 0; layer < walk->size.layers; layer++) {
        char name[64];
        snprintf(name, sizeof name, "blk.%" PRId32 ".%s.weight", layer, module);
        pass_tensor(walk, name, rows, columns);
    }
}

static void pass_tensors(checkpoint *walk) {
    const sizes size = walk->size;
    const int64_t head_dim = size.width / size.heads;
    const bool norms_first = walk->version > 0;
    walk->end = norms_first ? MARKED_HEADER_BYTES : sizeof size;

    if (norms_first) {
        pass_layers(walk, "attn_norm", 0, size.width);
        pass_layers(walk, "ffn_norm", 0, size.width);
        pass_tensor(walk, "output_norm.weight", 0, size.width);
    }
    pass_tensor(walk, "token_embd.weight", size.vocabulary, size.width);

    if (!norms_first) pass_layers(walk, "attn_norm", 0, size.width);
    pass_layers(walk, "attn_q", size.width, size.width);
    pass_layers(walk, "attn_k", size.kv_heads * head_dim, size.width);
    pass_layers(walk, "attn_v", size.kv_heads * head_dim, size.width);
    pass_layers(walk, "attn_output", size.width, size.width);

    if (!norms_first) pass_layers(walk, "ffn_norm", 0, size.width);
    pass_layers(walk, "ffn_gate", size.inner_width, size.width);
    pass_layers(walk, "ffn_down", size.width, size.inner_width);
    pass_layers(walk, "ffn_up", size.inner_width, size.width);

    // After the last norm come RoPE's cosines and sines, which nothing reads.
    if (!norms_first) {
        pass_tensor(walk, "output_norm.weight", 0, size.width);
        walk->end += (double)(size.context * head_dim * 4);
    }
    if (walk->has_own_output) pass_tensor(walk, "output.weight", size.vocabulary, size.width);
}

static wk_status read_checked(const wk_weights_file *file, checkpoint *out) {
    *out = read_start(file);
    if (out->version < 0 || out->version > 2)
        return wk_fail(WK_UNSUPPORTED, "%s is a llama2.c checkpoint of version %" PRId32 "; Wick reads 0, 1 and 2",
                       file->path, out->version);
    if (!makes_sense(out->size) || (out->version == 2 && out->group < 1))
        return wk_fail(WK_CORRUPT, "%s is a llama2.c checkpoint whose header is cut off or damaged", file->path);

    pass_tensors(out);
    if (out->status != WK_OK || out->end == (double)file->bytes) return out->status;
    return wk_fail(WK_CORRUPT, "%s is %s: it has %" PRId64 " bytes, and its llama2.c header calls for %.0f", file->path,
                   out->end > (double)file->bytes ? "cut off" : "too long", file->bytes, out->end);
}

static wk_gguf *describe(const checkpoint *found) {
    wk_gguf_builder builder = {0};
    wk_gguf_put_text(&builder, "general.architecture", wk_span_of("llama"));
    wk_gguf_put_size(&builder, "llama.vocab_size", found->size.vocabulary);
    wk_gguf_put_size(&builder, "llama.context_length", found->size.context);
    wk_gguf_put_size(&builder, "llama.embedding_length", found->size.width);
    wk_gguf_put_size(&builder, "llama.feed_forward_length", found->size.inner_width);
    wk_gguf_put_size(&builder, "llama.block_count", found->size.layers);
    wk_gguf_put_size(&builder, "llama.attention.head_count", found->size.heads);
    wk_gguf_put_size(&builder, "llama.attention.head_count_kv", found->size.kv_heads);
    wk_gguf_put_float(&builder, "llama.attention.layer_norm_rms_epsilon", 1e-5);
    wk_gguf_put_float(&builder, "llama.rope.freq_base", 10000);

    // Its training texts have no end token: each runs into the start token of the next.
    wk_bytes ends = {0};
    wk_bytes_append(&ends, (int32_t[]){EOS_TOKEN, BOS_TOKEN}, 2 * sizeof(int32_t));
    wk_gguf_put_list(&builder, "tokenizer.ggml.eos_token_ids", WK_GGUF_I32, 2, &ends);
    return wk_gguf_of_builder(&builder, found->file->path);
}

wk_gguf *wk_llama2c_header(const wk_weights_file *file) {
    checkpoint found;
    return read_checked(file, &found) == WK_OK ? describe(&found) : NULL;
}

wk_status wk_llama2c_add(wk_weights *weights, const wk_weights_file *file) {
    checkpoint found;
    wk_gguf *header = read_checked(file, &found) == WK_OK ? describe(&found) : NULL;
    if (!header) return wk_last_status();

    found.status = wk_gguf_add_metadata(weights, header);
    wk_gguf_close(header);
    found.weights = weights;
    pass_tensors(&found);
    return found.status;
}
