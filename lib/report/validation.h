/* Validation reports: one for each dataset and step, in order of appearance. */
#pragma once

#include "metric/sums.h"

typedef struct {
    const char *dataset, *model;      /* model may be NULL */
    int64_t step, max_length, stride; /* each may be TRP_UNSET */
    trp_loss_sums sums;
} trp_validation;

/* Start with zeros. */
typedef struct {
    trp_validation **at;
    size_t count;
    void *tree;
    trp_arena arena;
} trp_validations;

/* Adds to the report of that dataset and step, and refuses to mix models or windows. */
TRP_CHECKED int trp_validations_add(trp_validations *all, const trp_validation *more,
                                    trp_error *err);
void trp_validations_free(trp_validations *all);

/* Appends one JSON line. */
void trp_validation_print(trp_buf *out, const trp_validation *report);
/* Reads such a line back. Its strings live in the arena. */
TRP_CHECKED int trp_validation_parse(trp_validation *report, const char *line, size_t size,
                                     trp_arena *arena, trp_error *err);
/* Appends the line that InternLM logs, without a newline. */
void trp_validation_log(trp_buf *out, const trp_validation *report);
