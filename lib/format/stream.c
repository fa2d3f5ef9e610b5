#include "format/stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/pool.h"
#include "base/print.h"
#include "format/safetensors.h"
#include "io/crc32.h"
#include "record/doc_fields.h"
#include "record/documents.h"
#include "record/packed_row.h"

static const char OPENING[] = "{\"__metadata__\":{\"trainpipe\":\"1\",\"crc32\":\"";

static const char HEADER_CRC_KEY[] = "\",\"header_crc32\":\"";

enum { CRC_AT = 8 + sizeof OPENING - 1, CRC_END = CRC_AT + 8, CRC_SLICE = 2 << 20 };
enum { HEADER_CRC_AT = CRC_END + sizeof HEADER_CRC_KEY - 1, HEADER_CRC_END = HEADER_CRC_AT + 8 };

static void print_crc(char digits[8], uint32_t crc)
{
    for (int i = 0; i < 8; i++)
        digits[i] = "0123456789abcdef"[crc >> (28 - 4 * i) & 15];
}

static bool is_crc(const char *digits, uint32_t crc)
{
    char wanted[8];
    print_crc(wanted, crc);
    return !memcmp(digits, wanted, sizeof wanted);
}

/* Of a frame's first CRC_END bytes, with zeros in place of the digits. */
static uint32_t crc_of_opening(const char *frame)
{
    return trp_crc32(trp_crc32(0, frame, CRC_AT), "00000000", 8);
}

bool trp_has_crc(const char *data, size_t size, const char *digits)
{
    return is_crc(digits, trp_crc32(0, data, size));
}

bool trp_frame_is_intact(const char *frame, size_t size)
{
    return size >= CRC_END && is_crc(frame + CRC_AT, trp_crc32(crc_of_opening(frame),
                                                               frame + CRC_END, size - CRC_END));
}

bool trp_header_is_intact(const char *frame, size_t size)
{
    return size >= HEADER_CRC_END &&
           trp_has_crc(frame + HEADER_CRC_END, size - HEADER_CRC_END, frame + HEADER_CRC_AT);
}

typedef struct {
    const char *data;
    size_t size;
    uint32_t *crcs;
} slices;

static size_t slice_size(const slices *all, size_t i)
{
    return TRP_MIN(CRC_SLICE, all->size - i * CRC_SLICE);
}

static void check_slice(void *context, size_t i, int thread_id)
{
    (void)thread_id;
    slices *all = context;
    all->crcs[i] = trp_crc32(0, all->data + i * CRC_SLICE, slice_size(all, i));
}

static uint32_t frame_crc(const char *frame, size_t size, trp_arena *arena)
{
    uint32_t crc = crc_of_opening(frame);
    slices rest = {frame + CRC_END, size - CRC_END, NULL};
    size_t count = (rest.size + CRC_SLICE - 1) / CRC_SLICE;
    if (count < 2)
        return trp_crc32(crc, rest.data, rest.size);
    rest.crcs = trp_arena_alloc(arena, count, sizeof *rest.crcs);
    trp_pool_run(count, check_slice, &rest);
    for (size_t i = 0; i < count; i++)
        crc = (uint32_t)crc32_combine(crc, rest.crcs[i], (z_off_t)slice_size(&rest, i));
    return crc;
}

static int check_frame(const trp_stream *stream, const char *frame, size_t size,
                       const trp_frame_keys *keys, trp_arena *arena, trp_error *err)
{
    if (keys->trainpipe && !trp_same(keys->trainpipe, "1"))
        return trp_fail(err,
                        "stream format version \"%.20s\" is unknown to this release, which "
                        "reads version 1",
                        keys->trainpipe);
    if (size < CRC_END || memcmp(frame + 8, OPENING, sizeof OPENING - 1) != 0)
        return trp_fail(err, "the header does not begin as a frame's must: it is damaged, or a "
                             "program saved a frame's metadata anew (copy only its \"meta\" key)");
    if (!is_crc(frame + CRC_AT, frame_crc(frame, size, arena)))
        return trp_fail(err, "wrong checksum: the frame is damaged");
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, stream->next);
    if (trp_same(keys->frame, "0") && stream->next)
        return trp_fail(err, "a new stream begins, but the one before it has no end frame");
    if (!trp_same(keys->frame, text))
        return trp_fail(err, "it has number %.20s where %s is due: frames are lost or out of order",
                        keys->frame ? keys->frame : "none", text);
    return 0;
}

