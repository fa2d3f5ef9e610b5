#include "eval/prefix_tree.h"

#include <stdlib.h>

enum {
    MAX_SCORES = 1 << 16, /* of a tree, whose scores are all held until it has been run */
    MIN_PREFIX = 4,       /* a shorter one costs attention more than it saves */
    MIN_SAVING = 32,      /* sorting must save one token in so many */
};

struct trp_tree_sequence {
    const trp_queued_token *tokens;
    size_t length;
    size_t shared;      /* the length of the prefix that it shares with the sequence before */
    size_t first_score; /* in the queue's order */
};

static size_t common_prefix(const trp_tree_sequence *a, const trp_tree_sequence *b)
{
    const trp_queued_token *x = a->tokens, *y = b->tokens;
    size_t n = 0, limit = TRP_MIN(a->length, b->length);
    while (n < limit && x[n].id == y[n].id && x[n].position == y[n].position &&
           x[n].type == y[n].type)
        n++;
    return n;
}

static int by_tokens(const void *first, const void *second)
{
    const trp_tree_sequence *a = first, *b = second;
    size_t n = common_prefix(a, b);
    if (n == a->length || n == b->length)
        return a->length != b->length ? TRP_ORDER(a->length, b->length)
                                      : TRP_ORDER(a->first_score, b->first_score);
    const trp_queued_token *x = &a->tokens[n], *y = &b->tokens[n];
    return x->id != y->id               ? TRP_ORDER(x->id, y->id)
           : x->position != y->position ? TRP_ORDER(x->position, y->position)
                                        : TRP_ORDER(x->type, y->type);
}

static void sort_if_shared(trp_prefix_tree *tree, trp_arena *arena)
{
    trp_tree_sequence *sorted =
        trp_arena_copy(arena, tree->sequences, tree->count * sizeof *sorted);
    qsort(sorted, tree->count, sizeof *sorted, by_tokens);
    size_t tokens = 0, saved = 0;
    for (size_t s = 0; s < tree->count; s++) {
        size_t common = s ? common_prefix(&sorted[s - 1], &sorted[s]) : 0;
        saved += sorted[s].shared = common < MIN_PREFIX ? 0 : common;
        tokens += sorted[s].length;
    }
    if (saved * MIN_SAVING >= tokens)
        tree->sequences = sorted;
}

bool trp_prefix_tree_build(trp_prefix_tree *tree, trp_sequences *queue, bool may_share,
                           trp_arena *arena)
{
    size_t left = TRP_LENGTH(queue->lengths, size_t) - queue->sequences_taken;
    if (!left) {
        queue->tokens.size = queue->lengths.size = 0;
        queue->sequences_taken = queue->tokens_taken = 0;
        return false;
    }
    left = TRP_MIN(left, (size_t)MAX_SCORES); /* each has a score */
    *tree = (trp_prefix_tree){.sequences = trp_arena_alloc(arena, left, sizeof *tree->sequences)};
    while (tree->count < left && tree->score_count < MAX_SCORES) {
        trp_tree_sequence *s = &tree->sequences[tree->count++];
        *s = (trp_tree_sequence){
            .tokens = TRP_ITEMS(queue->tokens, trp_queued_token) + queue->tokens_taken,
            .length = TRP_ITEMS(queue->lengths, size_t)[queue->sequences_taken++],
            .first_score = tree->score_count};
        queue->tokens_taken += s->length;
        for (size_t t = 0; t < s->length; t++)
            tree->score_count += s->tokens[t].target != TRP_NO_LOSS;
    }
    if (may_share)
        sort_if_shared(tree, arena);
    return true;
}

typedef struct {
    size_t sequences, rows, longest;
} extent;

/* Each micro-batch computes its first sequence whole. Letting it grow to twice a long prefix keeps
 * that from costing more than the rest. */
static extent measure_next(const trp_prefix_tree *tree, size_t max_tokens)
{
    const trp_tree_sequence *s = tree->sequences + tree->taken;
    extent e = {.sequences = 1, .rows = s->length, .longest = s->length};
    for (s++; s < tree->sequences + tree->count; s++, e.sequences++) {
        size_t rows = e.rows + s->length - s->shared;
        if (rows > s->shared + TRP_MAX(max_tokens, s->shared))
            break;
        e.rows = rows;
        e.longest = TRP_MAX(e.longest, s->length);
    }
    return e;
}

static size_t count_scores(const trp_tree_sequence *sequences, size_t count)
{
    size_t scores = 0;
    for (const trp_tree_sequence *s = sequences; s < sequences + count; s++)
        for (size_t t = 0; t < s->length; t++)
            scores += s->tokens[t].target != TRP_NO_LOSS;
    return scores;
}

bool trp_prefix_tree_next(trp_prefix_tree *tree, int64_t max_tokens, trp_micro_batch *batch,
                          trp_arena *arena)
{
    if (tree->taken == tree->count)
        return false;
    const trp_tree_sequence *sequences = tree->sequences + tree->taken;
    extent e = measure_next(tree, (size_t)max_tokens);
    size_t scores = count_scores(sequences, e.sequences);
    tree->taken += e.sequences;
    tree->places = trp_arena_alloc(arena, scores, sizeof *tree->places);

    int32_t *ids = trp_arena_zeroed(arena, 4 * e.rows, sizeof *ids), *positions = ids + e.rows;
    int32_t *types = positions + e.rows, *multiplicity = types + e.rows;
    int32_t *shared = trp_arena_zeroed(arena, 2 * e.sequences + 1, sizeof *shared);
    int32_t *cu_seqlens = shared + e.sequences;
    int32_t *scored_tokens = trp_arena_alloc(arena, scores, sizeof *scored_tokens);
    int32_t *path = trp_arena_alloc(arena, e.longest, sizeof *path); /* a sequence's rows */
    *batch = (trp_micro_batch){.ids = ids,
                               .positions = positions,
                               .types = types,
                               .multiplicity = multiplicity,
                               .cu_seqlens = cu_seqlens,
                               .shared = shared,
                               .sequences = (int64_t)e.sequences,
                               .max_chunk = max_tokens,
                               .scores = trp_arena_alloc(arena, scores, sizeof(trp_score)),
                               .scored_tokens = scored_tokens};
    int32_t row = 0;
    for (size_t s = 0; s < e.sequences; cu_seqlens[++s] = row) {
        size_t place = sequences[s].first_score;
        shared[s] = s ? (int32_t)sequences[s].shared : 0;
        for (size_t t = 0; t < sequences[s].length; t++) {
            const trp_queued_token *token = &sequences[s].tokens[t];
            if (t >= (size_t)shared[s]) {
                ids[row] = token->id;
                positions[row] = token->position;
                types[row] = token->type;
                path[t] = row++;
            }
            multiplicity[path[t]]++;
            if (token->target == TRP_NO_LOSS)
                continue;
            tree->places[batch->scored] = place++;
            scored_tokens[batch->scored] = path[t];
            trp_score *score = &batch->scores[batch->scored++];
            *score = trp_score_start(token->cell, token->target);
            score->weighted = token->weighted;
            score->weight = token->weight;
        }
    }
    return true;
}
