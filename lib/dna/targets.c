#include "dna/targets.h"

static inline bool is_lower(uint8_t c)
{
    return (uint8_t)(c - 'a') < 26;
}

static void to_upper(uint8_t *to, const uint8_t *from, int64_t n)
{
    for (int64_t t = 0; t < n; t++)
        to[t] = is_lower(from[t]) ? from[t] - 32 : from[t];
}

/* Writes n tokens of the mask from their ids and targets, or narrows the documents' own. */
static void put_mask(const trp_dna_tokens *tokens, int64_t at, const uint8_t *targets, int64_t n)
{
    uint8_t *mask = tokens->mask + at;
    const uint8_t *text = tokens->text + at;
    if (!trp_record_find(tokens->in, "loss_mask"))
        memset(mask, 1, (size_t)n);
    if (tokens->options->acgt_only)
        for (int64_t t = 0; t < n; t++)
            mask[t] = (mask[t] != 0) & trp_is_acgt(targets[t]);
    /* Evo 2 masks what is no DNA even where it finds no tag. */
    if (tokens->options->mask_tags && (!tokens->options->acgt_only || tokens->labels))
        for (int64_t t = 0; t < n; t++)
            mask[t] = mask[t] &&
                      (trp_is_dna_letter[text[t]] | (tokens->kinds[text[t]] == TRP_DNA_SPECIAL));
}

/* Chosen by its bits, since compilers make a branch of a choice between floats. */
static inline float weight_of(uint8_t target, float lowercase_weight)
{
    union {
        float value;
        uint32_t bits;
    } weight = {1}, lower = {lowercase_weight};
    weight.bits ^= (weight.bits ^ lower.bits) & -(uint32_t)is_lower(target);
    return weight.value;
}

static void put_weights(const trp_dna_tokens *tokens, int64_t at, const uint8_t *targets, int64_t n)
{
    float *weights = tokens->weights + at, lower = tokens->options->lowercase_weight;
    if (trp_record_find(tokens->in, "loss_weights"))
        for (int64_t t = 0; t < n; t++)
            weights[t] *= weight_of(targets[t], lower);
    else
        for (int64_t t = 0; t < n; t++)
            weights[t] = weight_of(targets[t], lower);
}

void trp_dna_write_targets(const trp_dna_tokens *tokens, trp_dna_range range)
{
    int uppercase = tokens->options->uppercase;
    bool upper_labels = uppercase == TRP_UPPERCASE_LABELS || uppercase == TRP_UPPERCASE_ALL;
    bool upper_inputs = uppercase == TRP_UPPERCASE_INPUTS || uppercase == TRP_UPPERCASE_ALL;
    uint8_t narrow[4096];
    for (int64_t at = range.first, n; at < range.end; at += n) {
        n = TRP_MIN((int64_t)sizeof narrow, range.end - at);
        int32_t *labels = tokens->labels ? tokens->labels + at : NULL;
        for (int64_t t = 0; labels && t < n; t++)
            narrow[t] = (uint32_t)labels[t] <= UINT8_MAX ? (uint8_t)labels[t] : 0;
        const uint8_t *targets = labels ? narrow : tokens->text + at;
        if (tokens->mask)
            put_mask(tokens, at, targets, n);
        if (tokens->weights)
            put_weights(tokens, at, targets, n);
        if (tokens->new_labels && upper_labels)
            to_upper(tokens->new_labels + at, targets, n);
        else if (tokens->new_labels)
            memcpy(tokens->new_labels + at, targets, (size_t)n);
        if (labels && upper_labels)
            for (int64_t t = 0; t < n; t++)
                labels[t] -= is_lower(narrow[t]) ? 32 : 0;
        if (upper_inputs)
            to_upper(tokens->text + at, tokens->text + at, n);
    }
}
