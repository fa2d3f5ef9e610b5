/* Checks one device against another. */
#pragma once

#include "model/model.h"

/* Runs a short sequence through the first layer that the two hold, and some of the head if they
 * hold that. They are one model on two devices. Fails if either does, or if they disagree. */
TRP_CHECKED int trp_model_trial(const trp_model *model, const trp_model *reference, bool bf16,
                                trp_error *err);
