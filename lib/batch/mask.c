#include "batch/mask.h"

#include <inttypes.h>

#include "simd/kernel.h"

static bool draws_random_ids(const trp_pack_options *o)
{
    return o->mask_replace_prob < 1 && o->random_replace_prob > 0;
}

int trp_mask_check(const trp_pack_options *options, const trp_vocab *vocab, trp_error *err)
{
    if (vocab->mask_id == TRP_UNSET)
        return trp_misuse(err, "--objective mlm needs --mask-id, which the documents' meta lacks");
    if (vocab->size == TRP_UNSET && draws_random_ids(options))
        return trp_misuse(err,
                          "--objective mlm needs --vocab-size, which the documents' meta lacks");
    if (vocab->size != TRP_UNSET && vocab->mask_id >= vocab->size)
        return trp_misuse(err, "--mask-id %" PRId64 " is not below --vocab-size %" PRId64,
                          vocab->mask_id, vocab->size);
    return 0;
}

/* Takes the labels from the tokens that special_tokens_mask marks. */
static void spare_marked(const trp_mask_row *row)
{
    const trp_piece *piece = row->piece;
    const uint8_t *special = piece->from->columns[TRP_SPECIAL_TOKENS_MASK].data;
    if (!special)
        return;
    int32_t *labels = row->labels, last = piece->length - 1;
    for (int64_t t = 1, at = piece->at; t < last; t++)
        labels[t] = special[at + t] ? TRP_NO_LOSS : labels[t];
    if (special[trp_piece_token(piece, 0)])
        labels[0] = TRP_NO_LOSS;
    if (special[trp_piece_token(piece, last)])
        labels[last] = TRP_NO_LOSS;
}

/* Sets the rule's ordinary ids to those between the two special ids that lie around this one. */
static void find_ordinary(trp_mask_rule *rule, trp_ints special, int32_t id)
{
    size_t low = 0, high = special.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (special.at[middle] <= id)
            low = middle + 1;
        else
            high = middle;
    }
    int64_t from = low ? special.at[low - 1] + 1 : 0, end = (int64_t)INT32_MAX + 1;
    rule->ordinary_from = (uint32_t)from;
    rule->ordinary_count =
        (uint32_t)((low < special.count ? TRP_MIN(special.at[low], end) : end) - from);
}

void trp_mask_counter(const trp_pack_options *o, const trp_mask_row *row)
{
    const trp_piece *piece = row->piece;
    const trp_vocab *vocab = &piece->from->vocab;
    /* Draws have 31 bits, so that a probability of 1 has a threshold too. */
    double chance = o->mlm_probability * 0x1p31;
    double replaced = o->mask_replace_prob + (draws_random_ids(o) ? o->random_replace_prob : 0);
    trp_mask_rule rule = {.key = trp_splitmix(trp_splitmix((uint64_t)o->seed, TRP_SEED_MASKS),
                                              (uint64_t)piece->doc_index),
                          .chosen_below = (uint32_t)chance,
                          .masked_below = (uint32_t)(chance * o->mask_replace_prob),
                          .random_below = (uint32_t)TRP_MIN(chance * replaced, chance),
                          .mask_id = (int32_t)vocab->mask_id,
                          .no_loss = TRP_NO_LOSS};
    /* Special ids lie at the ends of most vocabularies, and of most documents. */
    find_ordinary(&rule, vocab->special_ids, row->ids[piece->length / 2]);
    spare_marked(row);
    uint32_t left[TRP_MASK_MOST];
    for (int64_t at = 0; at < piece->length; at += (int64_t)TRP_COUNT(left)) {
        uint32_t first = (uint32_t)(piece->position + at);
        int32_t *ids = row->ids + at, *labels = row->labels + at;
        size_t n = TRP_MIN(TRP_COUNT(left), (size_t)(piece->length - at));
        size_t count = trp_kernel->mask(&rule, first, n, ids, labels, left);
        for (size_t i = 0; i < count; i++) {
            uint32_t t = left[i], draw = trp_token_draw(rule.key, first + t);
            if (trp_vocab_is_special(vocab, ids[t]))
                labels[t] = TRP_NO_LOSS;
            else if (draw < rule.masked_below)
                ids[t] = rule.mask_id;
            else if (draw < rule.random_below)
                ids[t] = (int32_t)(trp_splitmix(rule.key, first + t) % (uint64_t)vocab->size);
        }
    }
}

