/* The frequencies of rotary position embeddings, and their scalings for a longer context. */
#include <math.h>

#include "model/config.h"

enum { DEFAULT, LINEAR, LLAMA3, YARN, LONGROPE, DYNAMIC };

typedef struct {
    int type;
    double theta, partial, factor, original;
    double low_freq_factor, high_freq_factor;                          /* llama3 */
    double beta_fast, beta_slow, attention_factor, mscale, mscale_all; /* yarn */
    bool truncate;
} parameters;

/* The object that a key holds, or {} if text is NULL. It may hold no other object. */
static int flat_object(trp_meta *object, const char *text, trp_arena *arena, trp_error *err)
{
    trp_json json = trp_json_over(text ? text : "{}", text ? strlen(text) : 2);
    if (!trp_meta_parse(object, &json, arena) || strchr(text ? text + 1 : "", '{'))
        return trp_fail(err, "rope_parameters other than one flat object are not implemented");
    return 0;
}

static int read_type(parameters *p, const trp_rope_options *options, const trp_meta *rope,
                     trp_error *err)
{
    const char *types[] = {"default", "linear",   "llama3",
                           "yarn",    "longrope", options->dynamic ? "dynamic" : NULL,
                           NULL};
    const char *key = trp_meta_get(rope, "rope_type") ? "rope_type" : "type";
    const char *type = trp_meta_get(rope, key);
    if (options->longrope_aliases && (trp_same(type, "\"su\"") || trp_same(type, "\"yarn\"")))
        p->type = LONGROPE;
    else if (trp_meta_choice(rope, key, types, &p->type, err) < 0)
        return trp_fail_at(err, "this rotary scaling is not implemented");
    return 0;
}

/* keys is config.json, and rope its rope_parameters. */
static int read_parameters(parameters *p, const trp_rope_options *options, const trp_meta *keys,
                           const trp_meta *rope, trp_error *err)
{
    if (read_type(p, options, rope, err) < 0)
        return -1;
    /* Later rows override earlier ones. */
    const struct {
        const trp_meta *in;
        const char *key;
        double *value;
    } numbers[] = {
        {keys, options->theta_key ? options->theta_key : "rope_theta", &p->theta},
        {rope, "rope_theta", &p->theta},
        {keys, options->partial_key ? options->partial_key : "partial_rotary_factor", &p->partial},
        {rope, "partial_rotary_factor", &p->partial},
        {options->original_default > 0 ? keys : rope, "original_max_position_embeddings",
         &p->original},
        {keys, "original_max_position_embeddings", &p->original},
        {rope, "factor", &p->factor},
        {rope, "low_freq_factor", &p->low_freq_factor},
        {rope, "high_freq_factor", &p->high_freq_factor},
        {rope, "beta_fast", &p->beta_fast},
        {rope, "beta_slow", &p->beta_slow},
        {rope, "attention_factor", &p->attention_factor},
        {rope, "mscale", &p->mscale},
        {rope, "mscale_all_dim", &p->mscale_all},
    };
    for (size_t i = 0; i < TRP_COUNT(numbers); i++) {
        if (trp_meta_real(numbers[i].in, numbers[i].key, numbers[i].value, err) < 0)
            return -1;
        if (!(*numbers[i].value >= 0 && *numbers[i].value < 1e18))
            return trp_fail(err, "\"%s\" is out of range", numbers[i].key);
    }
    p->truncate = !trp_same(trp_meta_get(rope, "truncate"), "false");
    return 0;
}

static double clamp(double x)
{
    return fmin(fmax(x, 0), 1);
}

/* The pair that makes this many rotations over the original context. */
static double correction_dim(const parameters *p, double rotations, double pairs)
{
    return pairs * log(p->original / (rotations * 2 * M_PI)) / log(p->theta);
}

