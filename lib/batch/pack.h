/* Documents to batches, in two steps. The packer plans batches from the documents' lengths: it
 * splits documents into pieces, groups the pieces into batches, and assigns the batches to
 * data-parallel ranks. trp_collate then builds a planned batch, on any thread. */
#pragma once

#include "batch/options.h"
#include "batch/piece.h"
#include "batch/token_counts.h"
#include "record/groups.h"

typedef struct trp_packer trp_packer;

/* options is borrowed. */
trp_packer *trp_packer_new(const trp_pack_options *options, trp_plan_receiver receiver);

/* Emits every batch that the documents complete, and copies the tokens that are still needed. If a
 * document is at fault for a failure, *bad_index is its index; else SIZE_MAX. */
TRP_CHECKED int trp_packer_add(trp_packer *packer, const trp_record *docs, size_t *bad_index,
                               trp_error *err);

/* Like trp_packer_add, for documents whose fields stay in memory, so that no token is copied, or
 * even read, for another rank's batch. *oldest is the input_ids of the first borrowed record that
 * the packer still needs, or else of docs. */
TRP_CHECKED int trp_packer_add_borrowed(trp_packer *packer, const trp_record *docs,
                                        const void **oldest, size_t *bad_index, trp_error *err);

/* Makes batches of all documents so far, so that none holds later ones too. */
TRP_CHECKED int trp_packer_flush(trp_packer *packer, trp_error *err);

/* A document whose tokens are read only once they are in one of this rank's batches. */
typedef struct {
    const trp_columns *from; /* by trp_packer_unread_columns */
    int64_t location, length;
    int64_t doc_id;       /* TRP_UNSET for its place in the input */
    uint64_t fingerprint; /* the same for its copies; 0 if it has none */
    bool has_prompt;
    trp_group_role role;         /* a group takes one place in the input, as it does in a blend */
    int64_t phase;               /* of a blend */
    bool opens_period;           /* the first of a phase or an epoch, before which buffers end */
    const trp_tensor *first_ids; /* TRP_SAMPLED_IDS of them or all, if trp_packer_samples_next */
} trp_unread_document;

enum { TRP_SAMPLED_IDS = 32 };

/* The columns, which last as long as the packer, for the next unread documents. They have this
 * meta, and the plans' receiver knows by origin how to read them. */
TRP_CHECKED int trp_packer_unread_columns(trp_packer *packer, const trp_meta *meta,
                                          const void *origin, const trp_columns **from,
                                          trp_error *err);

/* Whether the next document is one of the few whose ids go into the hash of a position. */
bool trp_packer_samples_next(const trp_packer *packer);

/* Like trp_packer_add. Returns -2 if the document itself is at fault. */
TRP_CHECKED int trp_packer_add_unread(trp_packer *packer, const trp_unread_document *document,
                                      trp_error *err);

/* Says that the input can seek, and begins after so many documents and tokens, in this phase. Call
 * it, and trp_packer_resume, before any document. */
void trp_packer_seek(trp_packer *packer, int64_t documents, int64_t tokens, int64_t phase);
/* Goes on after the step that ended at this position, at whose restart point the input begins. */
void trp_packer_resume(trp_packer *packer, trp_position position, int64_t step);

/* Emits the remaining batches, and reports what was split or dropped. Sets all counts but padding
 * and loss_tokens, which are known only once batches are built. */
TRP_CHECKED int trp_packer_finish(trp_packer *packer, trp_token_counts *counts, trp_error *err);
void trp_packer_free(trp_packer *packer);
