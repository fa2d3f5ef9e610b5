/* val-eval --reference: what two models must share to be run on the same tokens. */
#pragma once

#include "eval/load_model.h"

/* Fails if the two cannot be compared. Else narrows *limits, a copy of the model's spec, to the
 * input that both take. */
TRP_CHECKED int trp_reference_check(const trp_loaded_model *model,
                                    const trp_loaded_model *reference, trp_model_spec *limits,
                                    trp_error *err);