static int64_t torch_width(const trp_pack_options *o, int64_t longest)
{
    int64_t width = longest;
    if (o->layout == TRP_PADDED)
        width = trp_round_up(width, trp_pack_multiple(o));
    return o->layout == TRP_FIXED ? o->max_length : trp_round_up(width, o->rng_pad);
}

int64_t trp_mask_draws(const trp_pack_options *options, size_t rows, int64_t longest)
{
    return (int64_t)rows * torch_width(options, longest) * (draws_random_ids(options) ? 4 : 2);
}

static void seek(trp_torch_rng *rng, const trp_batch_plan *plan, uint64_t seed)
{
    if (!rng->seeded) {
        trp_twister_seed(&rng->now, seed);
        rng->at_step = rng->now;
        rng->seeded = true;
    }
    if (rng->at_step.drawn != plan->step_draws) {
        trp_twister_draw(&rng->now, NULL, plan->step_draws - rng->now.drawn);
        rng->at_step = rng->now;
    }
    if (rng->now.drawn > plan->draws)
        rng->now = rng->at_step;
    trp_twister_draw(&rng->now, NULL, plan->draws - rng->now.drawn);
}

enum { CHOOSE, MASK, RANDOMIZE, PICK, DONE };

/* One pass over one row. next_pass[t] is the pass that token t takes part in next. */
static void torch_pass(const trp_pack_options *o, const trp_mask_row *row, int pass,
                       const uint32_t *draws, uint8_t *next_pass)
{
    const trp_vocab *vocab = &row->piece->from->vocab;
    float chance = (float)(pass == CHOOSE ? o->mlm_probability
                           : pass == MASK ? o->mask_replace_prob
                                          : o->random_replace_prob / (1 - o->mask_replace_prob));
    for (int64_t t = 0; t < row->piece->length; t++) {
        if (next_pass[t] != pass)
            continue;
        bool hit = (float)(draws[t] & 0xffffff) * 0x1p-24f < chance;
        if (pass == CHOOSE) {
            hit = hit && row->labels[t] != TRP_NO_LOSS && !trp_vocab_is_special(vocab, row->ids[t]);
            row->labels[t] = hit ? row->labels[t] : TRP_NO_LOSS;
        } else if (pass == MASK && hit) {
            row->ids[t] = (int32_t)vocab->mask_id;
        } else if (pass == PICK) {
            row->ids[t] = (int32_t)(draws[t] % (uint64_t)vocab->size);
        }
        next_pass[t] = (uint8_t)(hit == (pass == MASK) ? DONE : pass + 1);
    }
}

void trp_mask_torch(const trp_pack_options *o, trp_torch_rng *rng, const trp_batch_plan *plan,
                    const trp_mask_row *rows, trp_arena *arena)
{
    int64_t longest = 0, tokens = 0;
    for (size_t i = 0; i < plan->count; i++) {
        longest = TRP_MAX(longest, plan->pieces[i].length);
        tokens += plan->pieces[i].length;
        spare_marked(&rows[i]);
    }
    int64_t width = torch_width(o, longest);
    uint32_t *draws = trp_arena_alloc(arena, (size_t)longest, sizeof *draws);
    uint8_t *next_pass = trp_arena_zeroed(arena, (size_t)tokens, 1);
    seek(rng, plan, (uint64_t)o->seed);
    for (int pass = CHOOSE; pass <= (draws_random_ids(o) ? PICK : MASK); pass++) {
        for (int64_t i = 0, done = 0; i < (int64_t)plan->count; i++) {
            int64_t length = plan->pieces[i].length;
            trp_twister_draw(&rng->now, draws, length);
            torch_pass(o, &rows[i], pass, draws, next_pass + done);
            done += length;
            /* The row's padding has draws too. Fixed rows hold several pieces. */
            if (o->layout != TRP_FIXED || done == tokens)
                trp_twister_draw(&rng->now, NULL,
                                 (width - (rng->now.drawn - plan->draws) % width) % width);
        }
    }
}
