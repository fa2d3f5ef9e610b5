#include "format/frame_view.h"

#include <inttypes.h>

#include "format/sniff.h"
#include "format/stream.h"
#include "format/stream_index.h"

static int damaged(const trp_file *file, int64_t start, const char *what, trp_error *err)
{
    return trp_fail(err, "%s: the frame at byte %" PRId64 " is damaged: %s", file->path, start,
                    what);
}

static int64_t block_count(const trp_frame_view *view)
{
    int64_t size = view->header.data_size;
    return trp_divide_up(size, trp_checksum_block_size(size));
}

int trp_frame_view_open(trp_frame_view *view, trp_file_cache *cache, const trp_file *file,
                        int64_t start, const char *kind, trp_error *err)
{
    if (view->file == file && view->start == start && trp_same(view->header.keys.kind, kind))
        return 0;
    view->file = NULL;
    trp_arena_reset(&view->arena);
    int64_t length;
    const char *frame = trp_file_read(cache, file, start, 9, err);
    if (!frame)
        return -1;
    if (!trp_starts_as_frame(frame, 9))
        return damaged(file, start, "it has no header", err);
    memcpy(&length, frame, sizeof length);
    if (!(frame = trp_file_read(cache, file, start, 8 + length, err)))
        return -1;
    trp_safetensors_header *header = &view->header;
    const trp_frame_keys *keys = &header->keys;
    if (trp_safetensors_parse(header, frame + 8, (size_t)length, &view->arena, err) < 0)
        return trp_fail_at(err, "%s: the frame at byte %" PRId64, file->path, start);
    view->start = start;
    view->end = start + 8 + length + header->data_size;
    /* A small frame has no checksums of its parts, and is checked whole. */
    size_t checked = (size_t)(keys->block_crc32 ? 8 + length : view->end - start);
    if (!(frame = trp_file_read(cache, file, start, (int64_t)checked, err)))
        return -1;
    if (keys->block_crc32 ? !trp_header_is_intact(frame, checked) ||
                                strlen(keys->block_crc32) != 8 * (size_t)block_count(view)
                          : !trp_frame_is_intact(frame, checked))
        return damaged(file, start, "wrong checksum", err);
    if (!trp_same(keys->trainpipe, "1") || !trp_same(keys->kind, kind))
        return damaged(file, start, "it is not what the index says", err);
    if (keys->meta &&
        trp_meta_read(&header->record.meta, keys->meta, strlen(keys->meta), &view->arena, err) < 0)
        return damaged(file, start, "its meta is not a JSON object", err);
    view->file = file;
    return 0;
}

const void *trp_frame_view_read(const trp_frame_view *view, trp_file_cache *cache,
                                const trp_tensor *tensor, int64_t first, int64_t count,
                                trp_error *err)
{
    const trp_safetensors_header *header = &view->header;
    if (!tensor || tensor->dtype == TRP_OPAQUE || first < 0 || count < 0 ||
        first > (int64_t)trp_tensor_count(tensor) - count) {
        damaged(view->file, view->start, "a tensor is missing or too short", err);
        return NULL;
    }
    int64_t width = (int64_t)trp_dtype_size(tensor->dtype), size = header->data_size;
    int64_t wanted = header->starts[tensor - header->record.tensors] + first * width;
    int64_t block = trp_checksum_block_size(size), start = wanted - wanted % block;
    int64_t end = count ? TRP_MIN(trp_round_up(wanted + count * width, block), size) : wanted;
    const char *data = trp_file_read(cache, view->file, view->end - size + start, end - start, err);
    const char *crcs = header->keys.block_crc32;
    for (int64_t at = start; data && crcs && count && at < end; at += block) {
        if (!trp_has_crc(data + (at - start), (size_t)TRP_MIN(block, end - at),
                         crcs + at / block * 8)) {
            damaged(view->file, view->start, "wrong checksum", err);
            return NULL;
        }
    }
    return data ? data + (wanted - start) : NULL;
}

void trp_frame_view_free(trp_frame_view *view)
{
    trp_arena_free(&view->arena);
    view->file = NULL;
}
