#include "corpus/indexed_open.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/random.h"
#include "corpus/indexed_spool.h"
#include "corpus/megatron.h"
#include "corpus/sidecar.h"
#include "format/extension.h"
#include "io/listing.h"
#include "record/identity.h"

enum { FILES_PER_TASK = 16, SAMPLED_IDS = 32 };
/* A stream of this size is not worth a notice. The tools write the smallest without an index. */
enum { SMALL_STREAM = 1 << 18 };

trp_indexed_set trp_indexed_set_make(void)
{
    size_t threads = (size_t)trp_pool_threads();
    return (trp_indexed_set){.caches = trp_alloc(threads, sizeof(trp_indexed_cache)),
                             .arenas = trp_alloc(threads, sizeof(trp_arena)),
                             .spool = -1};
}

void trp_indexed_set_free(trp_indexed_set *set)
{
    for (int i = 0; i < trp_pool_threads(); i++) {
        trp_indexed_cache_free(&set->caches[i]);
        trp_arena_free(&set->arenas[i]);
    }
    free(set->caches);
    free(set->arenas);
    if (set->spool >= 0)
        close(set->spool);
}

/* One thread's means of opening files. */
typedef struct {
    trp_indexed_cache *cache;
    trp_arena *arena;
    const trp_record *last_prototype;
    trp_arena scratch;
} opener;

static opener opener_for(trp_indexed_set *set, int thread_id)
{
    return (opener){.cache = &set->caches[thread_id], .arena = &set->arenas[thread_id]};
}

/* Most files share the prototype of the file before. */
static void set_prototype(opener *o, trp_indexed_file *file, trp_record prototype)
{
    const trp_record *last = o->last_prototype;
    bool same =
        last && last->count == prototype.count && trp_meta_equal(&last->meta, &prototype.meta);
    for (size_t f = 0; f < prototype.count; f++) {
        prototype.tensors[f].shape[0] = 0;
        prototype.tensors[f].data = "";
        same = same && last->tensors[f].dtype == prototype.tensors[f].dtype &&
               trp_same(last->tensors[f].name, prototype.tensors[f].name);
    }
    if (!same) {
        prototype = trp_record_copy(&prototype, o->arena);
        o->last_prototype = trp_arena_copy(o->arena, &prototype, sizeof prototype);
    }
    file->prototype = o->last_prototype;
    file->has_prompts = trp_documents_have_prompts(file->prototype);
    trp_arena_reset(&o->scratch);
}

/* mask may be NULL. */
static void set_array(opener *o, trp_indexed_file *file, const trp_indexed_format *format,
                      trp_dtype dtype, const trp_mask_file *mask)
{
    trp_tensor fields[2] = {{"input_ids", dtype, 1}};
    if (mask)
        fields[1] = (trp_tensor){mask->field, mask->dtype, 1};
    set_prototype(o, file, (trp_record){.tensors = fields, .count = mask ? 2 : 1});
    file->uniform = true;
    file->format = format;
}

static bool open_stream(opener *o, trp_indexed_file *file)
{
    trp_record prototype;
    if (!trp_indexed_stream_open(file, o->cache, &prototype, &o->scratch))
        return false;
    set_prototype(o, file, prototype);
    file->format = &trp_indexed_stream;
    return true;
}

static int open_file(opener *o, trp_file *file, const char *path, trp_error *err)
{
    int rc = trp_file_open(&o->cache->files, file, trp_arena_text(o->arena, path), err);
    return rc == 0 ? trp_fail(err, "%s: this must be a regular file", path) : rc;
}

typedef struct {
    trp_file_cache *cache;
    const trp_file *index;
} index_reader;

static const char *read_index(void *context, int64_t byte, int64_t size, trp_error *err)
{
    const index_reader *reader = context;
    return trp_file_read(reader->cache, reader->index, byte, size, err);
}

static int open_megatron(opener *o, trp_indexed_file *file, const char *pair,
                         const trp_mask_file *mask, trp_error *err)
{
    trp_megatron_index *index = &file->megatron;
    if (open_file(o, &file->index, trp_megatron_name(pair, ".idx", &o->scratch), err) < 0 ||
        open_file(o, &file->data, trp_megatron_name(pair, ".bin", &o->scratch), err) < 0 ||
        trp_megatron_index_read(index, (size_t)file->index.size, read_index,
                                &(index_reader){&o->cache->files, &file->index}, err) < 0)
        return -1;
    if (file->data.size != index->tokens * (int64_t)trp_dtype_size(index->dtype))
        return trp_fail(err, "%s: its size is not the one that its index gives", file->data.path);
    file->documents = index->documents;
    file->tokens = index->tokens;
    set_array(o, file, &trp_indexed_megatron, index->dtype, mask);
    return 0;
}

