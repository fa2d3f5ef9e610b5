#include "corpus/export.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "corpus/megatron.h"
#include "corpus/megatron_index.h"
#include "io/sink.h"
#include "record/doc_fields.h"

const char *const trp_export_format_names[] = {"megatron", "raw", NULL};

/* Megatron takes 16 bits for a vocabulary below this size. */
enum { SMALL_VOCABULARY = 65500 };

struct trp_export {
    trp_export_options options;
    trp_sink *ids, *index; /* a raw array has no index */
    trp_dtype dtype;       /* TRP_OPAQUE until it is chosen */
    trp_buf bytes, lengths;
    int64_t eos_added, eos_inside; /* counts of documents */
    int64_t eos_removed; /* from the start of a document, as the one before ends with it */
    bool has_documents;
    trp_arena arena;
};

static int open_raw(trp_export *out, trp_error *err)
{
    const trp_raw_flags *raw = &out->options.raw;
    if (raw->dtype == TRP_UNSET)
        return trp_misuse(err, "--to raw needs --raw-dtype");
    out->dtype = trp_raw_dtype(raw);
    if (out->dtype == TRP_U16 && raw->eos_id > UINT16_MAX)
        return trp_misuse(err, "--eos-id %" PRId64 " does not fit in uint16", raw->eos_id);
    if (trp_sink_open(&out->ids, out->options.path, err) < 0)
        return -1;
    return trp_sink_is_terminal(out->ids) ? trp_misuse(err, "--to raw needs -o or a pipe") : 0;
}

int trp_export_open(trp_export **result, trp_export_options options, trp_error *err)
{
    trp_export *out = *result = trp_alloc(1, sizeof *out);
    *out = (trp_export){.options = options, .dtype = TRP_OPAQUE};
    if (options.format == TRP_TO_RAW)
        return open_raw(out, err);
    if (!options.path || trp_same(options.path, "-") || trp_ends_with(options.path, "/"))
        return trp_misuse(err, "--to megatron writes two files, so it needs -o PREFIX");
    if (options.raw.eos_id != TRP_UNSET)
        trp_notice("--to megatron adds no end token, as tok-encode --eos does; --eos-id only "
                   "divides arrays that are read");
    if (trp_sink_open(&out->ids, trp_megatron_name(options.path, ".bin", &out->arena), err) < 0)
        return -1;
    return trp_sink_open(&out->index, trp_megatron_name(options.path, ".idx", &out->arena), err);
}

static int choose_dtype(trp_export *out, const trp_meta *meta, trp_error *err)
{
    int64_t size = out->options.vocab_size;
    if (out->dtype != TRP_OPAQUE)
        return 0;
    if (size == TRP_UNSET && trp_meta_int(meta, "vocab_size", 1, INT64_MAX, &size, err) < 0)
        return -1;
    out->dtype = size != TRP_UNSET && size < SMALL_VOCABULARY ? TRP_U16 : TRP_I32;
    return 0;
}

static int check_width(const trp_export *out, const int32_t *ids, size_t n, trp_error *err)
{
    int32_t max_id = 0;
    for (size_t i = 0; out->dtype == TRP_U16 && i < n; i++)
        max_id = TRP_MAX(max_id, ids[i]);
    if (max_id > UINT16_MAX)
        return trp_fail(err, "id %d does not fit in uint16; %s", max_id,
                        out->index ? "a --vocab-size of 65500 or more gives int32"
                                   : "say --raw-dtype uint32");
    return 0;
}

static void add_ids(trp_export *out, const int32_t *ids, size_t n)
{
    trp_convert(trp_buf_push(&out->bytes, n * trp_dtype_size(out->dtype)), out->dtype, ids, TRP_I32,
                n);
}

static bool holds_before_end(const int32_t *ids, size_t n, int32_t id)
{
    int found = 0;
    for (size_t i = 1; i < n; i++)
        found |= ids[i - 1] == id;
    return found;
}

