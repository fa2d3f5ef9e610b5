/* What lets a reader enter a file of documents anywhere: checksums of the parts of each frame, and
 * an index of the frames in the end frame. trainpipe-stream(5) has the layout. */
#pragma once

#include "record/groups.h"

/* A row of the index: where a frame begins. The last row is the end frame's own. */
typedef struct {
    int64_t document, token, byte;
} trp_index_row;

/* The tensors of the end frame. The trailer is the last row again, as the file's last bytes. */
#define TRP_INDEX_TENSOR "index"
#define TRP_LENGTHS_TENSOR "lengths"
#define TRP_GROUPS_TENSOR "groups"
#define TRP_TRAILER_TENSOR "trailer"

/* The bytes that each checksum covers, in a frame with so much data. */
int64_t trp_checksum_block_size(int64_t data_size);

/* The index of the frames that a writer has written. A zeroed struct has none. */
typedef struct {
    trp_index_row next; /* of the next frame */
    bool impossible;    /* there are other records than documents, or two vocabularies */
    bool varied;        /* the documents differ in their meta, or have doc_id or groups */

    /* Private. */
    trp_buf rows, lengths;
    trp_buf roles; /* a trp_group_role in a byte for each document, once any is in a group */
    trp_group_tracker groups;
    int64_t frames, thinning; /* one frame in 2^thinning has a row */
    bool without_lengths;
    bool first_has_prompts;
    trp_meta first_meta;
    trp_arena arena, scratch;
} trp_stream_index;

/* Adds the frame of this record, which took so many bytes. */
void trp_stream_index_add(trp_stream_index *index, const trp_record *record, size_t bytes);

/* After the last frame: the tensors of the end frame, which borrow from the index. */
trp_record trp_stream_index_finish(trp_stream_index *index, trp_arena *arena);
void trp_stream_index_free(trp_stream_index *index);
