#include "corpus/indexed.h"

#include <inttypes.h>

int trp_doc_ref_set(trp_doc_ref *ref, const trp_indexed_file *file, int64_t document,
                    int64_t location, int64_t length, trp_error *err)
{
    *ref = (trp_doc_ref){.doc_id = document,
                         .location = location,
                         .length = (uint32_t)length,
                         .has_prompt = file->has_prompts};
    if (length > UINT32_MAX)
        return trp_fail(err,
                        "%s: document %" PRId64 " has %" PRId64 " tokens, over the limit of "
                        "4294967295; doc-mix --split cuts it",
                        file->path, document, length);
    return 0;
}

int trp_indexed_read(const trp_indexed_file *file, trp_indexed_cache *cache, trp_doc_part part,
                     trp_record *document, trp_arena *arena, trp_error *err)
{
    size_t bad_index;
    int64_t offsets[] = {0, part.count};
    *document = (trp_record){
        .docs = {.count = 1, .offsets = trp_arena_copy(arena, offsets, sizeof offsets)}};
    if (file->format->read(file, cache, part, document, arena, err) < 0)
        return -1;
    if (trp_documents_convert(document, &bad_index, arena, err) < 0)
        return file->format == &trp_indexed_stream
                   ? trp_fail_at(err, "%s", file->path)
                   : trp_fail_at(err, "%s: from token %" PRId64, file->path,
                                 part.location + part.first);
    return 0;
}

void trp_indexed_cache_free(trp_indexed_cache *cache)
{
    trp_file_cache_free(&cache->files);
    trp_frame_view_free(&cache->end_frame);
    trp_frame_view_free(&cache->frame);
    trp_buf_free(&cache->scratch);
}
