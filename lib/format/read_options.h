/* What a tool asks of the readers of records. */
#pragma once

#include "record/documents.h"

typedef enum { TRP_ANY_RECORDS, TRP_DOCUMENTS, TRP_TENSORS } trp_record_kind;

/* What only the user can say of a token file. Either may be TRP_UNSET. */
typedef struct {
    int dtype; /* of a raw array: 0 for uint16, 1 for uint32 */
    int64_t eos_id;
} trp_raw_flags;

static inline trp_dtype trp_raw_dtype(const trp_raw_flags *flags)
{
    return flags->dtype ? TRP_U32 : TRP_U16;
}

typedef struct {
    trp_record_kind kind;     /* what the caller can use */
    const char *field;        /* the key of a document's ids; NULL for input_ids */
    trp_strings keep;         /* more per-token or document fields; at most TRP_MAX_KEPT */
    const trp_raw_flags *raw; /* with this, token files and Arrow's formats are read too */
    bool in_place; /* the caller takes input_ids of any type and alignment, to spare a copy */
} trp_read_options;
