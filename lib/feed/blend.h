/* An open blend: its file, and the files of its sources. */
#pragma once

#include "corpus/indexed_open.h"
#include "feed/blend_file.h"
#include "feed/corpus.h"
#include "feed/schema.h"

typedef struct {
    const char *path;
    trp_blend_spec spec;
    trp_corpus *sources; /* in the order of the spec's */
    trp_strings paths;   /* of the files of all sources */
    trp_schema schema;   /* the per-token fields of each file's first documents */
    trp_meta meta;       /* what the files say of the vocabulary */
    trp_indexed_set files;
    trp_arena arena;
} trp_blend;

/* options are for reading the sources, and give the defaults of raw_dtype and eos_id; path and what
 * options points to are borrowed. Only resume marks need fingerprints. Close the blend even if this
 * fails. */
TRP_CHECKED int trp_blend_open(trp_blend *blend, const char *path, trp_read_options options,
                               bool fingerprints, trp_error *err);
void trp_blend_close(trp_blend *blend);

/* Sets each source's share of a phase, and returns their sum. */
int64_t trp_blend_shares(const trp_blend *blend, size_t phase, int64_t *shares);

/* A document or a group that a blend gives. */
typedef struct {
    trp_doc_ref ref;
    size_t source;
    int64_t phase;
    bool opens_phase;
    bool opens_epoch; /* a later pass over the source whose passes take longest */
} trp_blend_document;

/* Returns the documents of a group, in the list; or the one document. NULL if that fails. For the
 * main thread. */
const trp_doc_ref *trp_blend_members(const trp_blend *blend, const trp_blend_document *item,
                                     trp_buf *list, trp_error *err);
