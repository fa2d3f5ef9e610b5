#include "batch/options.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/random.h"
#include "record/documents.h"

trp_pack_options trp_pack_defaults(void)
{
    return (trp_pack_options){
        .overlong = TRP_UNSET,
        .max_tokens = TRP_UNSET,
        .batch_size = TRP_UNSET,
        .max_length = TRP_UNSET,
        .stride = TRP_UNSET,
        .buffer_tokens = 1 << 25,
        .pad_to_multiple_of = 1,
        .pad_sequences_to = 1,
        .seed = TRP_DEFAULT_SEED,
        .rng_pad = 1,
        .mlm_probability = 0.15,
        .mask_replace_prob = 0.8,
        .random_replace_prob = 0.1,
        .dp_size = 1,
        .dp_rank = TRP_UNSET,
        .batches_per_step = 1,
        .balance_length = 24576,
        .vocab = TRP_NO_VOCAB,
    };
}

int64_t trp_pack_budget(const trp_pack_options *o)
{
    int64_t budget = o->max_tokens;
    if (budget == TRP_UNSET)
        budget = TRP_MAX_BATCH - TRP_MAX_BATCH % trp_pack_multiple(o);
    if (o->layout == TRP_FIXED)
        return TRP_MIN(budget / o->max_length, trp_pack_max_rows(o)) * o->max_length;
    return budget;
}

uint64_t trp_pack_hash(const trp_pack_options *o)
{
    bool steps = o->balance == TRP_BALANCE_STEPS, mlm = o->objective == TRP_MLM;
    bool buffered = steps || o->strategy == TRP_BEST_FIT;
    const int64_t values[] = {o->layout,
                              o->strategy,
                              o->overlong == TRP_UNSET ? TRP_SPLIT : o->overlong,
                              o->objective,
                              o->max_tokens,
                              o->batch_size,
                              o->max_length,
                              o->stride,
                              o->pad_to_multiple_of,
                              o->pad_sequences_to,
                              buffered ? o->buffer_tokens : 0,
                              buffered || mlm || o->overlong == TRP_CROP ? o->seed : 0,
                              steps ? trp_pack_step_size(o) : 0,
                              steps ? o->balance_length : 0,
                              mlm ? o->rng + 2 * o->rng_pad : 0,
                              mlm ? (int64_t)(o->mlm_probability * 0x1p53) : 0,
                              mlm ? (int64_t)(o->mask_replace_prob * 0x1p53) : 0,
                              mlm ? (int64_t)(o->random_replace_prob * 0x1p53) : 0};
    /* A zero adds nothing, so a new option at the end leaves stored marks valid. */
    uint64_t hash = 0;
    for (size_t i = 0; i < TRP_COUNT(values); i++)
        hash += values[i] ? trp_splitmix(trp_splitmix(0, i), (uint64_t)values[i]) : 0;
    return hash;
}

static int validate_fixed(trp_pack_options *o, int64_t multiple, trp_error *err)
{
    if (o->max_length == TRP_UNSET)
        return trp_misuse(err, "--layout fixed needs --max-length, the width of its rows");
    if (o->max_length % multiple)
        return trp_misuse(err,
                          "--layout fixed pads nothing, so --max-length %" PRId64 " must itself "
                          "be a multiple of %" PRId64,
                          o->max_length, multiple);
    if (o->strategy == TRP_BEST_FIT || o->stride != TRP_UNSET)
        return trp_misuse(err, "--layout fixed joins the documents in order, so it takes neither "
                               "--strategy best-fit nor --stride");
    return 0;
}

