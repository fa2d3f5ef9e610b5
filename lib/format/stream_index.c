#include "format/stream_index.h"

#include "record/documents.h"
#include "record/vocab.h"

/* These bound the size of a header, and the memory of a writer. */
enum { MIN_BLOCK = 4096, MAX_BLOCKS = 4096, MAX_ROWS = 1 << 18, MAX_LENGTHS = 1 << 22 };

int64_t trp_checksum_block_size(int64_t data_size)
{
    int64_t size = MIN_BLOCK;
    while (data_size > size * MAX_BLOCKS)
        size *= 2;
    return size;
}

static bool same_vocabulary(const trp_meta *a, const trp_meta *b, trp_arena *arena)
{
    trp_vocab x = TRP_NO_VOCAB, y = TRP_NO_VOCAB;
    trp_error ignored;
    x.dataset = y.dataset = "";
    trp_arena_reset(arena);
    return trp_vocab_complete(&x, a, arena, &ignored) == 0 &&
           trp_vocab_complete(&y, b, arena, &ignored) == 0 && trp_vocab_equal(&x, &y);
}

static void drop_every_other_row(trp_stream_index *index)
{
    trp_index_row *rows = TRP_ITEMS(index->rows, trp_index_row);
    for (size_t i = 0; i < MAX_ROWS / 2; i++)
        rows[i] = rows[2 * i];
    index->rows.size /= 2;
    index->thinning++;
}

/* With the lengths and a row for every frame, a reader lists documents without a look at their
 * frames. It then takes all to have prompts, or none, as the first do. */
static void add_lengths(trp_stream_index *index, const trp_record *record)
{
    const trp_doc_table *docs = &record->docs;
    if (index->frames == 1)
        index->first_has_prompts = trp_documents_have_prompts(record);
    index->without_lengths |= index->thinning || docs->offsets[docs->count] > UINT32_MAX ||
                              index->next.document + (int64_t)docs->count > MAX_LENGTHS ||
                              index->first_has_prompts != trp_documents_have_prompts(record);
    if (index->without_lengths) {
        trp_buf_free(&index->lengths);
        return;
    }
    uint32_t *lengths = trp_buf_push(&index->lengths, docs->count * sizeof *lengths);
    for (size_t d = 0; d < docs->count; d++)
        lengths[d] = (uint32_t)(docs->offsets[d + 1] - docs->offsets[d]);
}

/* A first document with a later choice continues the last group of the shard before. */
static void add_roles(trp_stream_index *index, const trp_doc_table *docs)
{
    for (size_t d = 0; (docs->fields || index->roles.size) && d < docs->count; d++) {
        size_t place = (size_t)index->next.document + d;
        char role = (char)trp_group_tracker_next(&index->groups, docs, d);
        if (role && !index->roles.size)
            memset(trp_buf_push(&index->roles, place), TRP_NO_GROUP, place);
        if (role && !place && index->groups.choice)
            role = TRP_CONTINUES_GROUP;
        if (role || index->roles.size)
            trp_buf_add(&index->roles, &role, 1);
    }
    index->varied |= index->roles.size > 0;
}

void trp_stream_index_add(trp_stream_index *index, const trp_record *record, size_t bytes)
{
    if ((index->impossible |= !trp_record_holds_documents(record)))
        return;
    if (!index->frames)
        index->first_meta = trp_meta_copy(&record->meta, &index->arena);
    if (!trp_meta_equal(&index->first_meta, &record->meta)) {
        index->varied = true;
        index->impossible = !same_vocabulary(&index->first_meta, &record->meta, &index->scratch);
    }
    index->varied |= record->docs.doc_id != NULL;
    if (index->frames++ % ((int64_t)1 << index->thinning) == 0) {
        if (TRP_LENGTH(index->rows, trp_index_row) == MAX_ROWS)
            drop_every_other_row(index);
        trp_buf_add(&index->rows, &index->next, sizeof index->next);
    }
    add_lengths(index, record);
    add_roles(index, &record->docs);
    index->next.document += (int64_t)record->docs.count;
    index->next.token += record->tensors[0].shape[0];
    index->next.byte += (int64_t)bytes;
}

trp_record trp_stream_index_finish(trp_stream_index *index, trp_arena *arena)
{
    trp_buf_add(&index->rows, &index->next, sizeof index->next);
    int64_t count = (int64_t)TRP_LENGTH(index->rows, trp_index_row);
    const trp_tensor tensors[] = {
        {TRP_INDEX_TENSOR, TRP_I64, 2, {count, 3}, index->rows.data},
        {TRP_LENGTHS_TENSOR, TRP_U32, 1, {index->next.document}, index->lengths.data},
        {TRP_GROUPS_TENSOR, TRP_U8, 1, {index->next.document}, index->roles.data},
        {TRP_TRAILER_TENSOR, TRP_U8, 1, {sizeof index->next}, &index->next}};
    trp_record end = {0};
    for (size_t i = 0; i < TRP_COUNT(tensors); i++)
        if (tensors[i].data)
            trp_record_append(&end, tensors[i], arena);
    return end;
}

void trp_stream_index_free(trp_stream_index *index)
{
    trp_buf_free(&index->rows);
    trp_buf_free(&index->roles);
    trp_group_tracker_free(&index->groups);
    trp_buf_free(&index->lengths);
    trp_arena_free(&index->arena);
    trp_arena_free(&index->scratch);
}