/* Takes over from a token file that is open and mapped, and so has passed the usual checks. */
static int adopt_array(trp_indexed_set *set, opener *o, trp_indexed_file *file,
                       trp_token_file *tokens, trp_error *err)
{
    const trp_mask_file *mask = tokens->mask.path && !tokens->mask.all_ones ? &tokens->mask : NULL;
    if (mask && open_file(o, &file->mask, mask->path, err) < 0)
        return -1;
    file->mask_start = mask ? file->mask.size - (int64_t)mask->source.size : 0;
    if (tokens->index_kind == TRP_MEGATRON_INDEX)
        return open_megatron(o, file, tokens->index.name, mask, err);
    if (open_file(o, &file->data, file->path, err) < 0)
        return -1;
    file->ids_start = file->data.size - (int64_t)tokens->source->size;
    file->tokens = (int64_t)(tokens->source->size / trp_dtype_size(tokens->dtype));
    /* datatrove's index is taken as it is, unless it disagrees with the file: a scan says how. */
    bool has_ends =
        tokens->index_kind == TRP_ENDS_INDEX && tokens->index.mapped &&
        trp_int_at(tokens->index.data, TRP_U64, (size_t)tokens->documents - 1) == file->tokens;
    if (has_ends ? open_file(o, &file->index, tokens->index.name, err) < 0
                 : trp_spool_ends(&set->spool, tokens, &file->index, err) < 0)
        return has_ends ? -1 : trp_fail_at(err, "%s", file->path);
    file->index.path = has_ends ? file->index.path : file->path;
    file->documents = file->index.size / 8;
    set_array(o, file, &trp_indexed_ends, tokens->dtype, mask);
    return 0;
}

/* Leaves the file closed if it is no array in a regular file; or, unless may_scan, if only a search
 * for the end token would find its documents. */
static int open_array(trp_indexed_set *set, opener *o, trp_indexed_file *file, bool may_scan,
                      trp_error *err)
{
    trp_token_file tokens;
    trp_source source = {0};
    int rc = trp_tokens_open(&tokens, &source, file->path, file->options, err);
    if (rc < 0)
        trp_error_prefix(err, "%s", file->path);
    if (rc == 0 && tokens.source && source.mapped &&
        (!tokens.mask.path || tokens.mask.source.mapped) && (may_scan || tokens.find_stop)) {
        if (may_scan && tokens.index_kind == TRP_NO_INDEX && !tokens.row_length)
            trp_notice_once("%s has no index, so each start scans it, and any like it, for its "
                            "documents; convert it once, with tensor-cat FILE -o NAME.tps and its "
                            "--raw-dtype and --eos-id",
                            file->path);
        rc = adopt_array(set, o, file, &tokens, err);
    }
    trp_source_close(&source);
    trp_tokens_close(&tokens);
    return rc;
}

/* A Megatron pair with no other file beside it, which needs no more checks than open_megatron's. */
static bool is_lone_pair(const char *path, trp_arena *arena)
{
    if (!path[trp_megatron_stem(path)])
        return false;
    const char *ids = trp_megatron_name(path, ".bin", arena);
    return trp_listing_has(ids) && trp_listing_has(trp_megatron_name(path, ".idx", arena)) &&
           !trp_sidecar_owner(ids, arena) && !trp_sidecar_find(ids, TRP_LOSS_MASK_FILE, arena) &&
           !trp_sidecar_find(ids, TRP_NEOX_LABELS, arena);
}

/* The two formats of large corpora, in a few system calls and on any thread. A fault leaves the
 * file closed, for the general reader to describe. */
static void open_quickly(opener *o, trp_indexed_file *file, bool lone_pair)
{
    trp_error ignored;
    if (lone_pair)
        open_megatron(o, file, file->path, NULL, &ignored);
    else if (trp_path_is_file(file->path) && open_file(o, &file->data, file->path, &ignored) > 0)
        open_stream(o, file);
}