static int validate_lengths(trp_pack_options *o, trp_error *err)
{
    if (o->max_tokens == TRP_UNSET && o->batch_size == TRP_UNSET)
        return trp_misuse(err, "give --max-tokens or --batch-size");
    int64_t multiple = trp_pack_multiple(o);
    int64_t given = o->max_tokens == TRP_UNSET ? TRP_MAX_BATCH : o->max_tokens;
    int64_t budget = given - given % multiple;
    if (!budget)
        return trp_misuse(err,
                          "--max-tokens %" PRId64 " is less than the padding multiple, %" PRId64,
                          given, multiple);
    bool spans_batches = trp_pack_spans_batches(o);
    if (o->max_length > budget && !spans_batches)
        return trp_misuse(err,
                          "--max-length %" PRId64 " is more than the %" PRId64 " tokens that "
                          "--max-tokens leaves a batch%s",
                          o->max_length, budget,
                          budget < given ? ", once rounded down to the padding multiple" : "");
    if (o->max_tokens != TRP_UNSET) {
        o->max_tokens = budget;
        if (o->max_length == TRP_UNSET && !spans_batches)
            o->max_length = budget;
    }
    if (o->layout == TRP_FIXED)
        return validate_fixed(o, multiple, err);
    if (o->stride != TRP_UNSET && o->stride > o->max_length)
        return trp_misuse(err, "--stride needs a --max-length of at least as much");
    if (o->stride != TRP_UNSET && o->overlong != TRP_UNSET && o->overlong != TRP_SPLIT)
        return trp_misuse(err, "--stride goes with --overlong split");
    return 0;
}

static int validate_keep(trp_pack_options *o, trp_error *err)
{
    static const char *const written[] = {"shift_labels",     "position_ids", "seq_idx",
                                          "doc_ids",          "max_length_q", "max_length_k",
                                          "pad_between_seqs", "__metadata__", NULL};
    for (size_t i = 0; i < o->keep.count; i++) {
        const char *name = o->keep.at[i];
        int known = trp_choice(trp_field_names, name);
        if (o->shift_labels && known >= TRP_LOSS_MASK && known <= TRP_ASSISTANT_MASKS)
            trp_notice("labels are shifted, but %s stays in line with input_ids", name);
        if (trp_is_reserved_name(name) || trp_choice(written, name) >= 0 ||
            !strncmp(name, "cu_seq_lens", 11) || known == TRP_INPUT_IDS || known == TRP_LABELS ||
            known == TRP_ATTENTION_MASK)
            return trp_misuse(err, "--keep %s: that name has a meaning of its own in a batch",
                              name);
    }
    return 0;
}

int trp_pack_validate(trp_pack_options *o, trp_error *err)
{
    if (o->dp_rank == TRP_UNSET && o->dp_size > 1)
        return trp_misuse(err, "--dp-size needs --dp-rank");
    o->dp_rank = TRP_MAX(o->dp_rank, 0);
    if (o->dp_rank >= o->dp_size)
        return trp_misuse(err, "--dp-rank %" PRId64 " must be below --dp-size %" PRId64, o->dp_rank,
                          o->dp_size);
    if (o->objective == TRP_MLM && o->shift_labels)
        return trp_misuse(err, "--shift-labels is for --objective causal");
    if (o->label_next_row && (o->layout != TRP_FIXED || !o->shift_labels))
        return trp_misuse(err, "--label-next-row needs --layout fixed and --shift-labels");
    if (o->balance == TRP_BALANCE_RANKS && o->dp_size > 1 && o->batches_per_step == 1)
        trp_notice("--balance ranks changes nothing while a rank has one batch in a step; raise "
                   "--batches-per-step, or say --balance steps");
    if (o->mask_replace_prob < 1 && o->mask_replace_prob + o->random_replace_prob > 1 + 1e-9)
        return trp_misuse(err,
                          "--mask-replace-prob %g and --random-replace-prob %g add up to more "
                          "than 1",
                          o->mask_replace_prob, o->random_replace_prob);
    trp_pack_options defaults = trp_pack_defaults();
    if (o->objective == TRP_CAUSAL && (o->vocab.mask_id != TRP_UNSET || o->rng != defaults.rng ||
                                       o->mlm_probability != defaults.mlm_probability ||
                                       o->mask_replace_prob != defaults.mask_replace_prob ||
                                       o->random_replace_prob != defaults.random_replace_prob))
        trp_notice("nothing is masked without --objective mlm; these batches are causal");
    return validate_lengths(o, err) < 0 ? -1 : validate_keep(o, err);
}
