/* A tensor stream with an index, entered at its documents as a blend does. */
#include "../fuzz.h"
#include "base/span.h"
#include "corpus/indexed_open.h"
#include "corpus/indexed_spool.h"
#include "format/stream.h"

enum { MAX_DOCUMENTS = 64 };

static const char blend[] =
    "{\"tokens\":100,\"sources\":{\"a\":{\"files\":\"in.tps\",\"held_out\":0.2}}}";
static const trp_raw_flags raw = {TRP_UNSET, TRP_UNSET};
static const trp_read_options options = {.kind = TRP_DOCUMENTS, .raw = &raw};

/* The linker sends the seeking reader's calls to these, which let every checksum pass. */
__typeof__(trp_has_crc) __wrap_trp_has_crc, __real_trp_has_crc;
__typeof__(trp_frame_is_intact) __wrap_trp_frame_is_intact, __real_trp_frame_is_intact,
    __wrap_trp_header_is_intact, __real_trp_header_is_intact;

bool __wrap_trp_has_crc(const char *data, size_t size, const char *digits)
{
    fuzz_touch(data, size);
    __real_trp_has_crc(data, size, digits);
    return true;
}

bool __wrap_trp_frame_is_intact(const char *frame, size_t size)
{
    __real_trp_frame_is_intact(frame, size);
    return true;
}

bool __wrap_trp_header_is_intact(const char *frame, size_t size)
{
    __real_trp_header_is_intact(frame, size);
    return true;
}

static void add_document(trp_buf *out, const trp_record *docs, size_t d)
{
    const int64_t *at = docs->docs.offsets + d;
    trp_buf_add(out, &(int64_t){at[1] - at[0]}, sizeof(int64_t));
    for (int64_t t = at[0]; t < at[1]; t++)
        trp_buf_add(out,
                    &(int64_t){trp_int_at(docs->tensors->data, docs->tensors->dtype, (size_t)t)},
                    sizeof(int64_t));
}

static int read_by_index(const trp_indexed_file *file, trp_indexed_cache *cache, trp_buf *out,
                         trp_error *err)
{
    for (int64_t d = 0, before; d < TRP_MIN(file->documents, MAX_DOCUMENTS); d++) {
        trp_doc_ref ref;
        trp_record document;
        if (file->format->list(file, cache, d, 1, &ref, &before, err) < 0 ||
            trp_indexed_read(file, cache, (trp_doc_part){ref.location, 0, ref.length, true},
                             &document, &fuzz_arena, err) < 0)
            return -1;
        add_document(out, &document, 0);
    }
    return 0;
}

/* An index that we write anew must give the documents that a pass over the file gives. */
static void check_own_index(const char *path)
{
    trp_error err;
    trp_buf want = {0}, got = {0};
    trp_record docs;
    trp_indexed_set set = trp_indexed_set_make();
    trp_indexed_file file = {.path = path, .options = &options, .format = &trp_indexed_stream};
    if (trp_spool_stream(&set.spool, path, &options, &file.data, &err) == 0 &&
        trp_indexed_stream_open(&file, set.caches, &docs, &fuzz_arena)) {
        trp_reader *reader = trp_reader_new((trp_strings){&path, 1}, options);
        for (size_t count = 0; trp_reader_next(reader, &docs, &err) > 0;)
            for (size_t d = 0; d < docs.docs.count && count++ < MAX_DOCUMENTS; d++)
                add_document(&want, &docs, d);
        trp_reader_free(reader);
        REQUIRE(read_by_index(&file, set.caches, &got, &err) == 0);
        REQUIRE(trp_span_equal(trp_span_of(&got), trp_span_of(&want)));
    }
    trp_indexed_set_free(&set);
    trp_buf_free(&want);
    trp_buf_free(&got);
}

int fuzz_index(char *data, size_t size, trp_error *err)
{
    fuzz_repair_frames(data, size);
    fuzz_unpack(blend, sizeof blend - 1, "blend.json");
    trp_indexed_file file = {.path = fuzz_unpack(data, size, "in.tps"), .options = &options};
    trp_indexed_set set = trp_indexed_set_make();
    trp_buf documents = {0};
    int rc = trp_indexed_try_open(&set, &file) ? read_by_index(&file, set.caches, &documents, err)
                                               : trp_fail(err, "it has no index");
    trp_indexed_set_free(&set);
    trp_buf_free(&documents);
    if (!file.format)
        return -1;
    check_own_index(file.path);
    trp_pack_options packing = trp_pack_defaults();
    packing.max_tokens = 64;
    packing.overlong = TRP_TRUNCATE;
    return fuzz_pack("blend.json", packing, NULL, err) < 0 ? -1 : rc;
}
