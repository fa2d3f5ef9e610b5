#include "feed/blend_order.h"

#include <inttypes.h>

#include "base/heap.h"
#include "base/notice.h"

typedef struct trp_source_cursor source_cursor;

enum { VERY_LONG = 4000000 }; /* tokens: as many as a large step has */

static void begin_phase(trp_blend_order *order, size_t phase)
{
    const trp_blend *blend = order->blend;
    const int64_t *shares = order->shares;
    order->phase = phase;
    order->phase_start = order->tokens;
    order->share_sum = trp_blend_shares(blend, phase, order->shares);
    order->heap_size = 0;
    order->heap_is_stale = true;
    for (size_t s = 0; s < blend->spec.source_count; s++) {
        if (shares[s])
            order->heap[order->heap_size++] = s;
        else
            trp_source_shuffle_free(&order->sources[s].shuffle);
    }
    for (size_t i = 0; i < order->heap_size; i++) {
        size_t s = order->heap[i], slowest = i ? order->slowest : s;
        source_cursor *source = &order->sources[s];
        if (!source->shuffle.corpus)
            source->shuffle = trp_source_shuffle_make(&blend->sources[s], blend->spec.seed,
                                                      order->heap_size, blend->files.caches);
        source->phase_start = source->shuffle.tokens;
        __int128_t own = (__int128_t)blend->sources[s].tokens * shares[slowest],
                   other = (__int128_t)blend->sources[slowest].tokens * shares[s];
        order->slowest = own > other || (own == other && shares[s] > shares[slowest]) ? s : slowest;
    }
}

int trp_blend_order_init(trp_blend_order *order, const trp_blend *blend, trp_error *err)
{
    size_t count = blend->spec.source_count;
    *order = (trp_blend_order){.blend = blend};
    order->sources = trp_arena_zeroed(&order->arena, count, sizeof *order->sources);
    order->shares = trp_arena_alloc(&order->arena, count, sizeof *order->shares);
    order->heap = trp_arena_alloc(&order->arena, count, sizeof *order->heap);
    begin_phase(order, 0);
    return order->heap_size ? 0
                            : trp_fail(err, "%s: its sources have no tokens to draw", blend->path);
}

/* The tokens of a source that the limit on epochs allows. */
static int64_t allowed_tokens(const trp_blend_order *order, size_t s)
{
    int64_t epochs = order->blend->spec.epochs, tokens = order->blend->sources[s].tokens;
    return epochs == TRP_UNSET || epochs > TRP_MAX_BLEND_TOKENS / tokens ? TRP_MAX_BLEND_TOKENS
                                                                         : epochs * tokens;
}

/* Finds the source's next document. A document is due at its middle token, so that a long one comes
 * as much too early as it ends too late. */
static int look_ahead(trp_blend_order *order, size_t s, trp_error *err)
{
    source_cursor *source = &order->sources[s];
    int64_t epochs = order->blend->spec.epochs;
    source->next = NULL;
    source->middle = 2 * (source->shuffle.tokens - source->phase_start);
    if (epochs != TRP_UNSET && source->shuffle.documents / order->blend->sources[s].items >= epochs)
        return 0;
    if (!(source->next = trp_source_shuffle_peek(&source->shuffle, err)))
        return -1;
    source->middle += source->next->length;
    return 0;
}

static inline bool due_before(const void *first, const void *second, const void *context)
{
    const trp_blend_order *order = context;
    size_t a = *(const size_t *)first, b = *(const size_t *)second;
    const source_cursor *x = &order->sources[a], *y = &order->sources[b];
    __int128_t left = (__int128_t)x->middle * order->shares[b],
               right = (__int128_t)y->middle * order->shares[a];
    return left != right ? left < right : !x->next != !y->next ? x->next != NULL : a < b;
}

static void sift_down(trp_blend_order *order, size_t at)
{
    size_t source = order->heap[at];
    trp_heap_sift_down(order->heap, order->heap_size, sizeof source, at, &source, due_before,
                       order);
}

static int build_heap(trp_blend_order *order, trp_error *err)
{
    for (size_t i = 0; i < order->heap_size; i++)
        if (look_ahead(order, order->heap[i], err) < 0)
            return -1;
    for (size_t i = order->heap_size / 2; i-- > 0;)
        sift_down(order, i);
    order->heap_is_stale = false;
    return 0;
}

static int64_t token_limit(const trp_blend_order *order)
{
    int64_t tokens = order->blend->spec.tokens;
    return tokens == TRP_UNSET ? TRP_MAX_BLEND_TOKENS : tokens;
}

/* The tokens from which the next phase is due. */
static int64_t phase_limit(const trp_blend_order *order, size_t phase)
{
    const trp_blend_spec *spec = &order->blend->spec;
    return phase + 1 < spec->phase_count ? spec->phases[phase + 1].from_tokens : INT64_MAX;
}

