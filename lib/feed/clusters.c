#include "feed/clusters.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash_map.h"
#include "base/random.h"
#include "base/span.h"
#include "record/doc_fields.h"

typedef struct trp_cluster_member member;

typedef struct {
    member member;
    uint32_t cluster;
} assignment;

/* Lists the members in input order, and counts the clusters. */
static int assign(trp_clusters *clusters, const trp_doc_index *doc_index, uint32_t count,
                  const char *field, trp_buf *list, trp_error *err)
{
    trp_hash_map numbers = {0}; /* by the hash of a value: its cluster, from 1 */
    trp_arena scratch = {0};
    int rc = 0;
    for (uint32_t first = 0, end; first < count; first = end) {
        const trp_doc_entry *entries = clusters->entries;
        for (end = first + 1;
             end < count && trp_doc_index_is_later_piece(doc_index, &entries[end]);)
            end++;
        trp_arena_reset(&scratch);
        trp_meta fields =
            trp_doc_fields_parse(trp_doc_index_fields(doc_index, &entries[first]), &scratch);
        const char *value = trp_meta_get(&fields, field);
        if (!value || trp_same(value, "\"\"")) {
            rc = trp_fail(err, "--one-per %.200s: document %" PRId64 " has %s", field,
                          trp_doc_index_doc_id(doc_index, &entries[first]),
                          value || trp_meta_find(&fields, field)
                              ? "no value in that field, so its cluster is not known"
                              : "no such field; tok-encode --keep carries it along");
            break;
        }
        uint64_t key = trp_span_hash((trp_span){value, strlen(value)});
        uint64_t *number = trp_hash_map_at(&numbers, key + !key);
        *number = *number ? *number : ++clusters->count;
        trp_buf_add(list, &(assignment){{first, end - first}, (uint32_t)*number - 1},
                    sizeof(assignment));
    }
    trp_arena_free(&scratch);
    trp_hash_map_free(&numbers);
    return rc;
}

/* A counting sort, which keeps the members of a cluster in input order. */
static void sort_by_cluster(trp_clusters *clusters, const assignment *list, size_t count)
{
    size_t *starts = clusters->starts = trp_alloc(clusters->count + 1, sizeof *starts);
    clusters->members = trp_alloc(count + 1, sizeof(member));
    clusters->member_count = count;
    for (size_t i = 0; i < count; i++)
        starts[list[i].cluster]++;
    for (size_t c = 0; c < clusters->count; c++)
        starts[c + 1] += starts[c];
    for (size_t i = count; i-- > 0;)
        clusters->members[--starts[list[i].cluster]] = list[i].member;
}

int trp_clusters_find(trp_clusters *clusters, const trp_doc_index *doc_index,
                      const trp_doc_entry *entries, size_t count, const char *field, trp_error *err)
{
    if (count > UINT32_MAX)
        return trp_fail(err, "--one-per takes fewer than 2^32 documents");
    trp_buf list = {0};
    clusters->entries = entries;
    int rc = assign(clusters, doc_index, (uint32_t)count, field, &list, err);
    if (rc == 0)
        sort_by_cluster(clusters, TRP_ITEMS(list, assignment), TRP_LENGTH(list, assignment));
    trp_buf_free(&list);
    return rc;
}

trp_doc_entry *trp_clusters_draw(trp_clusters *clusters, uint64_t seed, size_t *count)
{
    clusters->drawn.size = 0;
    for (size_t c = 0; c < clusters->count; c++) {
        size_t first = clusters->starts[c], size = clusters->starts[c + 1] - first;
        member drawn = clusters->members[first + trp_splitmix_below(seed, c, size)];
        trp_buf_add(&clusters->drawn, clusters->entries + drawn.first,
                    drawn.count * sizeof(trp_doc_entry));
    }
    *count = TRP_LENGTH(clusters->drawn, trp_doc_entry);
    return TRP_ITEMS(clusters->drawn, trp_doc_entry);
}

void trp_clusters_free(trp_clusters *clusters)
{
    free(clusters->starts);
    free(clusters->members);
    trp_buf_free(&clusters->drawn);
}
