/* val-eval --by: a dataset's report broken down into parts, one for each value of a document field
 * or for each bucket of positions. A part is a report that has `by` and `value`. */
#pragma once

#include "report/validation.h"

/* The JSON text of a value in the one spelling that its part has: 1.0 gives 1. */
const char *trp_breakdown_spelling(const char *value, trp_arena *arena);

/* The part that a document with these fields belongs to; "null", with a warning, if it lacks the
 * field. fields may be NULL. */
const char *trp_breakdown_value(const char *fields, const char *by, trp_arena *arena);

/* The first position of the bucket that holds this one: 0, 1, 2, 4, 8 and so on. */
static inline int64_t trp_position_bucket(int64_t position)
{
    return position < 1 ? 0 : (int64_t)1 << (63 - __builtin_clzll((uint64_t)position));
}

/* Fills order with pointers to all the reports, each dataset's after its parts, and gives the
 * datasets their macro_loss: those with parts, or all if `by`, the flag, is not NULL. Fails unless
 * a dataset's parts are by one name and hold all its tokens, or if no document has the flag's
 * field. */
TRP_CHECKED int trp_breakdown_finish(const trp_validations *datasets, const trp_validations *parts,
                                     const char *by, trp_buf *order, trp_error *err);