/* How far pair i is interpolated: 0 keeps its frequency, and 1 divides the frequency by factor. */
static double interpolation(const parameters *p, double i, double pairs, double frequency)
{
    if (p->type == LLAMA3)
        return 1 - clamp((p->original * frequency / (2 * M_PI) - p->low_freq_factor) /
                         (p->high_freq_factor - p->low_freq_factor));
    if (p->type != YARN)
        return p->type == LINEAR;
    double low = correction_dim(p, p->beta_fast > 0 ? p->beta_fast : 32, pairs);
    double high = correction_dim(p, p->beta_slow > 0 ? p->beta_slow : 1, pairs);
    low = fmax(p->truncate ? floor(low) : low, 0);
    high = fmin(p->truncate ? ceil(high) : high, 2 * pairs - 1);
    return clamp((i - low) / (high == low ? 0.001 : high - low));
}

static double attention_factor(const parameters *p)
{
    if (p->type != YARN && p->type != LONGROPE)
        return 1;
    if (p->attention_factor > 0)
        return p->attention_factor;
    if (p->type == LONGROPE)
        return p->factor > 1 ? sqrt(1 + log(p->factor) / log(p->original)) : 1;
    double growth = p->factor > 1 ? 0.1 * log(p->factor) : 0;
    if (p->mscale > 0 && p->mscale_all > 0)
        return (1 + growth * p->mscale) / (1 + growth * p->mscale_all);
    return 1 + growth;
}

/* The wavelength of a pair over 2 pi. In float32, as transformers has it; far positions magnify the
 * last bit. */
static float wavelength(const parameters *p, int64_t pair, int64_t pairs)
{
    return powf((float)p->theta, (float)pair / (float)pairs);
}

static const float *frequencies(const parameters *p, int64_t pairs, trp_arena *arena)
{
    float *inv_freq = trp_arena_alloc(arena, (size_t)pairs, sizeof *inv_freq);
    for (int64_t i = 0; i < pairs; i++) {
        float unscaled = 1 / wavelength(p, i, pairs);
        double share = interpolation(p, (double)i, (double)pairs, unscaled);
        inv_freq[i] = share == 0 ? unscaled : (float)(unscaled * (1 - share + share / p->factor));
    }
    return inv_freq;
}

/* LongRoPE stretches each pair by a factor of its own, from the list under this key. */
static int stretched_frequencies(const float **out, const parameters *p, int64_t pairs,
                                 const trp_meta *rope, const char *key, const trp_config *config)
{
    const char *text = trp_meta_get(rope, key);
    trp_json json = trp_json_over(text ? text : "", text ? strlen(text) : 0);
    float *inv_freq = trp_arena_alloc(config->arena, (size_t)pairs, sizeof *inv_freq);
    trp_number factor;
    int64_t i = 0;
    for (; i < pairs && trp_json_element(&json, (size_t)i) && trp_json_number(&json, &factor) &&
           factor.real > 0 && factor.real < 1e18;
         i++)
        inv_freq[i] = 1 / ((float)factor.real * wavelength(p, i, pairs));
    if (i < pairs || !trp_json_eat(&json, ']'))
        return trp_fail(config->err, "longrope needs a \"%s\" of %d numbers above 0", key,
                        (int)pairs);
    *out = inv_freq;
    return 0;
}