static int add_document(trp_export *out, const int32_t *ids, size_t n, trp_error *err)
{
    int32_t eos_id = (int32_t)out->options.raw.eos_id;
    if (out->index && n > INT32_MAX)
        return trp_fail(err,
                        "%zu tokens are too many for Megatron's index; doc-mix --split cuts "
                        "documents",
                        n);
    if (check_width(out, ids, n, err) < 0)
        return -1;
    bool doubled = !out->index && out->has_documents && n > 1 && ids[0] == eos_id;
    add_ids(out, ids + doubled, n - doubled);
    out->has_documents = true;
    out->eos_removed += doubled;
    if (out->index) {
        trp_buf_add(&out->lengths, &(int32_t){(int32_t)n}, sizeof(int32_t));
    } else if (eos_id != TRP_UNSET) {
        /* In llm.c's files the token opens a document, and so ends the one before. */
        bool opens = n > 1 && ids[0] == eos_id;
        out->eos_inside += holds_before_end(ids + opens, n - opens, eos_id);
        if (!n || ids[n - 1] != eos_id) {
            add_ids(out, &eos_id, 1);
            out->eos_added++;
        }
    }
    return 0;
}

int trp_export_put(trp_export *out, const trp_record *docs, size_t *bad_index, trp_error *err)
{
    const int32_t *ids = docs->tensors[0].data;
    const int64_t *at = docs->docs.offsets;
    *bad_index = 0;
    if (choose_dtype(out, &docs->meta, err) < 0)
        return -1;
    if (docs->count > 1)
        trp_notice_once("a token file holds only ids: %s and any other field are left out",
                        docs->tensors[1].name);
    if (trp_doc_fields_any(&docs->docs))
        trp_notice_once("a token file holds only ids: the document fields are left out");
    if (trp_meta_get(&docs->meta, "repeats"))
        trp_notice_once("doc-mix has repeated documents, and a token file cannot mark the copies, "
                        "so pack-collate may put them in one batch, above all under best-fit; a "
                        "tensor stream keeps the marks");
    out->bytes.size = 0;
    for (size_t d = 0; d < docs->docs.count; *bad_index = ++d)
        if (add_document(out, ids + at[d], (size_t)(at[d + 1] - at[d]), err) < 0)
            return -1;
    *bad_index = SIZE_MAX;
    return trp_sink_write(out->ids, &out->bytes, err);
}

/* Writes in pieces, so that the index never has to fit in memory. */
static int add_to_index(trp_export *out, int64_t value, trp_error *err)
{
    trp_buf_add(&out->bytes, &value, sizeof value);
    if (out->bytes.size < 1 << 16)
        return 0;
    int rc = trp_sink_write(out->index, &out->bytes, err);
    out->bytes.size = 0;
    return rc;
}

/* Each document is one sequence. */
static int write_index(trp_export *out, trp_error *err)
{
    const int32_t *lengths = TRP_ITEMS(out->lengths, int32_t);
    size_t count = TRP_LENGTH(out->lengths, int32_t);
    if (choose_dtype(out, &(trp_meta){0}, err) < 0)
        return -1;
    trp_megatron_header header = {.magic = TRP_MEGATRON_MAGIC,
                                  .version = 1,
                                  .type = trp_megatron_type(out->dtype),
                                  .sequences = count,
                                  .document_indices = count + 1};
    struct iovec parts[] = {{&header, sizeof header}, {out->lengths.data, out->lengths.size}};
    int rc = trp_sink_writev(out->index, parts, TRP_COUNT(parts), err);
    int64_t offset = 0, width = (int64_t)trp_dtype_size(out->dtype);
    out->bytes.size = 0;
    for (size_t d = 0; rc == 0 && d < count; offset += lengths[d++] * width)
        rc = add_to_index(out, offset, err);
    for (size_t d = 0; rc == 0 && d <= count; d++)
        rc = add_to_index(out, (int64_t)d, err);
    return rc < 0 ? -1 : trp_sink_write(out->index, &out->bytes, err);
}

int trp_export_commit(trp_export *out, trp_error *err)
{
    if (out->eos_added)
        trp_notice("documents that gained the end token %" PRId64 ": %" PRId64,
                   out->options.raw.eos_id, out->eos_added);
    if (out->eos_removed)
        trp_notice(
            "documents that lost the end token at their start, as the one before has it: %" PRId64,
            out->eos_removed);
    if (out->eos_inside)
        trp_notice("documents that hold the end token %" PRId64
                   " before their end, and will be read as several: %" PRId64,
                   out->options.raw.eos_id, out->eos_inside);
    if (out->index && write_index(out, err) < 0)
        return -1;
    return trp_sinks_commit((trp_sink *[]){out->ids, out->index}, 2, err);
}

void trp_export_free(trp_export *out)
{
    trp_sink_free(out->ids);
    trp_sink_free(out->index);
    trp_buf_free(&out->bytes);
    trp_buf_free(&out->lengths);
    trp_arena_free(&out->arena);
    free(out);
}
