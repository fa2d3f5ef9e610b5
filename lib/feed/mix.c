#include "feed/mix.h"

#include <math.h>

#include "base/heap.h"
#include "base/random.h"

static uint64_t epoch_seed(const trp_mixer *mixer, size_t number, trp_seed_stream stream)
{
    uint64_t seed = trp_splitmix(trp_splitmix((uint64_t)mixer->seed, stream), number);
    return trp_splitmix(seed, (uint64_t)mixer->sources[number].epochs_done);
}

static void begin_epoch(const trp_mixer *mixer, size_t number)
{
    trp_mix_source *source = &mixer->sources[number];
    if (source->clusters.count)
        source->entries = trp_clusters_draw(
            &source->clusters, epoch_seed(mixer, number, TRP_SEED_CLUSTERS), &source->count);
    trp_shuffle(source->entries, source->count, sizeof *source->entries,
                epoch_seed(mixer, number, TRP_SEED_MIX));
}

/* Twice the place of the middle of the next document among the source's tokens. Going by the middle
 * makes a long document as early as it is late, which halves the distance from the share. */
static __uint128_t middle(const trp_mix_source *source)
{
    return 2 * (uint64_t)source->tokens_drawn + source->entries[source->next].length;
}

static inline bool due_before(const void *first, const void *second, const void *context)
{
    const trp_mix_source *sources = context;
    size_t a = *(const size_t *)first, b = *(const size_t *)second;
    __uint128_t x = middle(&sources[a]) * sources[b].share,
                y = middle(&sources[b]) * sources[a].share;
    return x != y ? x < y : a < b;
}

static void sift_down(trp_mixer *mixer, size_t at)
{
    size_t source = mixer->heap[at];
    trp_heap_sift_down(mixer->heap, mixer->heap_size, sizeof source, at, &source, due_before,
                       mixer->sources);
}

trp_mixer trp_mixer_make(size_t count, int64_t seed, int64_t epochs, int64_t tokens,
                         trp_arena *arena)
{
    trp_mixer mixer = {.count = count, .seed = seed, .epochs = epochs, .tokens = tokens};
    mixer.sources = trp_arena_alloc(arena, count, sizeof *mixer.sources);
    mixer.heap = trp_arena_alloc(arena, count, sizeof *mixer.heap);
    for (size_t i = 0; i < count; i++)
        mixer.sources[i] = (trp_mix_source){.weight = 1};
    return mixer;
}

void trp_mixer_start(trp_mixer *mixer)
{
    double sum = 0;
    for (size_t i = 0; i < mixer->count; i++)
        sum += mixer->sources[i].weight;
    for (size_t i = 0; i < mixer->count; i++) {
        trp_mix_source *source = &mixer->sources[i];
        begin_epoch(mixer, i);
        for (size_t d = 0; d < source->count; d++)
            source->tokens += source->entries[d].length;
        source->share = (uint64_t)floor(source->weight / sum * TRP_SHARE_SCALE + 0.5);
        if (source->share && source->count)
            mixer->heap[mixer->heap_size++] = i;
    }
    for (size_t i = mixer->heap_size / 2; i-- > 0;)
        sift_down(mixer, i);
}

static double lead(const trp_mixer *mixer, const trp_mix_source *source)
{
    return (double)source->tokens_drawn -
           (double)mixer->tokens_drawn * (double)source->share / TRP_SHARE_SCALE;
}

bool trp_mixer_next(trp_mixer *mixer, trp_doc_entry *entry)
{
    if (!mixer->heap_size || (mixer->tokens != TRP_UNSET && mixer->tokens_drawn >= mixer->tokens))
        return false;
    trp_mix_source *source = &mixer->sources[mixer->heap[0]];
    *entry = source->entries[source->next++];
    source->behind = TRP_MAX(source->behind, -lead(mixer, source));
    source->tokens_drawn += entry->length;
    mixer->tokens_drawn += entry->length;
    source->ahead = TRP_MAX(source->ahead, lead(mixer, source));
    if (source->next == source->count) {
        source->next = 0;
        if (++source->epochs_done == mixer->epochs)
            mixer->heap_size = 0;
        else
            begin_epoch(mixer, mixer->heap[0]);
    }
    sift_down(mixer, 0);
    return true;
}

double trp_mixer_drift(const trp_mixer *mixer, const trp_mix_source *source)
{
    return source->ahead + TRP_MAX(source->behind, -lead(mixer, source));
}