/* Fills *out, and gives spec the lengths that this RoPE allows. */
static int read_rope(trp_rope_spec *out, trp_model_spec *spec, const trp_rope_options *options,
                     const trp_config *config, const trp_meta *rope)
{
    trp_error *err = config->err;
    double max_positions = (double)spec->max_position_embeddings;
    bool may_be_partial = options->partial_default > 0;
    parameters p = {.theta = options->theta_default > 0 ? options->theta_default : 10000,
                    .partial = may_be_partial ? options->partial_default : 1,
                    .original =
                        options->original_default > 0 ? options->original_default : max_positions};
    if (read_parameters(&p, options, config->json, rope, err) < 0)
        return -1;
    if ((p.type == YARN || p.type == LONGROPE) && p.factor == 0)
        p.factor = max_positions / p.original;
    if (p.type != DEFAULT && !(p.factor > 0 && isfinite(p.factor)))
        return trp_fail(err, "the rotary scaling has no \"factor\"");
    if (p.type == LLAMA3 && !(p.low_freq_factor > 0 && p.high_freq_factor >= p.low_freq_factor))
        return trp_fail(
            err, "llama3 scaling needs a \"low_freq_factor\" below its \"high_freq_factor\"");
    int64_t dims = (int64_t)((double)spec->head_dim * fmin(p.partial, 2)), pairs = dims / 2;
    if (!dims || dims % 2 || dims > spec->head_dim || p.theta == 0 ||
        (p.partial != 1 && !may_be_partial))
        return trp_fail(err,
                        "\"partial_rotary_factor\" %g with \"rope_theta\" %g and heads of %d is "
                        "not implemented for %s",
                        p.partial, p.theta, (int)spec->head_dim, spec->model_type);

    *out = (trp_rope_spec){.pairs = pairs,
                           .inv_freq = frequencies(&p, pairs, config->arena),
                           .attention_factor = (float)attention_factor(&p),
                           .long_position = (int64_t)p.original};
    if (p.type == LONGROPE &&
        (stretched_frequencies(&out->inv_freq, &p, pairs, rope, "short_factor", config) < 0 ||
         stretched_frequencies(&out->long_inv_freq, &p, pairs, rope, "long_factor", config) < 0))
        return -1;
    spec->depends_on_length |= p.type == LONGROPE;
    /* Dynamic scaling changes nothing within max_position_embeddings, so positions stay there. */
    if (p.type != DYNAMIC)
        spec->max_position = INT64_MAX;
    if (p.type == LINEAR || p.type == YARN)
        spec->max_seqlen =
            (int64_t)fmin(fmax((double)spec->max_seqlen, p.original * p.factor), INT32_MAX - 1);
    return 0;
}

void trp_config_rope(trp_config *config, trp_model_spec *spec, trp_rope_options options)
{
    const char *text = trp_meta_get(config->json, "rope_scaling");
    if (!text || trp_same(text, "{}"))
        text = trp_meta_get(config->json, "rope_parameters");
    trp_meta rope;
    config->failed =
        config->failed ||
        flat_object(&rope, options.unscaled ? NULL : text, config->arena, config->err) < 0 ||
        read_rope(&spec->rope, spec, &options, config, &rope) < 0;
}

/* The member of rope_parameters for a layer type, with the older rope_scaling laid over it. */
static int read_layer_type(trp_rope_spec *out, trp_model_spec *spec, const char *layer_type,
                           const trp_rope_options *options, const trp_config *config)
{
    const char *text = trp_meta_get(config->json, "rope_parameters");
    trp_json json = trp_json_over(text ? text : "{}", text ? strlen(text) : 2);
    trp_meta by_type, rope, scaling;
    bool valid = trp_meta_parse(&by_type, &json, config->arena);
    for (size_t i = 0; valid && i < by_type.count; i++)
        valid = trp_ends_with(by_type.members[i].key, "_attention");
    if (!valid)
        return trp_fail(config->err,
                        "\"rope_parameters\" of %s must have an object for each layer type",
                        spec->model_type);
    text = options->unscaled ? NULL : trp_meta_get(config->json, "rope_scaling");
    if (flat_object(&rope, trp_meta_get(&by_type, layer_type), config->arena, config->err) < 0 ||
        flat_object(&scaling, text, config->arena, config->err) < 0)
        return -1;
    if (scaling.count && !trp_meta_get(&scaling, "rope_type")) /* transformers would not scale */
        return trp_fail(config->err, "\"rope_scaling\" of %s needs a \"rope_type\"",
                        spec->model_type);
    for (size_t i = 0; i < scaling.count; i++)
        trp_meta_set(&rope, scaling.members[i].key, scaling.members[i].json, config->arena);
    return read_rope(out, spec, options, config, &rope);
}

void trp_config_rope_by_layer_type(trp_config *config, trp_model_spec *spec, trp_rope_options full,
                                   trp_rope_options sliding)
{
    trp_config_require(config, "original_max_position_embeddings", NULL);
    config->failed =
        config->failed || read_layer_type(&spec->rope, spec, "full_attention", &full, config) < 0 ||
        read_layer_type(&spec->local_rope, spec, "sliding_attention", &sliding, config) < 0;
    for (int64_t i = 0; i < spec->num_layers; i++)
        spec->layers[i].rope = spec->layers[i].sliding_window ? TRP_LOCAL_ROPE : TRP_GLOBAL_ROPE;
}