/* Every U8 or U16 is a good id, so such ids can stay as they are. */
static int convert_documents(trp_record *docs, bool in_place, trp_arena *arena, trp_error *err)
{
    size_t bad_index;
    trp_record rest = *docs;
    bool narrow = docs->tensors[0].dtype == TRP_U8 || docs->tensors[0].dtype == TRP_U16;
    if (in_place && narrow && !trp_record_find(docs, "attention_mask")) {
        rest.tensors++;
        rest.count--;
        docs = &rest;
    }
    if (trp_documents_convert(docs, &bad_index, arena, err) < 0)
        return trp_fail_at(err, "document %zu", bad_index);
    return 0;
}

/* Returns 1 for a record and 0 for an end frame. */
static int read_frame(trp_stream *stream, trp_source *source, trp_record *record, trp_arena *arena,
                      trp_error *err)
{
    enum { DOCUMENTS, TENSORS, END };
    static const char *const kinds[] = {"documents", "tensors", "end", NULL};
    trp_frame_keys keys;
    size_t size;
    int kind = TENSORS;
    if (trp_safetensors_read(source, record, &keys, &size, arena, err) < 0)
        return -1;
    /* Either sign will do, so that no one changed byte can make a frame pass for a plain file. */
    if (keys.trainpipe || (keys.crc32 && keys.frame && keys.kind)) {
        if (check_frame(stream, source->data, size, &keys, arena, err) < 0)
            return -1;
        if ((kind = trp_choice(kinds, keys.kind)) < 0)
            return trp_fail(err, "its kind is not documents, tensors or end");
        stream->next = kind == END ? 0 : stream->next + 1;
    } else if (stream->next) {
        return trp_fail(err, "a plain safetensors file, but the stream before it has no end frame");
    }
    trp_source_skip(source, size);
    if (keys.meta && trp_meta_read(&record->meta, keys.meta, strlen(keys.meta), arena, err) < 0)
        return trp_fail_at(err, "meta");
    if (kind == DOCUMENTS && trp_documents_from_tensors(record, arena, err) < 0)
        return -1;
    if (kind == DOCUMENTS && convert_documents(record, stream->in_place, arena, err) < 0)
        return -1;
    if (kind == DOCUMENTS)
        trp_warn_if_packed(record);
    return kind != END;
}

int trp_stream_next(trp_stream *stream, trp_source *source, trp_record *record, trp_arena *arena,
                    trp_error *err)
{
    for (int rc;;) {
        trp_arena_reset(arena);
        if ((rc = trp_source_need(source, 1, err)) == 0 && stream->next)
            return trp_fail(err,
                            "the stream stops after frame %" PRId64 " without an end frame: it "
                            "is cut short, or the command that wrote it failed",
                            stream->read - 1);
        if (rc <= 0)
            return rc;
        stream->read++;
        if ((rc = read_frame(stream, source, record, arena, err)) != 0)
            return rc < 0 ? trp_fail_at(err, "frame %" PRId64, stream->read - 1) : 1;
    }
}

static int widest_first(const void *a, const void *b)
{
    const trp_tensor *x = a, *y = b;
    int order = TRP_ORDER(trp_dtype_size(y->dtype), trp_dtype_size(x->dtype));
    return order ? order : strcmp(x->name, y->name);
}

static void print_block_crcs(trp_buf *text, const trp_record *record)
{
    size_t size = 0, filled = 0;
    for (size_t i = 0; i < record->count; i++)
        size += trp_tensor_bytes(&record->tensors[i]);
    size_t block = (size_t)trp_checksum_block_size((int64_t)size);
    uint32_t crc = 0;
    trp_buf_puts(text, ",\"block_crc32\":\"");
    for (const trp_tensor *t = record->tensors; t < record->tensors + record->count; t++) {
        for (size_t at = 0, end = trp_tensor_bytes(t), n; at < end; at += n) {
            n = TRP_MIN(end - at, block - filled);
            crc = trp_crc32(crc, (const char *)t->data + at, n);
            filled += n;
            size -= n;
            if (filled < block && size)
                continue;
            print_crc(trp_buf_push(text, 8), crc);
            crc = 0;
            filled = 0;
        }
    }
    trp_buf_puts(text, "\"");
}

typedef struct {
    int64_t number;
    const char *kind;
    bool seekable, uniform;
} frame_label;

