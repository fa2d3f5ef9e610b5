#include "feed/unread.h"

#include "base/notice.h"
#include "base/random.h"

/* The caller has set all of the document that the ref does not give. */
static int add(trp_packer *packer, trp_unread_document *document, const trp_doc_ref *ref,
               trp_indexed_cache *cache, trp_error *err)
{
    const trp_corpus *corpus = document->from->unread_from;
    trp_arena arena = {0};
    trp_record sample;
    int rc = 0;
    document->location = ref->location;
    document->length = ref->length;
    document->has_prompt = ref->has_prompt;
    if (document->role != TRP_CONTINUES_GROUP && trp_packer_samples_next(packer)) {
        trp_doc_part part = {.location = ref->location,
                             .count = TRP_MIN(ref->length, TRP_SAMPLED_IDS)};
        rc = trp_corpus_read(corpus, cache, ref->doc_id, part, &sample, &arena, err);
        document->first_ids = sample.tensors;
    }
    if (rc == 0 && (rc = trp_packer_add_unread(packer, document, err)) == -2)
        rc = trp_corpus_add_location(corpus, ref->doc_id, err);
    if (arena.block)
        trp_arena_free(&arena);
    return rc;
}

/* Tries the source's first document, so that a later phase does not fail for want of a field. */
static int check_kept(const trp_corpus *source, trp_strings keep, trp_indexed_cache *cache,
                      trp_arena *arena, trp_error *err)
{
    trp_doc_ref ref;
    trp_record first;
    if (!keep.count || !source->tokens)
        return 0;
    if (trp_corpus_list_documents(source, cache, 0, 1, &ref, err) < 0)
        return -1;
    trp_doc_part part = {.location = ref.location, .count = 1, .with_fields = true};
    if (!ref.length)
        return 0;
    if (trp_corpus_read(source, cache, 0, part, &first, arena, err) < 0)
        return -1;
    return trp_columns_check_kept(trp_columns_of(&first, keep, arena), *first.docs.fields, keep,
                                  arena, err) < 0
               ? trp_corpus_add_location(source, 0, err)
               : 0;
}

static bool is_drawn_on(const trp_blend_spec *spec, size_t source)
{
    for (size_t p = 0; p < spec->phase_count; p++)
        if (spec->phases[p].weights[source] > 0)
            return true;
    return false;
}

int trp_pack_blend(trp_packer *packer, const trp_pack_options *options, trp_blend_order *order,
                   trp_error *err)
{
    const trp_blend *blend = order->blend;
    size_t count = blend->spec.source_count;
    trp_arena arena = {0};
    const trp_columns **from = trp_arena_alloc(&arena, count, sizeof(trp_columns *));
    uint64_t *keys = trp_arena_zeroed(&arena, count, sizeof *keys);
    int rc = 0;
    for (size_t s = 0; rc == 0 && s < count; s++) {
        rc = trp_packer_unread_columns(packer, &blend->meta, &blend->sources[s], &from[s], err);
        if (rc == 0 && is_drawn_on(&blend->spec, s))
            rc = check_kept(&blend->sources[s], options->keep, blend->files.caches, &arena, err);
        keys[s] = trp_splitmix(0, s);
    }
    trp_blend_document next;
    trp_buf members = {0};
    while (rc >= 0 && (rc = trp_blend_order_next(order, &next, err)) > 0) {
        const trp_doc_ref *refs = trp_blend_members(blend, &next, &members, err);
        rc = refs ? 0 : -1;
        for (int m = 0; rc == 0 && m < TRP_MAX(next.ref.members, 1); m++) {
            trp_unread_document document = {
                .from = from[next.source],
                .doc_id = refs[m].doc_id,
                .fingerprint = trp_splitmix(keys[next.source], (uint64_t)refs[m].doc_id) | 1,
                .role = m                  ? TRP_CONTINUES_GROUP
                        : next.ref.members ? TRP_OPENS_GROUP
                                           : TRP_NO_GROUP,
                .phase = next.phase,
                .opens_period =
                    !m && (next.opens_phase || (next.opens_epoch && !options->allow_copies))};
            rc = add(packer, &document, &refs[m], blend->files.caches, err);
        }
        if (order->documents % TRP_LISTED_AT_ONCE == 0)
            trp_progress(order->tokens, TRP_MAX(blend->spec.tokens, 0), "tokens");
    }
    trp_buf_free(&members);
    trp_arena_free(&arena);
    return rc;
}

