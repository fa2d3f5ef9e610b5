/* Reads and checks files of documents, and lists them in a document index. What lies ready in a
 * mapped file stays there; the rest is copied to a temporary file. */
#pragma once

#include "feed/doc_index.h"
#include "format/read_options.h"

typedef struct trp_loader trp_loader;

/* doc_index and what options points to are borrowed. Unless special_ids.at is NULL, those ids
 * replace the special ids of the documents' meta when pieces are wrapped. */
trp_loader *trp_loader_new(trp_doc_index *doc_index, trp_read_options options,
                           trp_ints special_ids);

/* Appends the file's documents to the document index's entries, in order. */
TRP_CHECKED int trp_loader_add(trp_loader *loader, const char *path, trp_error *err);

/* After the last file: says what share of the documents will be read. */
void trp_loader_advise(const trp_loader *loader, double share);

/* Ends the mappings that the document index points to. */
void trp_loader_free(trp_loader *loader);
