// RoPE's frequencies under each kind of scaling. They are rounded to f32 at the steps where transformers rounds them,
// because a position of many thousands magnifies their last bit.
#include "models/rope.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <wick/ops.h>
#include <wick/views.h>

typedef struct rope_settings {
    wk_config section;
    double theta;
    int64_t trained_context;
} rope_settings;

// The reciprocal of a pair's unscaled frequency.
static float positions_per_radian(const wk_rope_table *table, double theta, int64_t pair) {
    const double base = (float)theta;
    const double exponent = (float)pair / (float)table->pairs;
    return (float)pow(base, exponent);
}

static double positive_number(wk_config section, const char *key, double fallback) {
    const double value = wk_config_number(section, key, fallback);
    if (value == 0) wk_config_fail(section, WK_CORRUPT, "\"%s\" must be above 0", key);
    return value > 0 ? value : 1;
}

static void scale_linear(wk_rope_table *table, rope_settings settings) {
    const float factor = (float)positive_number(settings.section, "factor", NAN);
    for (int64_t pair = 0; pair < table->pairs; pair++) table->frequencies[pair] /= factor;
}

// Slows the pairs that turn few times in the trained context, keeps those that turn often, and blends between them.
static void scale_llama3(wk_rope_table *table, rope_settings settings) {
    const float factor = (float)positive_number(settings.section, "factor", NAN);
    const float few = (float)positive_number(settings.section, "low_freq_factor", NAN);
    const float many = (float)positive_number(settings.section, "high_freq_factor", NAN);
    if (many < few) wk_config_fail(settings.section, WK_CORRUPT, "\"high_freq_factor\" is below \"low_freq_factor\"");

    for (int64_t pair = 0; pair < table->pairs; pair++) {
        const float frequency = table->frequencies[pair];
        const float turns = (float)settings.trained_context / ((float)(2 * M_PI) / frequency);
        const float kept = turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few);
        table->frequencies[pair] = (1 - kept) * frequency / factor + kept * frequency;
    }
}

// The pair, as a real number, that makes so many turns in the trained context.
static double pair_with_turns(const wk_rope_table *table, rope_settings settings, const char *key, double fallback) {
    const double given = wk_config_number(settings.section, key, 0);
    const double turns = given > 0 ? given : fallback;
    return (double)table->pairs * log((double)settings.trained_context / (2 * M_PI * turns)) / log(settings.theta);
}

static double yarn_magnitude(wk_config section, double factor) {
    const double growth = factor > 1 ? 0.1 * log(factor) : 0;
    const double above = wk_config_number(section, "mscale", 0);
    const double below = wk_config_number(section, "mscale_all_dim", 0);
    const double usual = above > 0 && below > 0 ? (1 + growth * above) / (1 + growth * below) : 1 + growth;
    return wk_config_number(section, "attention_factor", usual);
}

