/* Cuts queued sequences into micro-batches, in which what they begin with alike is computed once.
 *
 * Sequences that share enough are sorted, so that each shares its longest prefix with the one
 * before. Others keep their order. */
#pragma once

#include "eval/sequences.h"

typedef struct trp_tree_sequence trp_tree_sequence;

typedef struct {
    trp_tree_sequence *sequences;
    size_t count, taken;
    size_t score_count;
    size_t *places; /* for each score of the last micro-batch, its place in the queue's order */
} trp_prefix_tree;

/* Takes the next sequences of the queue, up to a limit of scores. The tree lives in the arena, and
 * needs the queue's tokens. False, and the queue is empty again, if all were taken. */
bool trp_prefix_tree_build(trp_prefix_tree *tree, trp_sequences *queue, bool may_share,
                           trp_arena *arena);

/* Takes the next micro-batch, which lives in the arena; false at the end. It has at least one
 * sequence. Beside a prefix, it has up to max_tokens tokens, or as many as that prefix. */
bool trp_prefix_tree_next(trp_prefix_tree *tree, int64_t max_tokens, trp_micro_batch *batch,
                          trp_arena *arena);
