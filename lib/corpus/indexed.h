/* Files of documents that can be entered at any document: token files with an index, and tensor
 * streams with one. Nothing is kept for each document, and only what is asked for is read. Errors
 * name the file. indexed_open.h opens them. */
#pragma once

#include "corpus/megatron_index.h"
#include "format/frame_view.h"
#include "format/read_options.h"

/* A document whose ids have not been read; or a group of them, with the doc_id of the first. */
typedef struct {
    int64_t doc_id;   /* its place in the file, until a caller numbers it otherwise */
    int64_t location; /* where the file's format finds it */
    uint32_t length;
    bool has_prompt;  /* by trp_documents_have_prompts */
    uint16_t members; /* of a group; else 0 */
} trp_doc_ref;

/* Tokens first to first + count - 1 of a document. */
typedef struct {
    int64_t location, first, count;
    bool with_fields; /* read the document fields too */
} trp_doc_part;

/* What one thread keeps between reads, of any files. A zeroed struct is empty. */
typedef struct {
    trp_file_cache files;
    trp_frame_view end_frame, frame;
    trp_buf scratch;
} trp_indexed_cache;

typedef struct trp_indexed_file trp_indexed_file;

typedef struct {
    /* Lists documents first to first + count - 1, and says how many tokens come before them. first
     * is below the file's count of documents, and count may be 0. */
    int (*list)(const trp_indexed_file *file, trp_indexed_cache *cache, int64_t first,
                int64_t count, trp_doc_ref *refs, int64_t *tokens_before, trp_error *err);
    /* Adds the per-token fields to a record of one document, with any bytes and document fields. */
    int (*read)(const trp_indexed_file *file, trp_indexed_cache *cache, trp_doc_part part,
                trp_record *document, trp_arena *arena, trp_error *err);
} trp_indexed_format;

/* A Megatron pair; an array with the U64 end of each document in its index; and a stream. */
extern const trp_indexed_format trp_indexed_megatron, trp_indexed_ends, trp_indexed_stream;

struct trp_indexed_file {
    const char *path;
    const trp_read_options *options;

    const trp_indexed_format *format; /* NULL until the file is open */
    int64_t documents, tokens;
    const trp_record *prototype; /* has the meta and the per-token fields of the first documents */
    bool has_prompts;            /* by trp_documents_have_prompts, of those */
    bool has_groups;
    bool uniform; /* all documents have that meta, and none has a doc_id */
    uint64_t
        fingerprint; /* of the counts, has_prompts, and the first and last ids, in any format */

    trp_file data, index, mask;    /* for the prototype's input_ids, and its second tensor */
    int64_t ids_start, mask_start; /* in bytes */
    trp_megatron_index megatron;
    int64_t end_frame; /* where that of a stream begins */
};

/* Reads and checks a part of a document, as a converted record that lives in the arena. It has no
 * meta or doc_id. */
TRP_CHECKED int trp_indexed_read(const trp_indexed_file *file, trp_indexed_cache *cache,
                                 trp_doc_part part, trp_record *document, trp_arena *arena,
                                 trp_error *err);

/* For the formats: fails if a document is too long for a trp_doc_ref. */
TRP_CHECKED int trp_doc_ref_set(trp_doc_ref *ref, const trp_indexed_file *file, int64_t document,
                                int64_t location, int64_t length, trp_error *err);

/* Sets up a file whose data is a stream; false if the stream has no index. The prototype
 * lasts until the cache's next use. */
bool trp_indexed_stream_open(trp_indexed_file *file, trp_indexed_cache *cache,
                             trp_record *prototype, trp_arena *arena);

/* For a file that has groups: copies the trp_group_role of each document, a byte each. */
TRP_CHECKED int trp_indexed_stream_roles(const trp_indexed_file *file, trp_indexed_cache *cache,
                                         uint8_t *roles, trp_error *err);

void trp_indexed_cache_free(trp_indexed_cache *cache);
