#include "corpus/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "corpus/folder.h"
#include "corpus/megatron.h"
#include "corpus/sidecar.h"
#include "corpus/tokens.h"
#include "format/jsonl.h"
#include "format/sniff.h"
#include "format/stream.h"
#include "io/listing.h"

struct trp_reader {
    trp_inputs inputs;
    trp_read_options options;
    trp_source source;
    trp_stream stream;
    trp_jsonl *jsonl;
    trp_token_file tokens;
    trp_doc_table docs; /* of the last record */
    int64_t line;
    trp_arena arena;
};

const char *trp_input_file(const char *path, trp_arena *arena)
{
    return trp_megatron_is_prefix(path) ? trp_arena_printf(arena, "%s.idx", path) : path;
}

static int by_stem(const void *a, const void *b)
{
    const char *x = *(const char *const *)a, *y = *(const char *const *)b;
    size_t n = trp_megatron_stem(x), m = trp_megatron_stem(y);
    return n != m ? TRP_ORDER(n, m) : memcmp(x, y, n);
}

static int check_masks(trp_strings paths, trp_error *err)
{
    trp_inputs inputs = trp_inputs_new(paths, TRP_INPUTS_MEGATRON | TRP_INPUTS_QUIET);
    trp_strings files = {0};
    int rc;
    if (paths.count > 1 || (paths.count && trp_path_is_folder(paths.at[0])))
        trp_listing_cache_start();
    /* An error is left for whoever reads the folder, which may be a checkpoint and not shards. */
    for (const char *path; (rc = trp_inputs_next(&inputs, &path, err)) != 0;)
        if (rc > 0)
            trp_strings_add(&files, trp_input_file(path, &inputs.arena), &inputs.arena);
    rc = trp_sidecar_check_masks(files, err);
    trp_listing_cache_stop();
    trp_inputs_free(&inputs);
    return rc;
}

int trp_inputs_check(trp_strings paths, trp_error *err)
{
    const char **sorted = trp_alloc(paths.count, sizeof *sorted);
    int rc = 0;
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = sorted[i] = paths.at[i];
        if (rc == 0 && !trp_same(path, "-") && !trp_megatron_is_prefix(path) &&
            access(path, F_OK) < 0)
            rc = trp_fail(err, "%s: %s", path, strerror(errno));
    }
    qsort(sorted, paths.count, sizeof *sorted, by_stem);
    for (size_t i = 1; rc == 0 && i < paths.count; i++) {
        const char *a = sorted[i - 1], *b = sorted[i];
        bool paired = trp_ends_with(a, ".idx") || trp_ends_with(b, ".idx") ||
                      trp_megatron_is_prefix(strlen(a) < strlen(b) ? a : b);
        if (paired && !by_stem(&a, &b) && !trp_same(a, b))
            rc = trp_misuse(err, "%s and %s are one input, which would be read twice; name either",
                            a, b);
    }
    free(sorted);
    return rc < 0 ? -1 : check_masks(paths, err);
}

trp_reader *trp_reader_new(trp_strings paths, trp_read_options options)
{
    trp_reader *reader = trp_alloc(1, sizeof *reader);
    reader->inputs = trp_inputs_new(paths, TRP_INPUTS_MEGATRON);
    reader->options = options;
    reader->jsonl = trp_jsonl_new(&reader->options);
    return reader;
}

int trp_reader_add_location(const trp_reader *reader, size_t document, trp_error *err)
{
    const char *name = reader->source.name;
    if (!name)
        return -1;
    if (reader->tokens.source)
        return trp_fail_at(err, "%s: document %" PRId64, name,
                           reader->tokens.document - (int64_t)(reader->docs.count - document));
    if (!reader->source.is_frames)
        return trp_fail_at(err, "%s: line %" PRId64, name,
                           reader->docs.line ? reader->docs.line[document] : reader->line);
    if (reader->docs.offsets)
        trp_error_prefix(err, "document %zu", document);
    return trp_fail_at(err, "%s: frame %" PRId64, name, reader->stream.read - 1);
}

static int check_kind(trp_reader *reader, const trp_record *record, trp_error *err)
{
    reader->docs = record->docs;
    if (reader->options.kind == TRP_DOCUMENTS && !trp_record_holds_documents(record))
        trp_error_set(err, TRP_BAD_DATA, "this holds batches or other tensors, not documents");
    else if (reader->options.kind == TRP_TENSORS && trp_record_holds_documents(record))
        trp_error_set(err, TRP_BAD_DATA, "these are documents; pack-collate makes batches of them");
    else
        return 1;
    return trp_reader_add_location(reader, 0, err);
}

static int open_input(trp_reader *reader, const char *path, trp_error *err)
{
    reader->stream = (trp_stream){.in_place = reader->options.in_place};
    trp_jsonl_restart(reader->jsonl);
    trp_tokens_close(&reader->tokens);
    if (!reader->options.raw)
        return trp_input_open(&reader->source, path, err);
    return trp_tokens_open(&reader->tokens, &reader->source, path, &reader->options, err);
}

static int read_record(trp_reader *reader, trp_record *record, trp_error *err)
{
    if (reader->tokens.source)
        return trp_tokens_next(&reader->tokens, reader->options.in_place, record, &reader->arena,
                               err);
    if (reader->source.is_frames)
        return trp_stream_next(&reader->stream, &reader->source, record, &reader->arena, err);
    return trp_jsonl_next(reader->jsonl, &reader->source, record, &reader->line, err);
}

int trp_reader_next(trp_reader *reader, trp_record *record, trp_error *err)
{
    for (trp_source *source = &reader->source;; trp_source_close(source)) {
        if (!source->name) {
            const char *path;
            int found = trp_inputs_next(&reader->inputs, &path, err);
            if (found <= 0)
                return found;
            if (open_input(reader, path, err) < 0)
                return trp_fail_at(err, "%s", source->name);
        }
        int rc = read_record(reader, record, err);
        if (rc != 0)
            return rc < 0 ? trp_fail_at(err, "%s", source->name) : check_kind(reader, record, err);
    }
}

double trp_reader_share_read(const trp_reader *reader)
{
    return trp_source_share_read(&reader->source);
}

bool trp_reader_pin(trp_reader *reader, const trp_record *docs, trp_buf *maps)
{
    trp_source *source = &reader->source;
    bool mapped = (!docs->docs.bytes || trp_mapping_holds(&source->map, docs->docs.bytes)) &&
                  (!docs->docs.doc_id || trp_mapping_holds(&source->map, docs->docs.doc_id));
    for (size_t f = 0; f < docs->count; f++)
        mapped &= trp_mapping_holds(&source->map, docs->tensors[f].data);
    /* Linux allows a process 65,530 mappings by default. */
    mapped &= source->pinned || maps->size / sizeof source->map < 32768;
    if (mapped)
        trp_source_pin(source, maps);
    return mapped;
}

void trp_reader_free(trp_reader *reader)
{
    if (!reader)
        return;
    trp_source_close(&reader->source);
    trp_tokens_close(&reader->tokens);
    trp_jsonl_free(reader->jsonl);
    trp_inputs_free(&reader->inputs);
    trp_arena_free(&reader->arena);
    free(reader);
}
