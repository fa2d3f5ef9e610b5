#include "feed/shuffle.h"

#include "base/pool.h"
#include "base/random.h"

/* A window has up to 2 * block stripes of block documents. Blocks are halved until the windows of
 * all sources have MAX_DOCUMENTS. */
enum { MAX_BLOCK = 256, MIN_BLOCK = 32, MAX_DOCUMENTS = 1 << 21 };
enum { STRIPES_PER_TASK = 16 };
/* Interpolation finds a window in a few tries, unless lengths vary much along the stripes. */
enum { MAX_INTERPOLATIONS = 6 };

trp_source_shuffle trp_source_shuffle_make(const trp_corpus *corpus, int64_t seed, size_t peers,
                                           trp_indexed_cache *caches)
{
    int64_t block = MAX_BLOCK;
    while (block > MIN_BLOCK && (int64_t)peers * 2 * block * block > MAX_DOCUMENTS)
        block /= 2;
    trp_source_shuffle shuffle = {.corpus = corpus,
                                  .caches = caches,
                                  .seed = trp_splitmix((uint64_t)seed, TRP_SEED_BLEND),
                                  .windows = trp_divide_up(corpus->items, 2 * block * block)};
    shuffle.stripes = shuffle.windows > 1 ? 2 * block : 1;
    for (const char *c = corpus->name; *c; c++)
        shuffle.seed = trp_splitmix(shuffle.seed, (uint8_t)*c);
    return shuffle;
}

/* Places of the corpus. */
typedef struct {
    int64_t first, count;
} range;

/* What windows from to to - 1 of a pass take of a stripe: a range, and another if they go round. */
static void ranges_of(const trp_source_shuffle *s, int64_t pass, int64_t stripe, int64_t from,
                      int64_t to, range ranges[2])
{
    int64_t first = trp_scale(s->corpus->items, stripe, s->stripes);
    int64_t size = trp_scale(s->corpus->items, stripe + 1, s->stripes) - first;
    uint64_t random = trp_splitmix(trp_splitmix(s->seed, 2 * (uint64_t)pass), (uint64_t)stripe);
    int64_t rotation = s->stripes > 1 ? (int64_t)(random % (uint64_t)size) : 0;
    int64_t skipped = trp_scale(size, from, s->windows);
    int64_t count = trp_scale(size, to, s->windows) - skipped, start = (rotation + skipped) % size;
    ranges[0] = (range){first + start, TRP_MIN(count, size - start)};
    ranges[1] = (range){first, count - ranges[0].count};
}

/* Reads the index for the ranges of all stripes, on all threads. */
typedef struct {
    const trp_source_shuffle *shuffle;
    range *ranges;     /* two for each stripe */
    int64_t *starts;   /* for each range, the documents of those before it */
    trp_doc_ref *refs; /* gets the documents; if NULL, their tokens are counted instead */
    _Atomic int64_t tokens;
    _Atomic int failures;
    trp_error *err;
} index_job;

static int read_range(index_job *job, size_t r, trp_indexed_cache *cache, trp_error *err)
{
    const trp_corpus *corpus = job->shuffle->corpus;
    range places = job->ranges[r];
    int64_t start, end;
    if (job->refs)
        return trp_corpus_list(corpus, cache, places.first, places.count,
                               job->refs + job->starts[r], err);
    if (trp_corpus_tokens_before(corpus, cache, places.first, &start, err) < 0 ||
        trp_corpus_tokens_before(corpus, cache, places.first + places.count, &end, err) < 0)
        return -1;
    job->tokens += end - start;
    return 0;
}

static void read_stripes(void *context, size_t task, int thread_id)
{
    index_job *job = context;
    trp_error err;
    size_t first = task * STRIPES_PER_TASK;
    size_t end = TRP_MIN(first + STRIPES_PER_TASK, (size_t)job->shuffle->stripes);
    for (size_t r = 2 * first; r < 2 * end && !job->failures; r++)
        if (job->ranges[r].count &&
            read_range(job, r, &job->shuffle->caches[thread_id], &err) < 0 && !job->failures++)
            *job->err = err;
}

/* Counts the documents of windows from to to - 1 of a pass. Lists them in refs or, if that is NULL,
 * counts their tokens. */
