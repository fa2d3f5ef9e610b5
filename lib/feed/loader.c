#include "feed/loader.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "corpus/reader.h"
#include "io/spool.h"
#include "record/identity.h"
#include "record/vocab.h"

/* A segment takes as much memory as several documents. So once a few thousand frames have been
 * small, as when each document has a meta of its own, the next are joined in the spool. */
enum { FEW_DOCUMENTS = 32, MAX_SMALL_FRAMES = 4096 };

/* Documents on their way to the spool wait with others that have the same fields. */
enum { BINS = 16 };

typedef struct {
    trp_collector collector;
    uint32_t segment;
} bin;

struct trp_loader {
    trp_doc_index *doc_index;
    trp_read_options options;
    trp_ints special_ids;
    trp_vocab vocab; /* for wrap */
    trp_arena vocab_arena;
    trp_buf maps, ids, fields;
    int64_t small_frames;
    trp_collision_check collisions;
    trp_group_tracker groups;
    trp_spool spool;
    bin bins[BINS];
};

trp_loader *trp_loader_new(trp_doc_index *doc_index, trp_read_options options, trp_ints special_ids)
{
    trp_loader *loader = trp_alloc(1, sizeof *loader);
    loader->doc_index = doc_index;
    loader->special_ids = special_ids;
    loader->options = options;
    loader->options.in_place = true;
    return loader;
}

/* Lists the documents of a segment from first on. */
static int add_entries(trp_loader *loader, uint32_t segment, const trp_record *docs, size_t first,
                       trp_error *err)
{
    const trp_split_options *split = &loader->doc_index->split;
    const int64_t *at = docs->docs.offsets;
    for (size_t d = first; d < docs->docs.count; d++) {
        trp_doc_span span = {.start = at[d], .length = at[d + 1] - at[d], .document = d};
        if (split->wrap && span.length > split->length) {
            span.opens = trp_documents_is_special(docs, &loader->vocab, at[d]);
            span.closes = trp_documents_is_special(docs, &loader->vocab, at[d + 1] - 1);
        }
        if (trp_doc_index_add(loader->doc_index, segment, span,
                              trp_group_tracker_next(&loader->groups, &docs->docs, d), err) < 0)
            return -1;
    }
    return 0;
}

/* Finds the special tokens of these documents. Without any in their meta, they are those of earlier
 * documents. */
static int follow_vocab(trp_loader *loader, trp_error *err)
{
    trp_arena_reset(&loader->vocab_arena);
    loader->vocab = (trp_vocab)TRP_NO_VOCAB;
    loader->vocab.special_ids = loader->special_ids;
    return trp_vocab_complete(&loader->vocab, &loader->doc_index->schema.vocab,
                              &loader->vocab_arena, err);
}

static int spool_list(trp_spool *spool, const int64_t **list, size_t count, trp_error *err)
{
    const void *data = *list;
    int rc = data ? trp_spool_put(spool, &data, count * sizeof **list, err) : 0;
    *list = data;
    return rc;
}

/* Even a mapped frame's document fields are copied, since the frame has no index of them. */
static int spool_doc_fields(trp_loader *loader, uint32_t segment, const trp_doc_table *docs,
                            trp_error *err)
{
    if (!docs->fields)
        return 0;
    trp_doc_index_pack_fields(docs, &loader->fields);
    const void *block = loader->fields.data;
    if (trp_spool_put(&loader->spool, &block, loader->fields.size, err) < 0)
        return -1;
    trp_doc_index_set_fields(loader->doc_index, segment, block);
    return 0;
}

static int flush_bin(trp_loader *loader, bin *b, trp_error *err)
{
    trp_record *all = &b->collector.all;
    if (!all->docs.count)
        return 0;
    for (trp_tensor *t = all->tensors; t < all->tensors + all->count; t++)
        if (trp_spool_put(&loader->spool, &t->data, trp_tensor_bytes(t), err) < 0)
            return -1;
    if (spool_list(&loader->spool, &all->docs.bytes, all->docs.count, err) < 0 ||
        spool_list(&loader->spool, &all->docs.doc_id, all->docs.count, err) < 0)
        return -1;
    trp_doc_index_set_segment(loader->doc_index, b->segment, all, 0);
    int rc = spool_doc_fields(loader, b->segment, &all->docs, err);
    trp_collector_clear(&b->collector);
    return rc;
}

