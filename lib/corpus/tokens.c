#include "corpus/tokens.h"

#include <inttypes.h>

#include "base/notice.h"

/* The inner loop has no exit, so that the compiler makes vector code of it. */
#define FIND(type)                                                                                 \
    for (type value, found = 0; n - i >= 32; i += 32) {                                            \
        for (size_t j = 0; j < 32; j++) {                                                          \
            memcpy(&value, ids + (i + j) * sizeof value, sizeof value);                            \
            found |= (type)(value == (type)id ? -1 : 0);                                           \
        }                                                                                          \
        if (found)                                                                                 \
            break;                                                                                 \
    }                                                                                              \
    while (i < n && memcmp(ids + i * sizeof(type), &id, sizeof(type)) != 0)                        \
        i++;                                                                                       \
    return i

/* The first index of id among n ids, else n. */
static size_t find_id(const char *ids, size_t width, size_t n, int64_t id)
{
    size_t i = 0;
    /* clang-format off */
    switch (width) {
    case 1:  FIND(uint8_t);
    case 2:  FIND(uint16_t);
    case 4:  FIND(uint32_t);
    default: FIND(uint64_t);
    }
    /* clang-format on */
}

/* The offset at which the ids in the window end. */
static int64_t window_end(const trp_token_file *file)
{
    int64_t end = file->window_start + (int64_t)(file->source->size / trp_dtype_size(file->dtype));
    return file->total == TRP_UNSET ? end : TRP_MIN(end, file->total);
}

int trp_tokens_check_size(const trp_token_file *file, trp_error *err)
{
    size_t width = trp_dtype_size(file->dtype);
    size_t bytes = (size_t)file->window_start * width + file->source->size;
    if (file->total == TRP_UNSET && file->source->ended && bytes % width)
        return trp_fail(err,
                        "cut short, or of another --raw-dtype: %zu bytes are no whole number "
                        "of %zu-byte ids",
                        bytes, width);
    if (file->total == TRP_UNSET)
        return 0;
    if (file->source->ended && bytes / width < (size_t)file->total)
        return trp_fail(err, "cut short: only %zu of %" PRId64 " tokens are there", bytes / width,
                        file->total);
    if ((bytes + width - 1) / width > (size_t)file->total)
        return trp_fail(err, "more data follows the %" PRId64 " tokens that it should have",
                        file->total);
    return 0;
}

static void search_for_eos(trp_token_file *file)
{
    size_t width = trp_dtype_size(file->dtype);
    int64_t from = TRP_MAX(file->searched, file->start + file->eos_is_bos), end = window_end(file);
    if (from < end) {
        const char *ids = file->source->data + (size_t)(from - file->window_start) * width;
        file->searched = from + (int64_t)find_id(ids, width, (size_t)(end - from), file->eos_id);
    }
    if (from < end && file->searched < end) {
        file->stop = file->searched + !file->eos_is_bos;
        file->eos_seen = true;
    } else if (file->source->ended && end > file->start) {
        file->stop = end;
        if (!file->eos_seen && !file->eos_is_bos)
            trp_notice("%s: no token is %" PRId64 ", so all are one document; is --eos-id right?",
                       file->source->name, file->eos_id);
    }
}

/* The documents have run out, or the ids have. Returns 0 if both did. */
static int check_end(const trp_token_file *file, trp_error *err)
{
    if (file->stop != TRP_UNSET)
        return trp_fail(err,
                        "cut short, or of another --raw-dtype: it has %" PRId64 " tokens, but "
                        "%s ends a document at %" PRId64,
                        window_end(file), file->index.name, file->stop);
    if (window_end(file) > file->start)
        return trp_fail(err,
                        "more tokens follow the %" PRId64 " that %s lists: that is cut short, "
                        "or --raw-dtype is wrong",
                        file->start, file->index.name);
    return 0;
}

/* Returns 1 once the document at start is at hand; 0 at the end, or if it would have to wait. */
static int find_document(trp_token_file *file, bool wait, trp_error *err)
{
    trp_source *source = file->source;
    if (file->find_stop && file->stop == TRP_UNSET && file->find_stop(file, err) < 0)
        return -1;
    for (;;) {
        if (!file->find_stop)
            search_for_eos(file);
        if (file->stop != TRP_UNSET && file->stop <= window_end(file))
            return 1;
        if (!wait)
            return 0;
        if (trp_tokens_check_size(file, err) < 0)
            return -1;
        if (source->ended ||
            (file->find_stop && file->stop == TRP_UNSET && window_end(file) > file->start))
            return check_end(file, err);
        if (source->size > trp_max.frame)
            return trp_fail(err,
                            "document %" PRId64 " is longer than the limit of %zu bytes, "
                            "which TRAINPIPE_MAX_RECORD raises",
                            file->document, trp_max.frame);
        if (trp_source_more(source, err) < 0)
            return -1;
    }
}

int trp_tokens_next(trp_token_file *file, bool in_place, trp_record *docs, trp_arena *arena,
                    trp_error *err)
{
    size_t count = 0, bad_index;
    int64_t tokens = 0;
    file->offsets.size = 0;
    trp_buf_add(&file->offsets, &tokens, sizeof tokens);
    for (int rc; !trp_frame_full(tokens, count); count++, file->document++) {
        if ((rc = find_document(file, !count, err)) < 0)
            return -1;
        if (rc == 0 && !count)
            return trp_mask_file_finish(&file->mask, err);
        if (rc == 0)
            break;
        tokens = file->stop - file->window_start;
        trp_buf_add(&file->offsets, &tokens, sizeof tokens);
        file->start = file->stop;
        file->stop = TRP_UNSET;
    }
    trp_arena_reset(arena);
    *docs = (trp_record){.docs = {count, TRP_ITEMS(file->offsets, int64_t)}};
    trp_record_append(docs, (trp_tensor){"input_ids", file->dtype, 1, {tokens}, file->source->data},
                      arena);
    trp_source_skip(file->source, (size_t)tokens * trp_dtype_size(file->dtype));
    file->window_start = file->start;
    if (trp_mask_file_attach(&file->mask, docs, arena, err) < 0)
        return -1;
    in_place &= file->source->mapped && docs->count == 1;
    int rc = in_place ? trp_documents_check(docs, &bad_index, err)
                      : trp_documents_convert(docs, &bad_index, arena, err);
    return rc < 0 ? trp_fail_at(err, "document %" PRId64,
                                file->document - (int64_t)(count - bad_index))
                  : 1;
}

int trp_tokens_skip_document(trp_token_file *file, int64_t *end, trp_error *err)
{
    int rc = find_document(file, true, err);
    if (rc <= 0)
        return rc;
    trp_source_skip(file->source, (size_t)(file->stop - file->start) * trp_dtype_size(file->dtype));
    *end = file->window_start = file->start = file->stop;
    file->stop = TRP_UNSET;
    file->document++;
    return 1;
}

void trp_tokens_close(trp_token_file *file)
{
    trp_source_close(&file->index);
    trp_source_close(&file->mask.source);
    trp_buf_free(&file->offsets);
    trp_arena_free(&file->arena);
    *file = (trp_token_file){0};
}