static int read_windows(const trp_source_shuffle *s, int64_t pass, int64_t from, int64_t to,
                        trp_buf *refs, int64_t *documents, int64_t *tokens, trp_error *err)
{
    range ranges[4 * MAX_BLOCK];
    int64_t starts[4 * MAX_BLOCK];
    index_job job = {.shuffle = s, .ranges = ranges, .starts = starts, .err = err};
    *documents = 0;
    for (int64_t r = 0; r < 2 * s->stripes; *documents += ranges[r++].count) {
        if (r % 2 == 0)
            ranges_of(s, pass, r / 2, from, to, &ranges[r]);
        starts[r] = *documents;
    }
    if (refs)
        job.refs = trp_buf_push(refs, (size_t)*documents * sizeof(trp_doc_ref));
    trp_pool_run((size_t)trp_divide_up(s->stripes, STRIPES_PER_TASK), read_stripes, &job);
    *tokens = job.tokens;
    return job.failures ? -1 : 0;
}

static int load_window(trp_source_shuffle *s, trp_error *err)
{
    struct trp_shuffle_window *w = &s->window;
    int64_t count;
    s->refs.size = 0;
    if (read_windows(s, w->pass, w->number, w->number + 1, &s->refs, &count, &w->tokens, err) < 0)
        return -1;
    trp_doc_ref *refs = TRP_ITEMS(s->refs, trp_doc_ref);
    for (int64_t d = 0; d < count; d++)
        w->tokens += refs[d].length;
    trp_shuffle(
        refs, (size_t)count, sizeof *refs,
        trp_splitmix(trp_splitmix(s->seed, 2 * (uint64_t)w->pass + 1), (uint64_t)w->number));
    return 0;
}

const trp_doc_ref *trp_source_shuffle_peek(trp_source_shuffle *s, trp_error *err)
{
    struct trp_shuffle_window *w = &s->window;
    if (!s->refs.size && load_window(s, err) < 0)
        return NULL;
    if (s->documents - w->documents_before == (int64_t)TRP_LENGTH(s->refs, trp_doc_ref)) {
        bool last = w->number + 1 == s->windows;
        /* Empty documents under an index that promises tokens would make a feed without end. */
        if (last && s->tokens != (w->pass + 1) * s->corpus->tokens) {
            trp_corpus_damaged(s->corpus, err);
            return NULL;
        }
        *w = (struct trp_shuffle_window){.pass = w->pass + last,
                                         .number = last ? 0 : w->number + 1,
                                         .documents_before = s->documents,
                                         .tokens_before = s->tokens};
        if (load_window(s, err) < 0)
            return NULL;
    }
    return TRP_ITEMS(s->refs, trp_doc_ref) + (s->documents - w->documents_before);
}

/* Sets the window to the one that holds the token. */
static int find_window(trp_source_shuffle *s, int64_t token, trp_error *err)
{
    const trp_corpus *corpus = s->corpus;
    int64_t pass = token / corpus->tokens, wanted = token % corpus->tokens;
    struct {
        int64_t number, documents, tokens; /* before that window, in the pass */
    } low = {0}, high = {s->windows, corpus->items, corpus->tokens}, probe;
    for (int tries = 0; high.number - low.number > 1; tries++) {
        int64_t span = high.number - low.number;
        int64_t step = tries < MAX_INTERPOLATIONS || tries % 2
                           ? trp_scale(span, wanted - low.tokens, high.tokens - low.tokens)
                           : span / 2;
        probe.number = low.number + TRP_MAX(step, 1);
        if (read_windows(s, pass, 0, probe.number, NULL, &probe.documents, &probe.tokens, err) < 0)
            return -1;
        *(probe.tokens <= wanted ? &low : &high) = probe;
    }
    s->window =
        (struct trp_shuffle_window){.pass = pass,
                                    .number = low.number,
                                    .documents_before = pass * corpus->items + low.documents,
                                    .tokens_before = pass * corpus->tokens + low.tokens};
    return 0;
}

int trp_source_shuffle_seek(trp_source_shuffle *s, int64_t token, trp_error *err)
{
    const struct trp_shuffle_window *w = &s->window;
    bool loaded = s->refs.size && w->tokens_before <= token && token < w->tokens_before + w->tokens;
    if (!loaded && (find_window(s, token, err) < 0 || load_window(s, err) < 0))
        return -1;
    if (token < w->tokens_before || token >= w->tokens_before + w->tokens)
        return trp_corpus_damaged(s->corpus, err);
    s->documents = w->documents_before;
    s->tokens = w->tokens_before;
    for (const trp_doc_ref *ref = TRP_ITEMS(s->refs, trp_doc_ref); s->tokens + ref->length <= token;
         ref++)
        trp_source_shuffle_take(s, ref);
    return 0;
}

void trp_source_shuffle_free(trp_source_shuffle *shuffle)
{
    trp_buf_free(&shuffle->refs);
}
