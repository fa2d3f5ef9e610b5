/* Validation reports: of datasets, of documents, or of the values that --by tells apart. */
#pragma once

#include "metric/router.h"
#include "metric/sums.h"
#include "record/doc_fields.h"

/* Far above any real count, and far enough below 2^63 to add. */
#define TRP_MAX_REPORT_COUNT ((int64_t)1 << 60)

typedef struct {
    const char *dataset;
    const char *model, *reference, *precision, *protocol; /* each may be NULL */
    int64_t step, doc_id, max_length, stride, vocab_size; /* each may be TRP_UNSET */
    const char *fields;     /* of a document, as in record/doc_fields.h; or NULL */
    const char *by, *value; /* a name and one of its values, as JSON text; or NULL */
    bool has_macro_loss;    /* see breakdown.h */
    double macro_loss;
    trp_loss_sums sums;
    trp_router_sums router; /* only of a dataset */
} trp_validation;

/* A report with zero sums, and all else NULL or TRP_UNSET. */
trp_validation trp_validation_empty(void);

/* Whether a report has its own use for this key. */
bool trp_validation_has_key(const char *key);

/* Reports in order of appearance. A zeroed struct has none. */
typedef struct {
    trp_validation **at;
    size_t count;
    void *tree; /* for tsearch */
    trp_arena arena;
} trp_validations;

/* Adds to the report of that dataset, step, doc_id, field "source", by and value, and refuses to
 * mix models or windows. A document keeps the first fields that come. */
TRP_CHECKED int trp_validations_add(trp_validations *all, const trp_validation *more,
                                    trp_error *err);
/* The report that `like` would be added to, or NULL. */
trp_validation *trp_validations_find(const trp_validations *all, const trp_validation *like);
void trp_validations_free(trp_validations *all);

/* Appends one JSON line. */
void trp_validation_print(trp_buf *out, const trp_validation *report, trp_arena *scratch);
/* Appends the brace and the keys that say what the report is of. is_taken tells the keys of the
 * rest of the line, which the document's fields must not repeat. */
void trp_validation_print_opening(trp_buf *out, const trp_validation *report,
                                  trp_name_test *is_taken, trp_arena *scratch);
/* Reads a report's line back. Its strings live in the arena. */
TRP_CHECKED int trp_validation_parse(trp_validation *report, const char *line, size_t size,
                                     trp_arena *arena, trp_error *err);
/* Appends the line that InternLM logs, without a newline. */
void trp_validation_log(trp_buf *out, const trp_validation *report);
