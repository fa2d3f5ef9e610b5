#include "feed/blend.h"

#include <inttypes.h>
#include <math.h>

#include "base/hash_map.h"
#include "base/notice.h"
#include "base/path.h"
#include "base/span.h"
#include "corpus/folder.h"
#include "corpus/megatron.h"
#include "corpus/sidecar.h"
#include "format/sniff.h"
#include "io/listing.h"

#define SHARE_SCALE 0x1p40

static int read_spec(trp_blend *blend, const trp_raw_flags *raw, trp_error *err)
{
    trp_source file;
    int rc = trp_input_load(&file, blend->path, err);
    if (rc == 0)
        rc = trp_blend_parse(&blend->spec, file.data, file.size, *raw, &blend->arena, err);
    trp_source_close(&file);
    return rc < 0 ? trp_fail_at(err, "%s", trp_path_name(blend->path)) : 0;
}

/* Either file of a Megatron pair counts as the pair. */
static uint64_t file_key(const char *path)
{
    return trp_span_hash((trp_span){path, trp_megatron_stem(path)}) | 1;
}

/* Adds the source's files to the blend's paths. listed has the keys of the files so far. */
static int list_files(trp_blend *blend, size_t source, trp_hash_map *listed, trp_error *err)
{
    const trp_source_spec *spec = &blend->spec.sources[source];
    const char *base =
        trp_arena_copy(&blend->arena, blend->path, (size_t)(basename(blend->path) - blend->path));
    size_t first = blend->paths.count;
    for (size_t i = 0; i < spec->files.count; i++) {
        trp_strings files;
        if (trp_inputs_match(base, spec->files.at[i], &files, &blend->arena, err) < 0)
            return -1;
        for (size_t f = 0; f < files.count; f++) {
            if ((*trp_hash_map_at(listed, file_key(files.at[f])))++)
                trp_notice_once("%s: %s is listed more than once, so its documents come more than "
                                "once in a pass, and may be both held out and trained on",
                                blend->path, files.at[f]);
            trp_strings_add(&blend->paths, files.at[f], &blend->arena);
        }
    }
    blend->sources[source].file_count = blend->paths.count - first;
    return trp_sidecar_check_masks(
        (trp_strings){blend->paths.at + first, blend->paths.count - first}, err);
}

static int open_files(trp_blend *blend, trp_read_options options, bool fingerprints, trp_error *err)
{
    const trp_blend_spec *spec = &blend->spec;
    trp_hash_map listed = {0};
    int rc = 0;
    for (size_t s = 0; rc == 0 && s < spec->source_count; s++)
        if ((rc = list_files(blend, s, &listed, err)) < 0)
            trp_error_prefix(err, "%s: source \"%s\"", blend->path, spec->sources[s].name);
    trp_hash_map_free(&listed);
    if (rc < 0)
        return -1;
    trp_indexed_file *files = trp_arena_zeroed(&blend->arena, blend->paths.count, sizeof *files);
    for (size_t s = 0, f = 0; s < spec->source_count; s++) {
        options.raw = &spec->sources[s].raw;
        const trp_read_options *own = trp_arena_copy(&blend->arena, &options, sizeof options);
        blend->sources[s].files = files + f;
        for (size_t end = f + blend->sources[s].file_count; f < end; f++)
            files[f] = (trp_indexed_file){.path = blend->paths.at[f], .options = own};
    }
    if (trp_indexed_open_all(&blend->files, files, blend->paths.count, fingerprints, err) == 0)
        return 0;
    trp_error cause = *err;
    if (strstr(cause.message, "--raw-dtype") || strstr(cause.message, "--eos-id"))
        trp_error_set(err, cause.status, "%s; in %s, a source takes \"raw_dtype\" and \"eos_id\"",
                      cause.message, blend->path);
    return -1;
}

static int add_to_schema(trp_blend *blend, const trp_corpus *source, trp_error *err)
{
    const trp_record *last = NULL;
    for (const trp_indexed_file *f = source->files; f < source->files + source->file_count; f++) {
        if (!f->documents || f->prototype == last)
            continue;
        last = f->prototype;
        size_t bad_index;
        trp_record fields = trp_record_view(last, &blend->arena);
        fields.docs.offsets = (const int64_t[]){0};
        if (trp_documents_convert(&fields, &bad_index, &blend->arena, err) < 0 ||
            trp_schema_add(&blend->schema, &fields, err) < 0)
            return trp_fail_at(err, "%s", f->path);
    }
    return 0;
}

