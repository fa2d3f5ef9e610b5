/* tok-encode --show-loss: which tokens take loss, and how their text is shown. */
#pragma once

#include "base/span.h"
#include "record/record.h"

enum { TRP_DECODE_BLOCK = 1024 };

/* Reads count <= TRP_DECODE_BLOCK elements of a tensor, from first on. */
void trp_read_block(int64_t *values, const trp_tensor *tensor, size_t first, size_t count);

/* Sets a bool for each token of such a block, true unless the documents' labels or a mask deny it
 * loss, or the batch's labels do. */
void trp_loss_of_block(bool *loss, const trp_record *record, size_t first, size_t count);
/* Whether a batch has the labels for that. */
bool trp_batch_shows_loss(const trp_record *batch);

typedef enum {
    TRP_LOSS_NOT_SHOWN,
    TRP_LOSS_AS_JSON,
    TRP_LOSS_IN_BRACKETS,
    TRP_LOSS_IN_COLOUR
} trp_loss_style;

/* Prints the spans of one text: as the items of a JSON list of [text, takes_loss], or for a
 * terminal. */
typedef struct {
    trp_loss_style style;
    bool open, takes_loss; /* of the last span; false at first */
} trp_span_printer;

/* The text joins the last span if their loss agrees. */
void trp_span_printer_add(trp_span_printer *printer, trp_span text, bool takes_loss, trp_buf *out);
void trp_span_printer_finish(trp_span_printer *printer, trp_buf *out);

/* Text that cannot steer a terminal. */
void trp_show_text(trp_buf *out, trp_span text);
