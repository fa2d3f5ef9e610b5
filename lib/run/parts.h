/* Reads wholes that come in N parts: as N files in step, or as N consecutive records of one input.
 * More files are taken N at a time. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "corpus/reader.h"

typedef struct {
    trp_strings files;
    size_t size;      /* N */
    const char *flag; /* the flag that gave N, for messages */
    bool checkpoints; /* a folder, or a PyTorch or GGUF file, reads as one record */
    trp_record_kind kind;
} trp_parts_options;

typedef struct trp_parts trp_parts;

typedef enum {
    TRP_PARTS_END,   /* of all files */
    TRP_PARTS_NEXT,  /* a record */
    TRP_PARTS_EMPTY, /* the files of this group held no record */
} trp_parts_event;

typedef struct {
    trp_record record;          /* lasts until the next call */
    size_t index;               /* from 0 to N - 1 */
    size_t file;                /* the first file of its group */
    const char *path;           /* its own */
    trp_checkpoint *checkpoint; /* if the record lists its weights; else NULL */
} trp_part;

/* Free *parts even if this fails. */
TRP_CHECKED int trp_parts_open(trp_parts **parts, trp_parts_options options, trp_error *err);
/* Returns a trp_parts_event, or -1. */
TRP_CHECKED int trp_parts_next(trp_parts *parts, trp_part *part, trp_error *err);
/* As trp_reader_blame, for the last part. */
int trp_parts_blame(const trp_parts *parts, trp_error *err);
void trp_parts_free(trp_parts *parts);