int trp_pack_indexed_file(trp_packer *packer, const char *path, const trp_read_options *options,
                          trp_indexed_set *set, trp_arena *arena, trp_error *err)
{
    trp_indexed_file *file = trp_arena_alloc(arena, 1, sizeof *file);
    *file = (trp_indexed_file){.path = trp_arena_text(arena, path), .options = options};
    /* Documents with a doc_id may have copies, which only their ids can show. */
    if (!trp_indexed_try_open(set, file) || !file->uniform)
        return 0;
    trp_corpus *corpus = trp_arena_alloc(arena, 1, sizeof *corpus);
    *corpus = (trp_corpus){.files = file, .file_count = 1};
    trp_unread_document document = {.doc_id = TRP_UNSET};
    if (trp_corpus_init(corpus, 0, set->caches, arena, err) < 0 ||
        (file->documents && trp_packer_unread_columns(packer, &file->prototype->meta, corpus,
                                                      &document.from, err) < 0))
        return trp_fail_at(err, "%s", path);
    trp_buf list = {0};
    trp_doc_ref *refs = trp_buf_push(&list, TRP_LISTED_AT_ONCE * sizeof *refs);
    int rc = 0;
    for (int64_t first = 0; rc == 0 && first < file->documents; first += TRP_LISTED_AT_ONCE) {
        int64_t count = TRP_MIN(file->documents - first, TRP_LISTED_AT_ONCE);
        rc = trp_corpus_list_documents(corpus, set->caches, first, count, refs, err);
        for (int64_t d = 0; rc == 0 && d < count; d++)
            rc = add(packer, &document, &refs[d], set->caches, err);
        trp_progress(first + count, file->documents, "documents");
    }
    trp_buf_free(&list);
    return rc < 0 ? -1 : 1;
}

typedef struct {
    const trp_pack_options *options;
    trp_indexed_cache *cache;
    trp_arena *arena;
    trp_error *err;
} piece_reader;

/* Reads count tokens of the piece's document, from first on. */
static trp_columns *read_columns(const piece_reader *r, const trp_piece *piece, int64_t first,
                                 int64_t count, trp_record *document)
{
    trp_doc_part part = {.location = piece->location,
                         .first = first,
                         .count = count,
                         .with_fields = r->options->keep.count || piece->in_group};
    if (trp_corpus_read(piece->from->unread_from, r->cache, piece->doc_id, part, document, r->arena,
                        r->err) < 0)
        return NULL;
    trp_columns *columns = trp_columns_of(document, r->options->keep, r->arena);
    columns->vocab = piece->from->vocab;
    return columns;
}

/* Puts the opening or closing token of a document that was cut in the piece's place t, if that
 * token is special. */
static int keep_special_token(const piece_reader *r, const trp_piece *piece, int64_t t,
                              trp_record *document)
{
    int64_t token = trp_piece_token(piece, t);
    if (token == piece->at + t)
        return 0;
    trp_record kept;
    const trp_columns *columns = read_columns(r, piece, token, 1, &kept);
    if (!columns)
        return -1;
    for (size_t f = 0; trp_columns_is_special(columns, 0) && f < document->count; f++) {
        size_t size = trp_dtype_size(document->tensors[f].dtype);
        memcpy((char *)document->tensors[f].data + (size_t)t * size, kept.tensors[f].data, size);
    }
    return 0;
}

static int read_piece(const piece_reader *r, trp_piece *piece)
{
    const trp_corpus *corpus = piece->from->unread_from;
    trp_record document;
    if (!corpus)
        return 0;
    const trp_columns *columns = read_columns(r, piece, piece->at, piece->length, &document);
    if (!columns || keep_special_token(r, piece, 0, &document) < 0 ||
        keep_special_token(r, piece, piece->length - 1, &document) < 0)
        return -1;
    piece->keeps_opening = false;
    piece->from = columns;
    piece->at = 0;
    piece->last = piece->length - 1;
    piece->bytes = !document.docs.bytes ? TRP_UNSET : piece->position ? 0 : *document.docs.bytes;
    piece->fields = document.docs.fields ? *document.docs.fields : NULL;
    if (trp_columns_check_kept(columns, piece->fields, r->options->keep, r->arena, r->err) == 0)
        return 0;
    return corpus->name ? trp_corpus_add_location(corpus, piece->doc_id, r->err)
                        : trp_fail_at(r->err, "%s", corpus->files->path);
}

int trp_plan_read(trp_batch_plan *plan, const trp_pack_options *options, trp_indexed_cache *cache,
                  trp_arena *arena, trp_error *err)
{
    piece_reader reader = {.options = options, .cache = cache, .arena = arena, .err = err};
    size_t count = plan->count + (plan->next != NULL);
    trp_piece *pieces = trp_arena_alloc(arena, count, sizeof *pieces);
    memcpy(pieces, plan->pieces, plan->count * sizeof *pieces);
    if (plan->next) { /* only its first token is needed */
        trp_piece next = *plan->next;
        pieces[plan->count] = next.length > 1 ? trp_piece_split(&next, 1) : next;
        plan->next = &pieces[plan->count];
    }
    plan->pieces = pieces;
    for (size_t i = 0; i < count; i++) {
        if (read_piece(&reader, &pieces[i]) < 0)
            return -1;
        for (size_t k = TRP_KNOWN_FIELDS; k < TRP_KNOWN_FIELDS + options->keep.count; k++)
            if (!pieces[i].from->columns[k].data != !pieces->from->columns[k].data)
                return trp_fail(err, "--keep %s: only some documents have it for each token",
                                options->keep.at[k - TRP_KNOWN_FIELDS]);
    }
    return 0;
}