static void print_header(trp_buf *text, const trp_record *record, frame_label label)
{
    trp_buf_push(text, 8);
    trp_buf_printf(text, "%s00000000", OPENING);
    if (label.seekable)
        trp_buf_printf(text, "%s00000000", HEADER_CRC_KEY);
    trp_buf_printf(text, "\",\"frame\":\"%" PRId64 "\",\"kind\":\"%s\"", label.number, label.kind);
    if (!trp_same(label.kind, "end")) {
        trp_buf meta = {0};
        trp_meta_print(&record->meta, &meta);
        trp_member_text(text, "meta", trp_buf_text(&meta));
        trp_buf_free(&meta);
    }
    if (label.seekable)
        print_block_crcs(text, record);
    if (label.uniform)
        trp_member_text(text, "uniform", "true");
    trp_buf_puts(text, "}");
    int64_t offsets[2] = {0, 0};
    for (size_t i = 0; i < record->count; i++, offsets[0] = offsets[1]) {
        const trp_tensor *tensor = &record->tensors[i];
        offsets[1] += (int64_t)trp_tensor_bytes(tensor);
        trp_print_key(text, tensor->name);
        trp_buf_puts(text, "{");
        trp_member_text(text, "dtype", trp_dtype_name(tensor->dtype));
        trp_print_key(text, "shape");
        trp_print_ints(text, tensor->shape, (size_t)tensor->ndim);
        trp_print_key(text, "data_offsets");
        trp_print_ints(text, offsets, 2);
        trp_buf_puts(text, "}");
    }
    trp_buf_puts(text, "}");
    size_t padding = -text->size % 64;
    memset(trp_buf_push(text, padding), ' ', padding);
    memcpy(text->data, &(uint64_t){text->size - 8}, 8);
    if (label.seekable)
        print_crc(text->data + HEADER_CRC_AT,
                  trp_crc32(0, text->data + HEADER_CRC_END, text->size - HEADER_CRC_END));
}

static trp_encoded encode(trp_record flat, frame_label label, trp_buf *text, trp_arena *arena)
{
    if (flat.count)
        qsort(flat.tensors, flat.count, sizeof *flat.tensors, widest_first);
    text->size = 0;
    print_header(text, &flat, label);

    struct iovec *parts = trp_arena_alloc(arena, flat.count + 1, sizeof *parts);
    parts[0] = (struct iovec){text->data, text->size};
    uint32_t crc = trp_crc32(0, text->data, text->size);
    for (size_t i = 0; i < flat.count; i++) {
        const trp_tensor *tensor = &flat.tensors[i];
        parts[i + 1] = (struct iovec){(void *)tensor->data, trp_tensor_bytes(tensor)};
        if (parts[i + 1].iov_len)
            crc = trp_crc32(crc, tensor->data, parts[i + 1].iov_len);
    }
    print_crc(text->data + CRC_AT, crc);
    return (trp_encoded){parts, flat.count + 1};
}

static void narrow_if_possible(trp_tensor *ids, trp_arena *arena)
{
    const int32_t *wide = trp_tensor_as(ids, TRP_I32, arena);
    size_t count = trp_tensor_count(ids);
    if (trp_kernel->count_within(wide, count, 0, UINT16_MAX) < count)
        return;
    uint16_t *narrow = trp_arena_alloc(arena, count, sizeof *narrow);
    trp_kernel->convert(narrow, TRP_U16, wide, TRP_I32, count);
    ids->dtype = TRP_U16;
    ids->data = narrow;
}

trp_encoded trp_stream_encode(const trp_record *record, int64_t number, bool seekable,
                              trp_buf *text, trp_arena *arena)
{
    if (!trp_record_holds_documents(record))
        return encode(trp_record_view(record, arena),
                      (frame_label){.number = number, .kind = "tensors"}, text, arena);
    trp_record flat = trp_documents_to_tensors(record, arena);
    if (seekable && flat.tensors->dtype != TRP_U8)
        narrow_if_possible(flat.tensors, arena);
    if (seekable && trp_doc_fields_any(&record->docs))
        trp_record_append(&flat, trp_doc_fields_offsets(&record->docs, arena), arena);
    return encode(flat, (frame_label){.number = number, .kind = "documents", .seekable = seekable},
                  text, arena);
}

trp_encoded trp_stream_encode_end(trp_stream_index *index, int64_t number, trp_buf *text,
                                  trp_arena *arena)
{
    frame_label label = {.number = number, .kind = "end", .seekable = index != NULL};
    trp_record flat = {0};
    if (index) {
        flat = trp_stream_index_finish(index, arena);
        label.uniform = !index->varied;
    }
    return encode(flat, label, text, arena);
}
