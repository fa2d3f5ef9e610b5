/* Finds a model among all that a trainer has saved, as the record that trp_model_init takes. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "model/spec.h"

/* checkpoint is listed; only the model's own tensors are gathered. A prefix such as "state_dict."
 * is dropped from their names, and torchtitan's become those of transformers. weights lives in the
 * checkpoint. The caller adds the path to an error. */
TRP_CHECKED int trp_state_dict_find(trp_record *weights, trp_checkpoint *checkpoint,
                                    const trp_model_spec *spec, trp_error *err);
