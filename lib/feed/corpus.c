#include "feed/corpus.h"

#include <inttypes.h>
#include <math.h>

#include "base/notice.h"
#include "base/random.h"
#include "record/doc_fields.h"
#include "record/groups.h"

enum { MAX_RUNS = 128 };

/* The index of the file that holds a document. */
static size_t file_of(const trp_corpus *corpus, int64_t doc_id)
{
    size_t low = 0;
    for (size_t n = corpus->file_count; n > 1; n -= n / 2)
        low += corpus->first_doc_id[low + n / 2] <= doc_id ? n / 2 : 0;
    return low;
}

int trp_corpus_damaged(const trp_corpus *corpus, trp_error *err)
{
    return corpus->file_count == 1
               ? trp_fail(err, "%s: its index is damaged", corpus->files->path)
               : trp_fail(err, "source \"%s\": the index of one of its files is damaged",
                          corpus->name);
}

static int tokens_before_item(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t item,
                              int64_t *tokens, trp_error *err)
{
    int64_t doc_id = corpus->doc_id_of_item ? corpus->doc_id_of_item[item] : item;
    *tokens = corpus->first_token[corpus->file_count];
    if (doc_id == corpus->first_doc_id[corpus->file_count])
        return 0;
    size_t f = file_of(corpus, doc_id);
    const trp_indexed_file *file = &corpus->files[f];
    if (file->format->list(file, cache, doc_id - corpus->first_doc_id[f], 0, NULL, tokens, err) < 0)
        return -1;
    *tokens += corpus->first_token[f];
    return 0;
}

/* Run r lies at a fixed, pseudo-random place in part r of the corpus. */
static int hold_out(trp_corpus *corpus, int64_t held, trp_indexed_cache *cache, trp_arena *arena,
                    trp_error *err)
{
    int64_t runs = TRP_MIN(held, MAX_RUNS), kept = corpus->items -= held, held_tokens = 0;
    corpus->run_count = (size_t)runs;
    corpus->runs = trp_arena_alloc(arena, corpus->run_count, sizeof *corpus->runs);
    for (int64_t r = 0; r < runs; r++) {
        int64_t within = (int64_t)(trp_splitmix(0, (uint64_t)r) % (uint64_t)(kept + 1)), start, end;
        int64_t place = (int64_t)(((__int128_t)kept * r + within) / runs);
        int64_t before = trp_scale(held, r, runs), count = trp_scale(held, r + 1, runs) - before;
        if (tokens_before_item(corpus, cache, place + before, &start, err) < 0 ||
            tokens_before_item(corpus, cache, place + before + count, &end, err) < 0)
            return -1;
        if (end < start)
            return trp_corpus_damaged(corpus, err);
        corpus->runs[r] = (trp_held_out_run){.item = place + before,
                                             .count = count,
                                             .place = place,
                                             .held_tokens = held_tokens += end - start};
    }
    corpus->tokens -= held_tokens;
    return corpus->tokens < 0 || (corpus->tokens && !kept) ? trp_corpus_damaged(corpus, err) : 0;
}

static int find_groups(trp_corpus *corpus, trp_indexed_cache *cache, trp_arena *arena,
                       trp_error *err)
{
    int64_t documents = corpus->first_doc_id[corpus->file_count];
    for (size_t f = 0; f < corpus->file_count; f++) {
        if (!corpus->files[f].has_groups)
            continue;
        if (!corpus->roles)
            corpus->roles = trp_arena_zeroed(arena, (size_t)documents, 1);
        if (trp_indexed_stream_roles(&corpus->files[f], cache,
                                     corpus->roles + corpus->first_doc_id[f], err) < 0)
            return -1;
    }
    corpus->items = documents;
    if (!corpus->roles)
        return 0;
    corpus->doc_id_of_item = trp_arena_alloc(arena, (size_t)documents + 1, sizeof(int64_t));
    corpus->items = 0;
    for (int64_t d = 0; d < documents; d++)
        if (corpus->roles[d] != TRP_CONTINUES_GROUP || !d || corpus->roles[d - 1] == TRP_NO_GROUP)
            corpus->doc_id_of_item[corpus->items++] = d;
    corpus->doc_id_of_item[corpus->items] = documents;
    return 0;
}

int trp_corpus_init(trp_corpus *corpus, double held_out, trp_indexed_cache *cache, trp_arena *arena,
                    trp_error *err)
{
    corpus->first_doc_id = trp_arena_zeroed(arena, corpus->file_count + 1, sizeof(int64_t));
    corpus->first_token = trp_arena_zeroed(arena, corpus->file_count + 1, sizeof(int64_t));
    for (size_t f = 0; f < corpus->file_count; f++) {
        corpus->first_doc_id[f + 1] = corpus->first_doc_id[f] + corpus->files[f].documents;
        corpus->first_token[f + 1] = corpus->tokens += corpus->files[f].tokens;
        if (TRP_MAX(corpus->tokens, corpus->first_doc_id[f + 1]) > (int64_t)1 << 50)
            return trp_fail(err, "%s: its source is over the limit of 2^50 tokens or documents",
                            corpus->files[f].path);
    }
    if (find_groups(corpus, cache, arena, err) < 0)
        return -1;
    int64_t held = (int64_t)floor((double)corpus->items * held_out + 0.5);
    if (held_out > 0 && corpus->items > 1)
        held = TRP_MAX(held, 1);
    return hold_out(corpus, held, cache, arena, err);
}

