/* gzip and zstd, in both directions, behind one step function. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct trp_codec trp_codec;

typedef enum {
    TRP_MORE,   /* more input follows */
    TRP_FLUSH,  /* a reader should be able to decode everything so far */
    TRP_FINISH, /* no more input follows */
} trp_codec_goal;

/* A step moves both forward. */
typedef struct {
    const char *in, *in_end;
    char *out, *out_end;
} trp_codec_io;

/* For data that begins with these bytes; NULL if it is not compressed. */
trp_codec *trp_decoder_for(const char *data, size_t size);
/* For a file of this name; NULL if the name asks for no compression. */
trp_codec *trp_encoder_for(const char *path);
/* The length of a path less its compression ending. */
size_t trp_codec_stem(const char *path);

/* Returns 1 once an encoder has reached a goal other than TRP_MORE, or while a decoder stands at
 * the end of a member; else 0. Members may follow each other, and zeros may follow the last of
 * gzip's. */
TRP_CHECKED int trp_codec_step(trp_codec *codec, trp_codec_io *io, trp_codec_goal goal,
                               trp_error *err);
void trp_codec_free(trp_codec *codec);
