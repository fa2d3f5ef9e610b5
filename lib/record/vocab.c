#include "record/vocab.h"

#include <stdlib.h>

static int by_value(const void *a, const void *b)
{
    return TRP_ORDER(*(const int64_t *)a, *(const int64_t *)b);
}

trp_vocab trp_vocab_copy(const trp_vocab *vocab, trp_arena *arena)
{
    trp_vocab copy = *vocab;
    size_t n = vocab->special_ids.count;
    int64_t *ids = trp_arena_copy(arena, vocab->special_ids.at, n * sizeof *ids);
    qsort(ids, n, sizeof *ids, by_value);
    copy.special_ids.at = ids;
    copy.dataset = trp_arena_text(arena, vocab->dataset);
    return copy;
}

int trp_vocab_complete(trp_vocab *v, const trp_meta *meta, trp_arena *arena, trp_error *err)
{
    if ((v->size < 0 && trp_meta_int(meta, "vocab_size", 1, 1ll << 31, &v->size, err) < 0) ||
        (v->pad_id < 0 && trp_meta_int(meta, "pad_id", 0, INT32_MAX, &v->pad_id, err) < 0) ||
        (v->mask_id < 0 && trp_meta_int(meta, "mask_id", 0, INT32_MAX, &v->mask_id, err) < 0) ||
        (!v->special_ids.at &&
         trp_meta_ids(meta, "special_ids", &v->special_ids, arena, err) < 0) ||
        (!v->dataset && trp_meta_text(meta, "dataset", &v->dataset, arena, err) < 0))
        return trp_fail_at(err, "meta");
    *v = trp_vocab_copy(v, arena);
    return 0;
}

trp_meta trp_vocab_to_meta(const trp_vocab *vocab, trp_arena *arena)
{
    trp_meta meta = {0};
    if (vocab->size != TRP_UNSET)
        trp_meta_set_int(&meta, "vocab_size", vocab->size, arena);
    if (vocab->pad_id != TRP_UNSET)
        trp_meta_set_int(&meta, "pad_id", vocab->pad_id, arena);
    if (vocab->mask_id != TRP_UNSET)
        trp_meta_set_int(&meta, "mask_id", vocab->mask_id, arena);
    trp_meta_set_ids(&meta, "special_ids", vocab->special_ids, arena);
    trp_meta_set_text(&meta, "dataset", vocab->dataset, arena);
    return meta;
}

bool trp_vocab_equal(const trp_vocab *a, const trp_vocab *b)
{
    size_t n = a->special_ids.count;
    return a->size == b->size && a->pad_id == b->pad_id && a->mask_id == b->mask_id &&
           trp_same(a->dataset, b->dataset) && n == b->special_ids.count &&
           (!n || !memcmp(a->special_ids.at, b->special_ids.at, n * sizeof(int64_t)));
}
