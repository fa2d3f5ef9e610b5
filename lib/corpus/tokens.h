/* Token files: one flat array of ids, and some way to tell where documents end. A format's open
 * function reads its header and describes both; the reading is the same for all formats.
 * trainpipe-tokens(5) has the layouts. Errors here do not name the input. */
#pragma once

#include "corpus/mask_file.h"
#include "corpus/megatron_index.h"
#include "format/read_options.h"
#include "io/source.h"

typedef struct trp_token_file trp_token_file;

struct trp_token_file {
    /* What a format describes. Offsets count tokens from the start of the array. */
    trp_source *source; /* stands at the first id; NULL if the input is no token file */
    trp_dtype dtype;
    int64_t total; /* or TRP_UNSET, for as many as there are */
    /* Sets stop for the document at start and returns 1, or 0 after the last. If this is NULL, the
     * ids are searched for eos_id, which ends a document or, if eos_is_bos, begins one. */
    int (*find_stop)(trp_token_file *file, trp_error *err);
    int64_t eos_id;
    bool eos_is_bos;

    /* For find_stop. */
    int64_t start, stop, document; /* of the next document; stop is TRP_UNSET until found */
    trp_source index;              /* Megatron's or datatrove's, or OLMo's table */
    enum { TRP_NO_INDEX, TRP_MEGATRON_INDEX, TRP_ENDS_INDEX } index_kind; /* a table is none */
    int64_t documents, row_length; /* where a header gives them */
    trp_megatron_index megatron;
    int64_t line; /* of the table */
    trp_arena arena;

    /* Private. */
    int64_t window_start; /* the offset of the source's first byte */
    int64_t searched;     /* no eos_id lies between start and here */
    bool eos_seen;
    trp_mask_file mask;
    trp_buf offsets;
};

/* Opens any input of a tool that reads documents. If it is a token file, file->source is set. Else
 * the source holds frames or text. Close both even if this fails. */
TRP_CHECKED int trp_tokens_open(trp_token_file *file, trp_source *source, const char *path,
                                const trp_read_options *options, trp_error *err);

/* Returns 1 and documents that last until the next call, or 0 at the end. They are validated and
 * converted; but under in_place, the ids of a mapped file without a mask stay in the file, with its
 * dtype. */
TRP_CHECKED int trp_tokens_next(trp_token_file *file, bool in_place, trp_record *docs,
                                trp_arena *arena, trp_error *err);
/* In place of trp_tokens_next: returns 1 and the offset at which the next document ends, or 0. */
TRP_CHECKED int trp_tokens_skip_document(trp_token_file *file, int64_t *end, trp_error *err);
void trp_tokens_close(trp_token_file *file);

/* The formats. Each sets total, and find_stop or eos_id. */
typedef int trp_token_opener(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                             trp_error *err);
trp_token_opener trp_megatron_open, trp_datatrove_open, trp_numpy_open, trp_llmc_open, trp_raw_open;

/* Fails unless the bytes that are left, if their number is known yet, are total ids. */
TRP_CHECKED int trp_tokens_check_size(const trp_token_file *file, trp_error *err);
