/* Where the sequences of a batch lie, and the one place where batches are padded. */
#pragma once

#include "record/record.h"

enum { TRP_MAX_BATCH = INT32_MAX, TRP_MAX_MULTIPLE = 1 << 24 };

typedef enum { TRP_CAUSAL, TRP_MLM } trp_objective;
extern const char *const trp_objective_names[];

typedef struct {
    int64_t length; /* its tokens; in a row, all the cells that the row came with */
    int64_t span;   /* its cells, padding included */
    /* Its first `copied` cells come from cell `from` of another batch, or from documents. The rest
     * are padding that trp_layout_fill writes. */
    int64_t from, copied;
    size_t parent; /* the sequence of that other batch */
} trp_sequence;

typedef struct {
    trp_sequence *sequences; /* in an arena, one after another in the batch */
    size_t count;
    bool packed;                         /* thd: one row with cu_seq_lens; else a row a sequence */
    bool gaps;                           /* cu_seq_lens_*_padded are written */
    int64_t filler;                      /* trailing cells that are only padding */
    int64_t pad_id, pad_each, pad_whole; /* the last two: pad_sequences_to and pad_to_multiple_of */
} trp_layout;

/* The tensor that gives a batch its [rows, width]: input_ids or, without them, its labels. */
const trp_tensor *trp_batch_tokens(const trp_record *batch);
/* Checks that there is such a tensor. */
TRP_CHECKED int trp_batch_check(const trp_record *batch, trp_error *err);

static inline bool trp_is_per_token(const trp_tensor *tensor, const trp_tensor *tokens)
{
    return tensor->ndim >= 2 && tensor->shape[0] == tokens->shape[0] &&
           tensor->shape[1] == tokens->shape[1];
}

/* Reads and checks the boundaries and meta of a batch of this size; each sequence is its own
 * parent. */
TRP_CHECKED int trp_layout_read(trp_layout *layout, const trp_record *batch, int64_t rows,
                                int64_t width, trp_arena *arena, trp_error *err);
/* The same for a batch that is to be cut, whose tensors it checks too. A shard is refused. */
TRP_CHECKED int trp_layout_of_batch(trp_layout *layout, const trp_record *batch, trp_arena *arena,
                                    trp_error *err);

void trp_layout_add(trp_layout *layout, trp_sequence sequence, trp_arena *arena);
int64_t trp_layout_cells(const trp_layout *layout);
int64_t trp_layout_longest(const trp_layout *layout);
/* How many sequences come before the filler of a packed batch. */
size_t trp_layout_before_filler(const trp_layout *layout);

/* Brings each sequence to a multiple of pad_each, and the whole to one of pad_whole too: packed, by
 * a filler sequence, of which there must be none yet; rows, by their width. */
void trp_layout_pad(trp_layout *layout, trp_arena *arena);

/* A new, unwritten tensor [rows, width]. */
trp_tensor trp_layout_tensor(const trp_layout *layout, const char *name, trp_dtype dtype,
                             trp_arena *arena);
/* Writes the padding cells of a per-token tensor that the caller owns, as its name requires. */
void trp_layout_fill(const trp_layout *layout, trp_tensor *tensor);
/* Writes what describes the layout: cu_seq_lens*, max_length_*, pad_between_seqs, meta.filler. */
void trp_layout_describe(const trp_layout *layout, trp_record *batch, trp_arena *arena);

/* Makes a batch with a new layout from the cells of one with an old: per-token tensors are moved
 * and padded, and per-sequence values follow their sequences. Data that would not change is
 * borrowed from batch. */
TRP_CHECKED int trp_layout_apply(const trp_layout *layout, const trp_layout *old,
                                 const trp_record *batch, trp_record *out, trp_arena *arena,
                                 trp_error *err);

/* A BOOL tensor of the cells that hold tokens, not padding. batch may be NULL. */
trp_tensor trp_layout_real(const trp_layout *layout, const trp_record *batch, trp_arena *arena);
