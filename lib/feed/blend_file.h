/* The JSON file that describes a blend; trainpipe-blend(5) is the format. */
#pragma once

#include "format/read_options.h"

/* No feed has more tokens than this, so sums and products of counts cannot overflow. */
#define TRP_MAX_BLEND_TOKENS ((int64_t)1 << 60)

typedef struct {
    const char *name;
    trp_strings files; /* paths, folders and patterns, as written */
    double held_out;
    trp_raw_flags raw;
} trp_source_spec;

typedef struct {
    int64_t from_tokens;
    double *weights; /* by source */
    bool by_size;    /* a source whose weight is not 0 has its size as its share */
} trp_phase_spec;

typedef struct {
    int64_t seed;
    int64_t tokens, epochs;   /* the limits; one may be TRP_UNSET */
    trp_source_spec *sources; /* sorted by name, so that the order of keys does not count */
    size_t *as_written;       /* their indexes, in the file's order */
    size_t source_count;
    trp_phase_spec *phases; /* the first begins at 0 */
    size_t phase_count;
} trp_blend_spec;

/* raw has the defaults of the sources. The result lives in the arena. Errors do not name the file.
 */
TRP_CHECKED int trp_blend_parse(trp_blend_spec *spec, const char *text, size_t size,
                                trp_raw_flags raw, trp_arena *arena, trp_error *err);