int trp_corpus_list_documents(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t doc_id,
                              int64_t count, trp_doc_ref *refs, trp_error *err)
{
    for (int64_t done = 0, n, ignored; done < count; done += n) {
        size_t f = file_of(corpus, doc_id + done);
        const trp_indexed_file *file = &corpus->files[f];
        int64_t first = doc_id + done - corpus->first_doc_id[f];
        n = TRP_MIN(count - done, file->documents - first);
        if (file->format->list(file, cache, first, n, refs + done, &ignored, err) < 0)
            return -1;
    }
    for (int64_t d = 0; d < count; d++)
        refs[d].doc_id = doc_id + d;
    return 0;
}

static int list_group(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t item,
                      trp_doc_ref *ref, trp_error *err)
{
    int64_t first = corpus->doc_id_of_item[item], count = corpus->doc_id_of_item[item + 1] - first;
    int64_t start, end;
    if (tokens_before_item(corpus, cache, item, &start, err) < 0 ||
        tokens_before_item(corpus, cache, item + 1, &end, err) < 0)
        return -1;
    if (end < start)
        return trp_corpus_damaged(corpus, err);
    *ref = (trp_doc_ref){
        .doc_id = first, .length = (uint32_t)(end - start), .members = (uint16_t)count};
    if (count <= UINT16_MAX && end - start <= UINT32_MAX)
        return 0;
    trp_error_set(err, TRP_BAD_DATA,
                  "its group is over the limit of 65535 documents or 2^32 tokens");
    return trp_corpus_add_location(corpus, first, err);
}

int trp_corpus_list_items(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t item,
                          int64_t count, trp_doc_ref *refs, trp_error *err)
{
    if (!corpus->roles)
        return trp_corpus_list_documents(corpus, cache, item, count, refs, err);
    for (int64_t i = 0; i < count; i++) {
        int64_t doc_id = corpus->doc_id_of_item[item + i];
        if ((corpus->roles[doc_id] == TRP_NO_GROUP
                 ? trp_corpus_list_documents(corpus, cache, doc_id, 1, &refs[i], err)
                 : list_group(corpus, cache, item + i, &refs[i], err)) < 0)
            return -1;
    }
    return 0;
}

/* The last run before the item at this place, or NULL. */
static const trp_held_out_run *run_before(const trp_corpus *corpus, int64_t place)
{
    const trp_held_out_run *run = corpus->runs;
    for (size_t n = corpus->run_count; n > 1; n -= n / 2)
        run += run[n / 2].place <= place ? n / 2 : 0;
    return corpus->run_count && run->place <= place ? run : NULL;
}

static int64_t item_at(const trp_held_out_run *before, int64_t place)
{
    return before ? before->item + before->count + (place - before->place) : place;
}

int trp_corpus_list(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t place,
                    int64_t count, trp_doc_ref *refs, trp_error *err)
{
    for (int64_t end = place + count, n; place < end; place += n, refs += n) {
        const trp_held_out_run *run = run_before(corpus, place),
                               *next = run ? run + 1 : corpus->runs;
        n = (next < corpus->runs + corpus->run_count ? TRP_MIN(next->place, end) : end) - place;
        if (trp_corpus_list_items(corpus, cache, item_at(run, place), n, refs, err) < 0)
            return -1;
    }
    return 0;
}

int trp_corpus_tokens_before(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t place,
                             int64_t *tokens, trp_error *err)
{
    const trp_held_out_run *run = run_before(corpus, place);
    if (tokens_before_item(corpus, cache, item_at(run, place), tokens, err) < 0)
        return -1;
    *tokens -= run ? run->held_tokens : 0;
    return 0;
}

int trp_corpus_read(const trp_corpus *corpus, trp_indexed_cache *cache, int64_t doc_id,
                    trp_doc_part part, trp_record *document, trp_arena *arena, trp_error *err)
{
    if (trp_indexed_read(&corpus->files[file_of(corpus, doc_id)], cache, part, document, arena,
                         err) < 0)
        return -1;
    if (!part.with_fields || !corpus->name)
        return 0;
    trp_meta fields = trp_doc_fields_parse(trp_doc_fields(&document->docs, 0), arena);
    const char *own = trp_meta_get(&fields, "source");
    if (own && !trp_same(own, corpus->name_json))
        trp_notice_once("documents of source \"%s\" have a field \"source\" of their own, which "
                        "the blend replaces with that name",
                        corpus->name);
    trp_meta_set(&fields, "source", corpus->name_json, arena);
    const char **list = trp_arena_alloc(arena, 1, sizeof *list);
    *list = trp_doc_fields_text(&fields, arena);
    document->docs.fields = list;
    return 0;
}

int trp_corpus_add_location(const trp_corpus *corpus, int64_t doc_id, trp_error *err)
{
    size_t f = file_of(corpus, doc_id);
    return trp_fail_at(err, "%s: document %" PRId64, corpus->files[f].path,
                       doc_id - corpus->first_doc_id[f]);
}
