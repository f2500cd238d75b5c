// wk_save_gguf: a model's header, and then its weights, converted a few rows at a time.
#include <wick/gguf.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "formats/draft.h"
#include "formats/utf8.h"
#include "hub/paths.h"
#include "hub/source.h"
#include "models/architecture.h"
#include "models/gguf.h"
#include "models/mix.h"
#include "text/gguf.h"

enum { PIECE_VALUES = 1 << 21, QUANTIZATION_VERSION = 2, LARGEST_F16 = 65504 };

typedef struct writing {
    wk_source *source;
    const wk_mix *mix;
    wk_save_gguf_options options;
    wk_model *model;

    wk_gguf_builder header;
    float rope_factors[WK_MAX_HEAD_DIM / 2];
    int64_t rope_pairs; // 0 if there are no factors

    wk_draft draft;
    wk_bytes piece;
    int64_t done;
    int64_t total;
} writing;

// The header

// The rest says how the old file was laid out and quantized.
static void copy_entries(writing *job, const wk_gguf *from, bool with_tokenizer) {
    for (const wk_gguf_entry *entry = from->entries; entry < from->entries + from->entry_count; entry++)
        if (!wk_span_is_among(entry->key, "general.alignment general.file_type general.quantization_version") &&
            !wk_span_starts_with(entry->key, wk_span_of("split.")) &&
            !wk_span_starts_with(entry->key, wk_span_of("quantize.")) &&
            (with_tokenizer || !wk_span_starts_with(entry->key, wk_span_of("tokenizer."))))
            wk_gguf_put_entry(&job->header, entry);
}

// The tokenizer is the one that the model runs with: inside its file, in llama2.c's own, or in a tokenizer.json.
static wk_status copy_header(writing *job, const wk_gguf *old) {
    const wk_model *model = job->model;
    wk_gguf *tokenizer;
    if (wk_gguf_tokenizer_of_source(job->source, &tokenizer) != WK_OK) return wk_last_status();

    const char *path;
    const bool has_json = !tokenizer && wk_source_file(job->source, "tokenizer.json", &path) != WK_NOT_FOUND;
    copy_entries(job, old, !has_json);
    if (tokenizer && !wk_gguf_find(old, "tokenizer.ggml.tokens")) copy_entries(job, tokenizer, true);
    wk_gguf_close(tokenizer);

    const wk_model_tokens tokens = {model->vocabulary, -1, model->end_tokens, model->end_token_count};
    return has_json ? wk_put_gguf_tokenizer(&job->header, job->source, tokens) : WK_OK;
}

static wk_status describe_from_header(writing *job, const wk_gguf *old) {
    const wk_weights *weights = job->model->parameters.weights;
    if (wk_weights_has(weights, WK_GGUF_ROPE_FACTORS)) {
        job->rope_pairs = wk_numel(job->model->constants);
        wk_tensor *factors = wk_cast(wk_weights_get_constant(weights, WK_GGUF_ROPE_FACTORS), WK_F32);
        if (wk_read(factors, job->rope_factors, (size_t)job->rope_pairs * sizeof(float)) != WK_OK)
            return wk_last_status();
    }
    return copy_header(job, old);
}

// The last part of a hub id or of a folder's path.
static void put_name(writing *job) {
    wk_span name = wk_span_of(wk_source_name(job->source));
    while (name.length && name.data[name.length - 1] == '/') name.length--;

    size_t start = name.length;
    while (start && name.data[start - 1] != '/') start--;
    name = wk_span_part(name, start, name.length);

    const bool is_name = name.length && name.data[0] != '.' && !wk_source_chosen_file(job->source);
    if (is_name && wk_utf8_valid_length(name.data, name.length) == name.length)
        wk_gguf_put_text(&job->header, "general.name", name);
}

static wk_status describe_from_config(writing *job) {
    const char *path;
    wk_status status = wk_source_file(job->source, "config.json", &path);
    if (status != WK_OK) return status;

    const wk_config config = wk_config_open(path, &status);
    job->rope_pairs = wk_put_gguf_settings(&job->header, job->model, config, job->rope_factors);
    const wk_model_tokens tokens = {job->model->vocabulary, wk_config_token_at(config, "bos_token_id", 0),
                                    job->model->end_tokens, job->model->end_token_count};
    wk_config_close(config);

    put_name(job);
    return status == WK_OK ? wk_put_gguf_tokenizer(&job->header, job->source, tokens) : status;
}

static wk_status build_header(writing *job) {
    wk_gguf *old;
    wk_status status = wk_gguf_of_source(job->source, &old);
    if (status == WK_OK) status = old ? describe_from_header(job, old) : describe_from_config(job);
    wk_gguf_close(old);
    if (status != WK_OK) return status;

    wk_gguf_put_size(&job->header, "general.file_type", job->mix->file_type);
    wk_gguf_put_size(&job->header, "general.quantization_version", QUANTIZATION_VERSION);

    if (job->rope_pairs) wk_gguf_put_tensor(&job->header, WK_GGUF_ROPE_FACTORS, WK_F32, WK_SHAPE(job->rope_pairs));
    const wk_parameters *all = &job->model->parameters;
    for (const wk_parameter *parameter = all->items; parameter < all->items + all->count; parameter++)
        if (!parameter->takes_twin)
            wk_gguf_put_tensor(&job->header, wk_gguf_name_of(all, parameter).text,
                               wk_mix_dtype(job->mix, job->model, parameter), parameter->shape);
    return wk_gguf_finish(&job->header);
}

// The data

