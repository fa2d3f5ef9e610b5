#include "eval/batch_queue.h"

#include <stdlib.h>

#include "eval/prefix_tree.h"

/* Under --log-probs, the queue is run once its tokens have so many logits. */
enum { SPOOLED_LOGITS = 1 << 26 };

trp_batch_queue trp_batch_queue_new(const trp_loaded_model *model, const trp_model *reference,
                                    const trp_model_spec *spec, trp_accumulator *acc)
{
    trp_batch_queue q = {.loaded = model, .reference = reference, .spec = spec, .acc = acc};
    /* aux_loss counts all tokens, as in transformers. */
    q.sequences.keeps_tails = spec->masked_lm || spec->depends_on_length || spec->num_experts;
    if (spec->num_experts && !trp_eval_job_needs_doc_ids(acc->job)) {
        q.router.experts = (size_t)spec->num_experts;
        q.router.at = trp_alloc(2 * q.router.experts, sizeof(double));
    }
    if (acc->job->log_probs)
        acc->gather_tokens = SPOOLED_LOGITS / model->vocab_size;
    return q;
}

void trp_batch_queue_free(trp_batch_queue *q)
{
    trp_sequences_free(&q->sequences);
    trp_buf_free(&q->batches);
    trp_buf_free(&q->scores);
    free(q->router.at);
    trp_arena_free(&q->tags_arena);
}

/* Gives the accumulator each batch, from number *next on, whose scores have all arrived. */
static int accumulate(trp_batch_queue *q, size_t *next, trp_error *err)
{
    trp_buf_room(&q->scores, 0);
    size_t used = 0;
    for (; *next < TRP_LENGTH(q->batches, trp_queued_batch); ++*next) {
        const trp_queued_batch *batch = &TRP_ITEMS(q->batches, trp_queued_batch)[*next];
        if (used + batch->score_count > TRP_LENGTH(q->scores, trp_score))
            break;
        if (trp_accumulator_add(q->acc, &batch->tag, TRP_ITEMS(q->scores, trp_score) + used,
                                batch->score_count, err) < 0)
            return -1;
        used += batch->score_count;
    }
    trp_buf_shift(&q->scores, used * sizeof(trp_score));
    return 0;
}

/* The tokens of a micro-batch's sequences, the shared ones counted for each. */
static int64_t tokens_of(const trp_micro_batch *micro)
{
    int64_t tokens = micro->cu_seqlens[micro->sequences];
    for (int64_t s = 0; s < micro->sequences; s++)
        tokens += micro->shared[s];
    return tokens;
}

/* Where the logits of a tree's micro-batches go. */
typedef struct {
    trp_logit_spool *spool;
    const trp_prefix_tree *tree;
    size_t first_row;
} tree_logits;

static int spool_logits(void *context, size_t score, const float *logits, trp_error *err)
{
    const tree_logits *to = context;
    return trp_logit_spool_put(to->spool, to->first_row + to->tree->places[score], logits, err);
}

/* Appends the tree's scores to q->scores, in the queue's order. */
static int run_tree(trp_batch_queue *q, trp_prefix_tree *tree, int64_t total, trp_error *err)
{
    trp_logit_spool *spool = &q->acc->logits;
    tree_logits logits = {spool, tree, spool->rows_read + TRP_LENGTH(q->scores, trp_score)};
    trp_score *scores = trp_buf_push(&q->scores, tree->score_count * sizeof *scores);
    trp_arena arena = {0};
    trp_micro_batch micro;
    int rc = 0;
    for (; rc == 0 && trp_prefix_tree_next(tree, q->acc->job->micro_batch_tokens, &micro, &arena);
         trp_arena_reset(&arena)) {
        trp_token_progress progress = {q->tokens_run, q->tokens_run + tokens_of(&micro), total};
        micro.router_sums = q->router.at;
        micro.take_logits = q->acc->job->log_probs ? spool_logits : NULL;
        micro.context = &logits;
        rc = trp_model_forward(&q->loaded->model, q->reference, &micro, q->loaded->vocab_size,
                               progress, &arena, err);
        q->tokens_run = progress.after;
        for (size_t i = 0; i < micro.scored; i++)
            scores[tree->places[i]] = micro.scores[i];
    }
    trp_arena_free(&arena);
    return rc;
}

/* Other data-parallel ranks may have more micro-batches, and need this rank's experts for them. A
 * micro-batch goes through the reference first. */
static int serve_experts(const trp_batch_queue *q, trp_error *err)
{
    trp_arena arena = {0};
    int rc;
    do {
        int other = q->reference ? trp_model_serve_experts(q->reference, &arena, err) : 0;
        rc = other < 0 ? -1 : trp_model_serve_experts(&q->loaded->model, &arena, err);
        rc = rc ? rc : other;
        trp_arena_reset(&arena);
    } while (rc > 0);
    trp_arena_free(&arena);
    return rc;
}

static int accumulate_router(trp_batch_queue *q, trp_error *err)
{
    if (!q->router.experts || !q->batches.size)
        return 0;
    int rc = trp_accumulator_add_router(q->acc, &TRP_ITEMS(q->batches, trp_queued_batch)->tag,
                                        q->router, err);
    memset(q->router.at, 0, 2 * q->router.experts * sizeof(double));
    return rc;
}

/* Runs this rank's queued batches, and gives their sums to the accumulator. */
static int run_batches(trp_batch_queue *q, trp_error *err)
{
    bool may_share = !q->spec->masked_lm && !q->spec->depends_on_length;
    double share = q->share_read;
    int64_t ahead = q->tokens_ahead / q->acc->data_parallel->size;
    double queued = (double)(q->tokens_run + trp_sequences_tokens(&q->sequences) + ahead);
    int64_t total = share > 1e-9 && share <= 1 ? (int64_t)TRP_MIN(queued / share, 0x1p62) : 0;
    trp_arena arena = {0};
    trp_prefix_tree tree;
    size_t next = 0;
    trp_logit_spool_clear(&q->acc->logits);
    trp_logit_spool_add_slice(&q->acc->logits, (size_t)q->loaded->vocab_size);
    int rc = accumulate(q, &next, err);
    while (rc == 0 && trp_prefix_tree_build(&tree, &q->sequences, may_share, &arena) &&
           (rc = run_tree(q, &tree, total, err)) == 0) {
        rc = accumulate(q, &next, err);
        trp_arena_reset(&arena);
    }
    trp_arena_free(&arena);
    if (rc == 0)
        rc = accumulate_router(q, err);
    q->batches.size = 0;
    trp_arena_reset(&q->tags_arena);
    return rc;
}

int trp_batch_queue_run(trp_batch_queue *q, trp_error *err)
{
    if (run_batches(q, err) < 0 || serve_experts(q, err) < 0)
        return -1;
    return trp_accumulator_gather(q->acc, err);
}

int trp_batch_queue_make_room(trp_batch_queue *q, size_t dataset, trp_error *err)
{
    bool would_mix_datasets = q->router.experts && q->batches.size &&
                              TRP_ITEMS(q->batches, trp_queued_batch)->tag.dataset != dataset;
    if (would_mix_datasets && run_batches(q, err) < 0)
        return -1;
    return trp_accumulator_is_full(q->acc) ? trp_batch_queue_run(q, err) : 0;
}
