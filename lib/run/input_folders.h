/* What a tool must do where an input is a folder of shards. */
#pragma once

#include "feed/blend.h"
#include "run/run.h"

/* Fails if output (NULL for standard output) is already a file in one of the input folders. */
TRP_CHECKED int trp_output_check_not_input(const char *output, trp_strings inputs, trp_error *err);

/* Whether path is a regular file, and one of the files. */
bool trp_is_an_input(const char *path, trp_strings files);

/* trp_blend_open for io->blend. Also fails if an output is one of the blend's files. */
TRP_CHECKED int trp_io_open_blend(const trp_io *io, trp_blend *blend, trp_read_options options,
                                  bool fingerprints, trp_error *err);

/* Replaces each folder of shards with its files, for a tool that treats each file by itself. The
 * files inherit the folder's name from --input. Also calls trp_output_check_not_input. */
TRP_CHECKED int trp_io_expand_folders(trp_io *io, trp_arena *arena, trp_error *err);