static int add_to_spool(trp_loader *loader, trp_record docs, trp_error *err)
{
    size_t count = docs.docs.count;
    docs.meta = (trp_meta){0};
    docs.docs.line = NULL;
    if (!docs.docs.doc_id) { /* neighbours in a bin need not be neighbours in the input */
        void *ids = trp_buf_room(&loader->ids, count * sizeof(int64_t));
        trp_fill(ids, TRP_I64, loader->doc_index->documents, 1, count);
        docs.docs.doc_id = ids;
    }
    bin *b = loader->bins;
    while (b < &loader->bins[BINS - 1] && !trp_collector_accepts(&b->collector, &docs))
        b++;
    if (!trp_collector_accepts(&b->collector, &docs) && flush_bin(loader, b, err) < 0)
        return -1;
    const trp_doc_table *held = &b->collector.all.docs;
    if (!held->count)
        b->segment = trp_doc_index_new_segment(loader->doc_index);
    trp_collector_add(&b->collector, &docs, 0, count);
    if (add_entries(loader, b->segment, &b->collector.all, held->count - count, err) < 0)
        return -1;
    return trp_frame_full(held->offsets[held->count], held->count) ? flush_bin(loader, b, err) : 0;
}

static int add_record(trp_loader *loader, trp_reader *reader, const trp_record *docs,
                      trp_error *err)
{
    trp_doc_index *doc_index = loader->doc_index;
    size_t count = docs->docs.count;
    if (trp_schema_add(&doc_index->schema, docs, err) < 0 ||
        (doc_index->split.wrap && follow_vocab(loader, err) < 0))
        return trp_reader_add_location(reader, 0, err);
    loader->collisions.accepts_packed_rows = true;
    trp_collision_check_add(&loader->collisions, docs);
    trp_mix_meta mix = trp_mix_meta_read(&docs->meta);
    doc_index->has_copies |= loader->collisions.found_copies || mix.repeats != TRP_UNSET;
    doc_index->has_pieces |= mix.pieces || docs->docs.from_packed_rows;
    bool small = count < FEW_DOCUMENTS && !trp_frame_full(docs->docs.offsets[count], count);
    if ((small && loader->small_frames >= MAX_SMALL_FRAMES) ||
        !trp_reader_pin(reader, docs, &loader->maps))
        return add_to_spool(loader, *docs, err);
    loader->small_frames += small;
    uint32_t segment = trp_doc_index_new_segment(doc_index);
    trp_doc_index_set_segment(doc_index, segment, docs, doc_index->documents);
    if (spool_doc_fields(loader, segment, &docs->docs, err) < 0)
        return -1;
    return add_entries(loader, segment, docs, 0, err);
}

int trp_loader_add(trp_loader *loader, const char *path, trp_error *err)
{
    trp_reader *reader = trp_reader_new((trp_strings){&path, 1}, loader->options);
    trp_record docs;
    int rc;
    while ((rc = trp_reader_next(reader, &docs, err)) > 0)
        if (docs.docs.count && (rc = add_record(loader, reader, &docs, err)) < 0)
            break;
    trp_reader_free(reader);
    for (size_t i = 0; rc == 0 && i < BINS; i++)
        rc = flush_bin(loader, &loader->bins[i], err);
    return rc;
}

/* The kernel reads far around each fault. That pays only if those pages are wanted too, and stay in
 * memory until then. */
void trp_loader_advise(const trp_loader *loader, double share)
{
    const trp_mapping *maps = TRP_ITEMS(loader->maps, trp_mapping);
    size_t count = TRP_LENGTH(loader->maps, trp_mapping), bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += maps[i].size;
    bool fits = bytes / (size_t)sysconf(_SC_PAGESIZE) < (size_t)sysconf(_SC_PHYS_PAGES) / 2;
    for (size_t i = 0; i < count && (share < 0.1 || !fits); i++)
        madvise(maps[i].data, maps[i].size, MADV_RANDOM);
}

void trp_loader_free(trp_loader *loader)
{
    for (size_t i = 0; i < BINS; i++)
        trp_collector_free(&loader->bins[i].collector);
    trp_collision_check_free(&loader->collisions);
    trp_group_tracker_free(&loader->groups);
    trp_spool_free(&loader->spool);
    trp_mappings_free(&loader->maps);
    trp_buf_free(&loader->ids);
    trp_buf_free(&loader->fields);
    trp_arena_free(&loader->vocab_arena);
    free(loader);
}