static wk_status write_bytes(writing *job, const void *bytes, size_t count) {
    const wk_status status = wk_draft_write(&job->draft, bytes, count);
    job->done += (int64_t)count;

    const bool has_news = count || !job->done;
    if (status != WK_OK || !has_news || !job->options.progress) return status;
    if (job->options.progress(job->options.progress_context, job->draft.path, job->done, job->total)) return WK_OK;
    return wk_fail(WK_CANCELLED, "the writing of %s was stopped, and nothing was saved", job->draft.path);
}

static wk_status write_padding(writing *job) {
    static const char zeros[WK_GGUF_ALIGNMENT];
    return write_bytes(job, zeros, wk_gguf_padding((uint64_t)job->done));
}

static wk_status check_values(const writing *job, const wk_parameter *parameter, wk_tensor *values, wk_dtype dtype) {
    float largest;
    const char *source = wk_source_name(job->source);
    if (wk_check_finite_weight(parameter, values, source, &largest) != WK_OK) return wk_last_status();

    if (dtype == WK_F16 && largest > LARGEST_F16)
        return wk_fail(WK_UNSUPPORTED, "%s: the weight %s holds %g, which is too large for f16", source,
                       parameter->stored_name, (double)largest);
    return WK_OK;
}

static wk_status write_piece(writing *job, const wk_parameter *parameter, wk_tensor *stored, wk_dtype dtype) {
    wk_tensor *values = wk_convert_weight(stored, WK_F32);
    wk_status status = check_values(job, parameter, values, dtype);
    if (status != WK_OK) return status;

    const size_t bytes = wk_dtype_bytes(dtype, wk_numel(values));
    char *room = wk_bytes_reserve(&job->piece, bytes);
    if (!room) return wk_out_of_memory();

    status = wk_read(wk_dtype_of(stored) == dtype ? stored : wk_convert_weight(values, dtype), room, bytes);
    return status == WK_OK ? write_bytes(job, room, bytes) : status;
}

// Within each head, the channels that RoPE turns together become neighbours.
static wk_tensor *with_adjacent_pairs(wk_tensor *rows, int64_t head_dim) {
    wk_tensor *halves = wk_reshape(rows, WK_SHAPE(wk_size(rows, 0) / head_dim, 2, head_dim / 2, -1));
    return wk_reshape(wk_transpose(halves, 1, 2), wk_shape_of(rows));
}

static wk_status write_parameter(writing *job, const wk_parameter *parameter) {
    const wk_model *model = job->model;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *stored = wk_stored_values(&model->parameters, parameter);

    const wk_span module = wk_span_of(wk_gguf_name_of(&model->parameters, parameter).module);
    if (model->pairing == WK_ROPE_HALVES && strcmp(wk_gguf_architecture(model), "llama") == 0 &&
        wk_span_is_among(module, "attn_q attn_k"))
        stored = with_adjacent_pairs(stored, model->head_dim);

    const wk_dtype dtype = wk_mix_dtype(job->mix, model, parameter);
    const int64_t rows = parameter->shape.sizes[0];
    const int64_t step = parameter->shape.rank < 2 ? rows : PIECE_VALUES / parameter->shape.sizes[1] + 1;

    wk_status status = wk_check(stored);
    for (int64_t row = 0; row < rows && status == WK_OK; row += step) {
        const wk_scope inner = wk_scope_begin();
        status = write_piece(job, parameter, wk_slice(stored, 0, row, row + step, 1), dtype);
        wk_scope_end(inner);
    }

    wk_scope_end(scope);
    return status == WK_OK ? write_padding(job) : status;
}

static wk_status write_file(writing *job) {
    job->total = (int64_t)(job->header.bytes.length + job->header.data_bytes);
    wk_status status = write_bytes(job, "", 0);
    if (status == WK_OK) status = write_bytes(job, job->header.bytes.data, job->header.bytes.length);
    if (status == WK_OK) status = write_bytes(job, job->rope_factors, (size_t)job->rope_pairs * sizeof(float));
    if (status == WK_OK) status = write_padding(job);

    const wk_parameters *all = &job->model->parameters;
    for (size_t i = 0; i < all->count && status == WK_OK; i++)
        if (!all->items[i].takes_twin) status = write_parameter(job, &all->items[i]);
    return status;
}

static wk_status convert(writing *job) {
    job->model = wk_model_describe(job->source);
    if (!job->model || build_header(job) != WK_OK) return wk_last_status();

    if (job->draft.replaces && wk_source_has_given(job->source, &job->draft.replaced))
        return wk_fail(WK_INVALID, "cannot write %s: the model is read from that file", job->draft.path);
    return write_file(job);
}

wk_status wk_save_gguf(const char *path, wk_source *source, const wk_save_gguf_options *given) {
    writing job = {.source = source};
    if (wk_read_options("wk_save_gguf", &job.options, sizeof job.options, given) != WK_OK) return wk_last_status();
    if (!source) return wk_fail_null("wk_save_gguf", "source");
    if (!path || !*path) return wk_fail(WK_INVALID, "wk_save_gguf: there is no path");

    job.mix = wk_find_mix(job.options.type ? job.options.type : "Q4_K_M");
    if (!job.mix) return wk_last_status();

    // The draft comes first, so that a path that cannot be written is known before any download.
    const wk_earlier_error earlier = wk_remember_error();
    const wk_scope scope = wk_scope_begin();
    wk_status status = wk_draft_begin(&job.draft, path);
    if (status == WK_OK) status = convert(&job);
    wk_scope_end(scope);

    wk_model_close(job.model);
    free(job.header.bytes.data);
    free(job.piece.data);
    return wk_restore_error(&earlier, wk_draft_end(&job.draft, status));
}
