/* doc-mix --one-per: documents that share the value of a field, such as the proteins of a UniRef50
 * cluster, and the draw of one member of each cluster. */
#pragma once

#include "feed/doc_index.h"

/* A zeroed struct has no clusters. They are numbered in the order in which they first appear. */
typedef struct {
    size_t count, member_count;

    /* Private. */
    const trp_doc_entry *entries;
    size_t *starts; /* [count + 1]: where each cluster begins among the members */
    struct trp_cluster_member {
        uint32_t first, count; /* its entries: one, or the pieces of a split document */
    } * members;
    trp_buf drawn;
} trp_clusters;

/* Sorts count entries of the index, which are borrowed, into clusters by a field. A group goes by
 * the value of its first document. Fails if a document has no value. */
TRP_CHECKED int trp_clusters_find(trp_clusters *clusters, const trp_doc_index *doc_index,
                                  const trp_doc_entry *entries, size_t count, const char *field,
                                  trp_error *err);

/* Copies of the entries of one member of each cluster, in the clusters' order. They last until the
 * next draw. */
trp_doc_entry *trp_clusters_draw(trp_clusters *clusters, uint64_t seed, size_t *count);

void trp_clusters_free(trp_clusters *clusters);
