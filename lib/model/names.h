/* What the name of a checkpoint's tensor means to a family. */
#pragma once

#include "model/spec.h"

/* One spelling for the names that a family's own layout takes for the same tensor. The base model's
 * prefix and any wrappers are dropped, and TensorFlow's gamma and beta become weight and bias. The
 * embedding and the head get the three names below. */
const char *trp_name_canonical(const trp_model_spec *spec, const char *name, trp_arena *arena);

#define TRP_EMBEDDING_WEIGHT "<embedding>"
#define TRP_HEAD_WEIGHT "<head>"
#define TRP_HEAD_BIAS "<head bias>"

/* A name under which the model finds the tensor with this canonical name. */
const char *trp_name_in_layout(const trp_model_spec *spec, const char *canonical, trp_arena *arena);

/* Whether the tensor belongs to an image encoder beside the language model, which never runs. */
bool trp_name_is_for_images(const char *name);

/* Whether name is that of the first layer's o_proj weight, in any of the family's layouts. Every
 * model has that tensor, and it is never tied, so it shows where a model lies in a larger state. */
bool trp_name_is_first_o_proj(const trp_model_spec *spec, const char *name, trp_arena *arena);