static int check_phases(const trp_blend *blend, trp_error *err)
{
    const trp_blend_spec *spec = &blend->spec;
    for (const trp_phase_spec *p = spec->phases; p < spec->phases + spec->phase_count; p++) {
        for (size_t s = 0; s < spec->source_count; s++) {
            if (p->weights[s] > 0 && !blend->sources[s].tokens && !p->by_size)
                return trp_fail(err, "%s: source \"%s\" has a weight, but no tokens to draw",
                                blend->path, spec->sources[s].name);
        }
        if (spec->tokens != TRP_UNSET && p->from_tokens >= spec->tokens)
            trp_notice_once("%s: the feed ends at %" PRId64 " tokens, so the phase from %" PRId64
                            " never begins",
                            blend->path, spec->tokens, p->from_tokens);
    }
    return 0;
}

int trp_blend_open(trp_blend *blend, const char *path, trp_read_options options, bool fingerprints,
                   trp_error *err)
{
    *blend = (trp_blend){.path = path, .files = trp_indexed_set_make()};
    if (read_spec(blend, options.raw, err) < 0)
        return -1;
    const trp_blend_spec *spec = &blend->spec;
    blend->sources = trp_arena_zeroed(&blend->arena, spec->source_count, sizeof *blend->sources);
    options.kind = TRP_DOCUMENTS;
    /* The files need not have the field that the blend itself gives. */
    trp_strings keep = options.keep;
    options.keep = (trp_strings){0};
    for (size_t k = 0; k < keep.count; k++)
        if (!trp_same(keep.at[k], "source"))
            trp_strings_add(&options.keep, keep.at[k], &blend->arena);
    trp_listing_cache_start();
    int rc = open_files(blend, options, fingerprints, err);
    trp_listing_cache_stop();
    for (size_t s = 0; rc == 0 && s < spec->source_count; s++) {
        trp_corpus *source = &blend->sources[s];
        trp_meta name = {0};
        trp_meta_set_text(&name, "source", source->name = spec->sources[s].name, &blend->arena);
        source->name_json = trp_meta_get(&name, "source");
        if ((rc = add_to_schema(blend, source, err)) == 0)
            rc = trp_corpus_init(source, spec->sources[s].held_out, blend->files.caches,
                                 &blend->arena, err);
    }
    blend->meta = blend->schema.vocab;
    return rc < 0 ? -1 : check_phases(blend, err);
}

void trp_blend_close(trp_blend *blend)
{
    trp_indexed_set_free(&blend->files);
    trp_schema_free(&blend->schema);
    trp_arena_free(&blend->arena);
}

int64_t trp_blend_shares(const trp_blend *blend, size_t phase, int64_t *shares)
{
    const trp_phase_spec *p = &blend->spec.phases[phase];
    double weights = 0;
    int64_t sum = 0;
    for (size_t s = 0; s < blend->spec.source_count; s++)
        weights += p->weights[s];
    for (size_t s = 0; s < blend->spec.source_count; sum += shares[s++]) {
        int64_t share = (int64_t)floor(p->weights[s] / weights * SHARE_SCALE + 0.5);
        shares[s] = p->weights[s] <= 0 ? 0
                    : p->by_size       ? blend->sources[s].tokens
                                       : TRP_MAX(share, 1);
    }
    return sum;
}

const trp_doc_ref *trp_blend_members(const trp_blend *blend, const trp_blend_document *item,
                                     trp_buf *list, trp_error *err)
{
    if (!item->ref.members)
        return &item->ref;
    trp_doc_ref *refs = (void *)trp_buf_room(list, item->ref.members * sizeof *refs);
    return trp_corpus_list_documents(&blend->sources[item->source], blend->files.caches,
                                     item->ref.doc_id, item->ref.members, refs, err) < 0
               ? NULL
               : refs;
}
