/* How full a batch is while pieces are added to it. */
#pragma once

#include "batch/options.h"
#include "batch/piece.h"

/* A zeroed struct is an empty batch. */
typedef struct {
    int64_t pieces, longest;
    int64_t tokens; /* in thd, with the padding of each sequence */
} trp_occupancy;

static inline void trp_occupancy_add(trp_occupancy *batch, const trp_pack_options *o,
                                     int64_t length)
{
    bool padded = o->layout == TRP_THD && o->pad_sequences_to > 1;
    batch->pieces++;
    batch->longest = TRP_MAX(batch->longest, length);
    batch->tokens += padded ? trp_round_up(length, o->pad_sequences_to) : length;
}

/* The longest piece that the batch can still take, in the fixed layout within its current row. 0 if
 * the batch is full. budget is trp_pack_budget(o). */
static inline int64_t trp_occupancy_room(const trp_occupancy *batch, const trp_pack_options *o,
                                         int64_t budget)
{
    int64_t left = budget - batch->tokens;
    if (o->layout == TRP_FIXED)
        return left ? o->max_length - batch->tokens % o->max_length : 0;
    if (batch->pieces == trp_pack_max_rows(o))
        return 0;
    if (o->layout == TRP_THD)
        return left;
    int64_t widest = budget / (batch->pieces + 1);
    widest -= widest % trp_pack_multiple(o);
    return widest >= batch->longest ? widest : 0;
}

/* Whether the batch can take all these pieces whole. */
static inline bool trp_occupancy_fits(trp_occupancy batch, const trp_pack_options *o,
                                      int64_t budget, const trp_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; trp_occupancy_add(&batch, o, pieces[i++].length))
        if (pieces[i].length > trp_occupancy_room(&batch, o, budget))
            return false;
    return true;
}
