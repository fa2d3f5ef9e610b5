/* What the options of tok-encode mean together. */
#pragma once

#include "format/sniff_text.h"
#include "run/run.h"

/* The document fields of a group's documents. */
enum { TRP_GROUP, TRP_CHOICE, TRP_CHOICE_CHARS };
extern const char *const trp_choice_field_names[];

/* A usage error if options conflict, or ask for a token that the tokenizer lacks. */
TRP_CHECKED int trp_encode_check_job(const trp_encode_job *job, const trp_tokenizer *tokenizer,
                                     trp_error *err);

/* How to read the inputs. Under --choices without --chat, the columns are the prompt and then the
 * choices. */
trp_text_options trp_encode_text_options(const trp_encode_job *job, const trp_tokenizer *tokenizer,
                                         trp_arena *arena);

/* The per-token field that says which tokens take loss; NULL if the documents have none. */
const char *trp_encode_mask_name(const trp_encode_job *job);
