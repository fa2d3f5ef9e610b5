/* Which documents are copies of each other, and which only share a doc_id. */
#pragma once

#include "base/hash_map.h"
#include "record/record.h"

/* The packer finds epochs by tracking at most this many documents; doc-mix counts more for it. */
enum { TRP_MAX_TRACKED = 1 << 16 };

/* A hash of a document's doc_id, length, and first and last 32 ids; never 0. Copies have the same
 * fingerprint. */
uint64_t trp_fingerprint(int64_t doc_id, const trp_tensor *ids, int64_t start, int64_t length);

/* The fingerprint of document d of a record that has doc_id. */
static inline uint64_t trp_document_fingerprint(const trp_record *docs, size_t d)
{
    const int64_t *offsets = docs->docs.offsets + d;
    return trp_fingerprint(docs->docs.doc_id[d], docs->tensors, offsets[0],
                           offsets[1] - offsets[0]);
}

/* Whether document d is one id over and over, its two ends aside. A gap in a genome gives thousands
 * of such windows, all of N, which have one fingerprint but are not copies. */
bool trp_is_gap_window(const trp_record *docs, size_t d);

/* What doc-mix says of its output in meta; doc-mix(1) describes the keys. */
typedef enum { TRP_REPEATS_EPOCHS, TRP_REPEATS_BLEND } trp_repeats;
extern const char *const trp_repeats_names[], *const trp_mix_keys[];

typedef struct {
    int repeats;                           /* a trp_repeats, or TRP_UNSET */
    int64_t epoch_documents, epoch_tokens; /* or TRP_UNSET */
    int64_t epoch;                         /* of these documents, from 0; or TRP_UNSET */
    int64_t overlap; /* of pieces cut with --overlap or --wrap; else TRP_UNSET */
    bool pieces;     /* the pieces of a split document share its doc_id */
} trp_mix_meta;

/* Users' own keys of these names, with other kinds of value, count as absent. */
trp_mix_meta trp_mix_meta_read(const trp_meta *meta);

/* Warns once if different documents have one doc_id and one value, or none, of the field "source".
 * A zeroed struct has seen no documents. */
typedef struct {
    bool accepts_packed_rows;  /* the documents of a packed row may share its doc_id */
    trp_hash_map fingerprints; /* by source and doc_id */
    int64_t documents;
    uint64_t last_key;
    int64_t numbered;  /* the first documents, which all have their place as doc_id */
    bool found_copies; /* by their fingerprints, so never among pieces */
} trp_collision_check;

/* Takes all documents of the input, in order. */
void trp_collision_check_add(trp_collision_check *check, const trp_record *docs);
void trp_collision_check_free(trp_collision_check *check);

/* For documents without doc_id, whose copies cannot be known: warns if a file is named twice. */
void trp_warn_if_named_twice(trp_strings paths);
