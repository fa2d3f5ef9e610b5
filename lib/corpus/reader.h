/* Reads the records of any input: tensor streams, safetensors files, JSON lines and token files. */
#pragma once

#include "format/read_options.h"
#include "io/mapping.h"

typedef struct trp_reader trp_reader;

/* The file that stands for an input: itself, or the index if it is a Megatron prefix. */
const char *trp_input_file(const char *path, trp_arena *arena);

/* Fails if one of the files is not there, so that a typing error shows before hours of work; if
 * both files of a Megatron pair are named, as a glob would name them; and if a loss mask is missing
 * from a series. */
TRP_CHECKED int trp_inputs_check(trp_strings paths, trp_error *err);

/* The files and folders read as one input; each is opened in its turn. paths and what options
 * points to are borrowed. */
trp_reader *trp_reader_new(trp_strings paths, trp_read_options options);

/* Returns 1 and a record of the wanted kind, which lasts until the next call, or 0 at the end. */
TRP_CHECKED int trp_reader_next(trp_reader *reader, trp_record *record, trp_error *err);

/* If the fields, bytes and doc_id of the last documents all lie in a mapped file, adds the file's
 * mapping to maps, once, and returns true. The documents then last as long as the mapping. */
bool trp_reader_pin(trp_reader *reader, const trp_record *docs, trp_buf *maps);

/* How much of the open file has been read, from 0 to 1; NaN if its size is unknown. */
double trp_reader_share_read(const trp_reader *reader);

/* Puts the location of the last record, or of this document in it, before err's message. Returns
 * -1.
 */
int trp_reader_add_location(const trp_reader *reader, size_t document, trp_error *err);

void trp_reader_free(trp_reader *reader);