static int open_slowly(trp_indexed_set *set, opener *o, trp_indexed_file *file, trp_error *err)
{
    trp_extension named = trp_extension_of(file->path);
    bool is_small_stream = named == TRP_NAMED_STREAM && file->data.size < SMALL_STREAM;
    if (!is_small_stream && named != TRP_NAMED_ARROW &&
        (trp_path_is_file(file->path) || trp_megatron_is_prefix(file->path)) &&
        open_array(set, o, file, true, err) < 0)
        return -1;
    if (file->format)
        return 0;
    if (trp_spool_stream(&set->spool, file->path, file->options, &file->data, err) < 0)
        return -1;
    if (!is_small_stream)
        trp_notice_once("%s cannot seek, so each start copies it, and any like it, to a temporary "
                        "file; convert it once, with tensor-cat FILE -o NAME.tps (not >NAME.tps)",
                        file->path);
    return open_stream(o, file)
               ? 0
               : trp_fail(err, "%s: the meta of its documents gives different vocabularies",
                          file->path);
}

/* Samples the first ids of the first document, and the last ids of the last. */
static int set_fingerprint(opener *o, trp_indexed_file *file, trp_error *err)
{
    uint64_t hash =
        trp_splitmix((uint64_t)file->documents, (uint64_t)file->tokens) + 2u * file->has_prompts;
    for (int last = 0; last < 2 && file->documents; last++) {
        trp_doc_ref ref;
        trp_record sample;
        int64_t before;
        if (file->format->list(file, o->cache, last ? file->documents - 1 : 0, 1, &ref, &before,
                               err) < 0)
            return -1;
        trp_doc_part part = {.location = ref.location, .count = TRP_MIN(ref.length, SAMPLED_IDS)};
        part.first = last ? ref.length - part.count : 0;
        if (trp_indexed_read(file, o->cache, part, &sample, &o->scratch, err) < 0)
            return -1;
        hash = trp_splitmix(hash, trp_fingerprint(ref.length, sample.tensors, 0, part.count));
    }
    trp_arena_reset(&o->scratch);
    file->fingerprint = hash | 1;
    return 0;
}

typedef struct {
    trp_indexed_set *set;
    trp_indexed_file *files;
    const bool *lone_pairs;
    size_t count;
    bool fingerprints;
} opening;

static void open_some(void *context, size_t task, int thread_id)
{
    const opening *all = context;
    opener o = opener_for(all->set, thread_id);
    trp_error ignored;
    size_t first = task * FILES_PER_TASK;
    for (size_t i = first; i < TRP_MIN(first + FILES_PER_TASK, all->count); i++) {
        open_quickly(&o, &all->files[i], all->lone_pairs[i]);
        if (all->files[i].format && all->fingerprints)
            set_fingerprint(&o, &all->files[i], &ignored);
    }
    trp_arena_free(&o.scratch);
}

int trp_indexed_open_all(trp_indexed_set *set, trp_indexed_file *files, size_t count,
                         bool fingerprints, trp_error *err)
{
    opener o = opener_for(set, 0);
    bool *lone_pairs = trp_alloc(count, sizeof *lone_pairs);
    for (size_t i = 0; i < count; i++, trp_arena_reset(&o.scratch))
        lone_pairs[i] = is_lone_pair(files[i].path, &o.scratch);
    trp_pool_run((size_t)trp_divide_up((int64_t)count, FILES_PER_TASK), open_some,
                 &(opening){set, files, lone_pairs, count, fingerprints});
    /* A cache knows a file by its address, and open_slowly may put another file there. */
    for (int i = 0; i < trp_pool_threads(); i++)
        trp_indexed_cache_free(&set->caches[i]);
    int rc = 0;
    for (trp_indexed_file *file = files; rc == 0 && file < files + count; file++) {
        if (!file->format)
            rc = open_slowly(set, &o, file, err);
        if (rc == 0 && fingerprints && !file->fingerprint)
            rc = set_fingerprint(&o, file, err);
    }
    free(lone_pairs);
    trp_arena_free(&o.scratch);
    return rc;
}

bool trp_indexed_try_open(trp_indexed_set *set, trp_indexed_file *file)
{
    opener o = opener_for(set, 0);
    trp_error ignored;
    open_quickly(&o, file, is_lone_pair(file->path, &o.scratch));
    if (!file->format && (trp_megatron_is_prefix(file->path) ||
                          (trp_extension_of(file->path) == TRP_NAMED_TOKENS && file->data.size))) {
        trp_indexed_cache_free(o.cache);
        open_array(set, &o, file, false, &ignored);
    }
    trp_arena_free(&o.scratch);
    return file->format != NULL;
}