// YaRN blends as Llama 3 does, but along the pairs' indices, and also sharpens the attention.
static void scale_yarn(wk_rope_table *table, rope_settings settings) {
    const double trained = (double)settings.trained_context;
    const double factor = positive_number(settings.section, "factor", (double)table->context / trained);
    table->magnitude = yarn_magnitude(settings.section, factor);

    // Qwen's models are extended by adding the scaling alone, with max_position_embeddings left as it was.
    table->context = (int64_t)fmin(fmax((double)table->context, factor * trained), WK_MAX_CONFIG_SIZE);

    double first = pair_with_turns(table, settings, "beta_fast", 32);
    double last = pair_with_turns(table, settings, "beta_slow", 1);
    if (wk_config_flag(settings.section, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, (double)(2 * table->pairs - 1));
    const float width = (float)(last == first ? 0.001 : last - first);

    for (int64_t pair = 0; pair < table->pairs; pair++) {
        const float kept = 1 - fminf(fmaxf(((float)pair - (float)first) / width, 0), 1);
        const float slowed = 1 / ((float)factor * positions_per_radian(table, settings.theta, pair));
        table->frequencies[pair] = slowed * (1 - kept) + table->frequencies[pair] * kept;
    }
}

#define COMMON_KEYS "rope_type", "type", "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"

static const struct {
    const char *type;
    void (*scale)(wk_rope_table *table, rope_settings settings);
    const char *keys[16];
} scalings[] = {
    {"default", NULL, {COMMON_KEYS}},
    {"linear", scale_linear, {COMMON_KEYS, "factor"}},
    {"llama3", scale_llama3, {COMMON_KEYS, "factor", "low_freq_factor", "high_freq_factor"}},
    {"yarn",
     scale_yarn,
     {COMMON_KEYS, "factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"}},
};

// transformers 4 writes rope_theta beside rope_scaling, and 5 writes both into rope_parameters.
static const char *section_key_of(wk_config config) {
    return wk_config_has(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
}

// The config, or its section, whichever has the say on partial_rotary_factor.
static wk_config holder_of_share(wk_config config) {
    const wk_config section = wk_config_section(config, section_key_of(config));
    return wk_config_has(section, "partial_rotary_factor") ? section : config;
}

static wk_rope_table read_table(wk_config config, int64_t pairs, int64_t context) {
    const char *section_key = section_key_of(config);
    const wk_config section = wk_config_section(config, section_key);
    const char *trained_key = "original_max_position_embeddings";
    const rope_settings settings = {
        .section = section,
        .theta = positive_number(section, "rope_theta", positive_number(config, "rope_theta", 10000)),
        .trained_context = wk_config_size(config, trained_key, wk_config_size(section, trained_key, context)),
    };

    // A rope_scaling that is added to a config of transformers 5 hides its rope_parameters, and the base with them.
    const wk_config newer = wk_config_section(config, "rope_parameters");
    if (positive_number(newer, "rope_theta", settings.theta) != settings.theta)
        wk_config_fail(
            config, WK_CORRUPT,
            "\"rope_scaling\" hides the \"rope_theta\" of \"rope_parameters\"; put both in \"rope_parameters\"");

    if (wk_config_flag(config, "rope_interleaved", false)) wk_config_refuse(config, "rope_interleaved");

    const char *type_key = wk_config_has(section, "rope_type") ? "rope_type" : "type";
    const char *type = wk_config_text(section, type_key, "default");
    wk_rope_table table = {.pairs = pairs,
                           .magnitude = 1,
                           .context = context,
                           .theta = settings.theta,
                           .scaling = type,
                           .section = section,
                           .trained_context = settings.trained_context};
    for (int64_t pair = 0; pair < table.pairs; pair++)
        table.frequencies[pair] = table.unscaled[pair] = 1 / positions_per_radian(&table, settings.theta, pair);

    for (size_t i = 0; i < sizeof scalings / sizeof *scalings; i++) {
        if (strcmp(type, scalings[i].type) != 0) continue;
        wk_config_allow_only(section, scalings[i].keys);
        if (scalings[i].scale) scalings[i].scale(&table, settings);
        return table;
    }

    wk_config_fail(config, WK_UNSUPPORTED, "\"%s\" has the type \"%s\"; Wick implements linear, llama3 and yarn",
                   section_key, type);
    return table;
}

wk_rope_table wk_read_rope(wk_config config, int64_t head_dim, int64_t context) {
    const wk_config holder = holder_of_share(config);
    if (wk_config_number(holder, "partial_rotary_factor", 1) != 1) wk_config_refuse(holder, "partial_rotary_factor");
    return read_table(config, head_dim / 2, context);
}

wk_rope_table wk_read_partial_rope(wk_config config, int64_t head_dim, double usual_share, int64_t context) {
    const double share = wk_config_number(holder_of_share(config), "partial_rotary_factor", usual_share);
    if (wk_config_number(wk_config_section(config, "rope_parameters"), "partial_rotary_factor", share) != share)
        wk_config_fail(config, WK_CORRUPT,
                       "\"rope_scaling\" hides the \"partial_rotary_factor\" of \"rope_parameters\"; put both in "
                       "\"rope_parameters\"");

    const double turned = floor(share * (double)head_dim);
    if (turned >= 2 && turned <= (double)head_dim && fmod(turned, 2) == 0)
        return read_table(config, (int64_t)turned / 2, context);

    wk_config_fail(config, WK_UNSUPPORTED,
                   "a \"partial_rotary_factor\" of %g turns %g of a head's %" PRId64
                   " channels; that must be an even number of them",
                   share, turned, head_dim);
    return read_table(config, 1, context);
}

wk_rotation wk_rotation_at(wk_tensor *positions, wk_tensor *frequencies, double magnitude) {
    wk_tensor *angles = wk_mul(wk_unsqueeze(wk_unsqueeze(positions, 1), 3), frequencies);
    wk_rotation rotation = {wk_cos(angles), wk_sin(angles)};

    if (magnitude != 1) {
        rotation.cosines = wk_affine(rotation.cosines, magnitude, 0);
        rotation.sines = wk_affine(rotation.sines, magnitude, 0);
    }
    return rotation;
}