void trp_blend_order_follow_limits(trp_blend_order *order)
{
    order->ended |= order->tokens >= token_limit(order);
    size_t phase = order->phase;
    while (!order->ended && order->tokens >= phase_limit(order, phase))
        phase++;
    if (phase != order->phase)
        begin_phase(order, phase);
}

static void end_by_epochs(trp_blend_order *order, size_t source)
{
    const trp_blend *blend = order->blend;
    bool before_tokens = blend->spec.tokens != TRP_UNSET;
    order->ended = true;
    if (before_tokens || order->phase + 1 < blend->spec.phase_count)
        trp_notice("%s: source \"%s\" has had its epochs, so the feed ends at %" PRId64
                   " tokens, %s",
                   blend->path, blend->sources[source].name, order->tokens,
                   before_tokens ? "short of \"tokens\"" : "before its last phase");
}

int trp_blend_order_next(trp_blend_order *order, trp_blend_document *document, trp_error *err)
{
    size_t previous_phase = order->phase;
    trp_blend_order_follow_limits(order);
    if (order->ended || (order->heap_is_stale && build_heap(order, err) < 0))
        return order->ended ? 0 : -1;
    size_t s = order->heap[0];
    source_cursor *source = &order->sources[s];
    if (!source->next) {
        end_by_epochs(order, s);
        return 0;
    }
    int64_t given = source->shuffle.documents;
    *document = (trp_blend_document){.ref = *source->next,
                                     .source = s,
                                     .phase = (int64_t)order->phase,
                                     .opens_phase = order->phase != previous_phase,
                                     .opens_epoch = s == order->slowest && given &&
                                                    given % order->blend->sources[s].items == 0};
    trp_source_shuffle_take(&source->shuffle, source->next);
    if (document->ref.length > VERY_LONG)
        trp_notice_once("source \"%s\" has a document of %" PRIu32 " tokens, which come in a row, "
                        "unshuffled and unblended; doc-mix --split cuts such documents",
                        order->blend->sources[s].name, document->ref.length);
    order->documents++;
    order->tokens += document->ref.length;
    if (look_ahead(order, s, err) < 0)
        return -1;
    sift_down(order, 0);
    return 1;
}

/* Moves each source past the documents whose middle lies within its share of so many tokens. These
 * are the first documents of the phase, whatever their total. */
static int jump(trp_blend_order *order, int64_t tokens, trp_error *err)
{
    for (size_t i = 0; i < order->heap_size; i++) {
        size_t s = order->heap[i];
        source_cursor *source = &order->sources[s];
        trp_source_shuffle *shuffle = &source->shuffle;
        order->documents -= shuffle->documents;
        order->tokens -= shuffle->tokens;
        int64_t own = trp_scale(tokens, order->shares[s], order->share_sum);
        if (trp_source_shuffle_seek(shuffle, source->phase_start + own, err) < 0)
            return -1;
        for (;; trp_source_shuffle_take(shuffle, source->next)) {
            if (look_ahead(order, s, err) < 0)
                return -1;
            if (!source->next || (__int128_t)source->middle * order->share_sum >
                                     (__int128_t)2 * tokens * order->shares[s])
                break;
        }
        order->documents += shuffle->documents;
        order->tokens += shuffle->tokens;
    }
    order->heap_is_stale = true;
    return 0;
}

/* Jumps to a little before goal, which lies in the current phase, or before the end by epochs. */
static int approach(trp_blend_order *order, int64_t goal, trp_error *err)
{
    __int128_t distance = goal - order->phase_start;
    for (size_t i = 0; i < order->heap_size; i++) {
        size_t s = order->heap[i];
        __int128_t left = allowed_tokens(order, s) - order->sources[s].phase_start;
        distance = TRP_MIN(distance, left * order->share_sum / order->shares[s]);
    }
    for (int64_t margin = 1; distance > 0; margin += margin + 2 * (order->tokens - goal)) {
        if (jump(order, (int64_t)TRP_MAX(distance - margin, 0), err) < 0)
            return -1;
        if (order->tokens < goal)
            break;
    }
    return 0;
}

int trp_blend_order_seek(trp_blend_order *order, int64_t tokens, trp_error *err)
{
    while (order->tokens < tokens && (trp_blend_order_follow_limits(order), !order->ended)) {
        int64_t goal =
            TRP_MIN(tokens, TRP_MIN(token_limit(order), phase_limit(order, order->phase)));
        int rc = approach(order, goal, err);
        for (trp_blend_document passed; rc >= 0 && order->tokens < goal && !order->ended;)
            rc = trp_blend_order_next(order, &passed, err);
        if (rc < 0)
            return -1;
    }
    return 0;
}

void trp_blend_order_free(trp_blend_order *order)
{
    for (size_t s = 0; order->sources && s < order->blend->spec.source_count; s++)
        trp_source_shuffle_free(&order->sources[s].shuffle);
    trp_arena_free(&order->arena);
}
