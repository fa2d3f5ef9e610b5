/* Looks up a checkpoint's tensors by the module names of a layout, and notes which were used. */
#pragma once

#include "model/layout.h"
#include "model/spec.h"
#include "record/record.h"

typedef struct {
    const trp_model_spec *spec;
    const trp_weight_layout *layout;
    struct trp_parameter *parameters; /* sorted by name */
    size_t count;
    int64_t layer; /* what '#' stands for */
    trp_arena *scratch;
    trp_error *err;
    int rc; /* stays -1 after a failure */
} trp_tensor_finder;

/* Borrows all four, and lives in scratch. */
trp_tensor_finder trp_tensor_finder_new(const trp_model_spec *spec, const trp_record *checkpoint,
                                        trp_arena *scratch, trp_error *err);

/* The tensor of the first of the alternative modules that has one; or NULL. modules may be NULL,
 * and kind is as in trp_layout_tensor_name. */
const trp_tensor *trp_find_tensor(const trp_tensor_finder *finder, const char *modules,
                                  const char *kind);
/* The same, but fails unless there is a tensor of floats with the expected shape. NULL if module is
 * NULL, and after any failure. */
const trp_tensor *trp_find_shaped(trp_tensor_finder *finder, const char *module, const char *kind,
                                  const trp_tensor *expected);

/* transformers skips unused tensors too, but they may mean that config.json is another model's. */
void trp_warn_of_unused_tensors(const trp_tensor_finder *finder);
