/* Finds the token embedding among a model's weights. */
#pragma once

#include "record/record.h"

/* The 2-D tensor with this name or, if name is NULL, the one that tev-stat(1) describes. An error
 * lists what there is. */
TRP_CHECKED int trp_embedding_find(const trp_record *weights, const char *name,
                                   const trp_tensor **embedding, trp_error *err);
