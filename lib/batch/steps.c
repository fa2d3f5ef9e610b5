#include "batch/steps.h"

#include <inttypes.h>

#include "base/random.h"
#include "batch/balance.h"

enum { MIN_BUFFER_STEPS = 4 };

uint64_t trp_hash_after(uint64_t hash, const trp_queued_batch *batch)
{
    return trp_splitmix(hash, batch->hash) & TRP_HASH_MASK;
}

void trp_steps_resume(trp_steps *steps, trp_position position, int64_t step)
{
    steps->resume = position;
    steps->resuming = position.batches || position.steps;
    steps->step = step - position.steps;
    steps->position = (trp_position){
        .restart = position.restart, .phase = position.phase, .old_end = position.old_end};
}

/* Passes over a batch that the resumed run has had. */
static void skip(trp_steps *steps, const trp_queued_batch *batch)
{
    steps->counts->tokens_skipped += batch->tokens;
    steps->draws += batch->draws;
}

/* About how many tokens past its restart point the packer had read when it made the mark. */
static int64_t reach_of_mark(const trp_steps *steps)
{
    const trp_pack_options *o = steps->options;
    int64_t reach = o->strategy == TRP_BEST_FIT ? o->buffer_tokens : 0;
    double batches = (double)steps->resume.batches + 1;
    if (o->balance == TRP_BALANCE_STEPS) {
        reach += o->buffer_tokens;
        batches += MIN_BUFFER_STEPS * (double)trp_pack_step_size(o);
    }
    double batch = o->max_tokens != TRP_UNSET
                       ? (double)trp_pack_budget(o)
                       : (double)o->batch_size * (double)TRP_MAX(o->max_length, 0);
    return (int64_t)TRP_MIN((double)reach + batches * batch, 0x1p60);
}

static int refuse_mark(const trp_steps *steps, const char *cause, trp_error *err)
{
    if (!steps->in_blend)
        return trp_fail(err, "--resume: %s, so the mark is from other data", cause);
    const trp_restart_point *restart = &steps->resume.restart;
    return trp_fail(err,
                    "--resume: %s, so the mark is from other data, or a change to the blend "
                    "reaches back into the buffer that the mark lies in; put a new phase or end "
                    "beyond about %" PRIu64 " tokens",
                    cause,
                    (uint64_t)restart->tokens + (uint64_t)restart->offset +
                        (uint64_t)reach_of_mark(steps));
}

/* Ends the resume if the position is the one that it looks for. */
static int check_resumed(trp_steps *steps, trp_position position, trp_error *err)
{
    const trp_position *wanted = &steps->resume;
    if (position.batches == wanted->batches && position.steps == wanted->steps)
        steps->resuming = false;
    if (memcmp(&position.restart, &wanted->restart, sizeof position.restart) != 0 ||
        (!steps->resuming && position.hash != wanted->hash))
        return refuse_mark(steps,
                           "the batches before the mark are not those that it was made after", err);
    return 0;
}

/* Gives each slot of a step its rank, and counts the ranks' costs. */
static const size_t *assign_ranks(trp_steps *steps, const trp_queued_batch *const *batches,
                                  size_t count)
{
    const trp_pack_options *o = steps->options;
    size_t size = (size_t)trp_pack_step_size(o), ranks = (size_t)o->dp_size;
    size_t *rank_of = trp_arena_alloc(&steps->scratch, size, sizeof *rank_of);
    double *costs = trp_arena_alloc(&steps->scratch, size, sizeof *costs);
    double *loads = trp_arena_zeroed(&steps->scratch, ranks, sizeof *loads), total = 0, most = 0;
    for (size_t slot = 0; slot < size; slot++) {
        costs[slot] = batches[slot < count ? slot : slot % count]->cost;
        rank_of[slot] = slot % ranks;
    }
    if (o->balance != TRP_UNBALANCED && o->batches_per_step > 1)
        trp_balance_ranks(costs, size, ranks, rank_of, &steps->scratch);
    for (size_t slot = 0; slot < size; slot++) {
        loads[rank_of[slot]] += costs[slot];
        total += costs[slot];
        most = TRP_MAX(most, loads[rank_of[slot]]);
    }
    steps->counts->max_cost += most;
    steps->counts->mean_cost += total / (double)ranks;
    return rank_of;
}

/* Makes a step of count batches. If they are too few, it goes through them again. */
static void make_step(trp_steps *steps, const trp_waiting *waiting,
                      const trp_queued_batch *const *batches, size_t count, trp_position end)
{
    const trp_pack_options *o = steps->options;
    trp_token_counts *counts = steps->counts;
    if (++steps->step <= o->skip_steps || steps->resuming) {
        for (size_t i = 0; i < count; i++)
            skip(steps, batches[i]);
        return;
    }
    int64_t *draws = trp_arena_alloc(&steps->scratch, count, sizeof *draws);
    for (size_t i = 0; i < count; steps->draws += batches[i++]->draws)
        draws[i] = steps->draws;
    const size_t *rank_of = assign_ranks(steps, batches, count);
    for (size_t slot = 0; slot < (size_t)trp_pack_step_size(o); slot++) {
        bool repeated = slot >= count;
        size_t i = repeated ? slot % count : slot;
        const trp_queued_batch *batch = batches[i];
        if (rank_of[slot] != (size_t)o->dp_rank) {
            counts->tokens_skipped += repeated ? 0 : batch->tokens;
            continue;
        }
        trp_batch_plan plan = {.count = batch->count,
                               .spilled = batch->spilled,
                               .step = steps->step,
                               .step_end = end,
                               .repeated = repeated,
                               .draws = draws[i],
                               .step_draws = draws[0]};
        if (!batch->spilled.size) {
            plan.pieces = waiting->pieces + batch->first;
            if (o->label_next_row && plan.pieces + plan.count < waiting->pieces_end)
                plan.next = plan.pieces + plan.count;
        }
        trp_buf_add(&steps->plans, &plan, sizeof plan);
        counts->tokens_repeated += repeated ? batch->tokens : 0;
        counts->tokens_out += batch->tokens;
        counts->batches++;
    }
}

/* Makes the steps of count batches: one step, or those of a buffer of --balance steps. */
static int make_steps(trp_steps *steps, const trp_waiting *waiting, const trp_queued_batch *first,
                      size_t count, trp_error *err)
{
    const trp_pack_options *o = steps->options;
    trp_arena *scratch = &steps->scratch;
    size_t size = TRP_MIN((size_t)trp_pack_step_size(o), count);
    trp_arena_reset(scratch);
    size_t *order = trp_arena_alloc(scratch, count, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    if (count > size) {
        double *costs = trp_arena_alloc(scratch, count, sizeof *costs);
        for (size_t i = 0; i < count; i++)
            costs[i] = first[i].cost;
        uint64_t seed = trp_splitmix((uint64_t)o->seed, TRP_SEED_BALANCE);
        trp_balance_steps(costs, count / size, size, trp_splitmix(seed, (uint64_t)steps->step),
                          order, scratch);
    }
    const trp_queued_batch **batches = trp_arena_alloc(scratch, size, sizeof(trp_queued_batch *));
    trp_position end = steps->position;
    steps->position = first[count - 1].end;
    int64_t old_end = steps->cut_short ? waiting->feed_end : 0;
    if (!steps->position.old_end && steps->position.restart.tokens < old_end)
        steps->position.old_end = old_end;
    end.phase = steps->position.phase;
    if (!end.old_end)
        end.old_end = steps->position.old_end ? steps->position.old_end : old_end;
    for (size_t done = 0; done < count; done += size) {
        for (size_t i = 0; i < size; i++) {
            batches[i] = &first[order[done + i]];
            end.hash = trp_hash_after(end.hash, batches[i]);
        }
        end.steps++;
        make_step(steps, waiting, batches, size, done + size < count ? end : steps->position);
        if (steps->resuming && check_resumed(steps, end, err) < 0)
            return -1;
    }
    return steps->resuming
               ? refuse_mark(steps, "the buffer of --balance steps ends before the mark", err)
               : 0;
}

/* How many of the batches make the next whole steps; 0 if that is not known yet. A buffer of
 * --balance steps ends once it is full, or with the last step before a new phase or epoch. */
static size_t next_count(trp_steps *steps, const trp_queued_batch *batches, size_t complete,
                         bool last)
{
    const trp_pack_options *o = steps->options;
    size_t size = (size_t)trp_pack_step_size(o), *n = &steps->scanned;
    if (o->balance != TRP_BALANCE_STEPS)
        return complete >= size ? size : 0;
    bool ends = false;
    while (!ends && *n < complete && !(ends = batches[*n].opens_period && *n >= size)) {
        steps->scanned_tokens += batches[(*n)++].tokens;
        ends = *n % size == 0 && *n >= MIN_BUFFER_STEPS * size &&
               steps->scanned_tokens >= o->buffer_tokens;
    }
    if (!ends && !last)
        return 0;
    steps->cut_short = !ends;
    size_t count = *n - *n % size;
    *n = 0;
    steps->scanned_tokens = 0;
    return count;
}

static int finish(trp_steps *steps, const trp_waiting *waiting, size_t *taken, trp_error *err)
{
    const trp_pack_options *o = steps->options;
    if (*taken < waiting->count && !o->drop_last) {
        if (make_steps(steps, waiting, waiting->at + *taken, waiting->count - *taken, err) < 0)
            return -1;
        *taken = waiting->count;
    }
    if (steps->resuming)
        return refuse_mark(steps, "the input ends before the mark", err);
    if (o->skip_steps > steps->step)
        return trp_fail(err,
                        "--skip-steps %" PRId64 " is past the end: the input has %" PRId64 " steps",
                        o->skip_steps, steps->step);
    return 0;
}

int trp_steps_make(trp_steps *steps, trp_waiting waiting, size_t *taken, trp_error *err)
{
    *taken = 0;
    while (steps->resuming && steps->position.batches < steps->resume.batches &&
           *taken < waiting.complete) {
        skip(steps, &waiting.at[*taken]);
        steps->position = waiting.at[(*taken)++].end;
        if (check_resumed(steps, steps->position, err) < 0)
            return -1;
    }
    while (*taken < waiting.complete) {
        const trp_queued_batch *first = waiting.at + *taken;
        size_t count = next_count(steps, first, waiting.complete - *taken, waiting.last);
        if (!count)
            break;
        if (make_steps(steps, &waiting, first, count, err) < 0)
            return -1;
        *taken += count;
    }
    return waiting.last ? finish(steps, &waiting, taken, err) : 0;
}

bool trp_steps_may_need(const trp_steps *steps, size_t index, size_t count)
{
    const trp_pack_options *o = steps->options;
    if (o->balance == TRP_BALANCE_STEPS ||
        (o->balance == TRP_BALANCE_RANKS && o->batches_per_step > 1))
        return true;
    /* If the input ends with n >= count batches, they come again in the slots from n on. */
    size_t last_slot = (size_t)(trp_pack_step_size(o) - o->dp_size + o->dp_rank);
    return index % (size_t)o->dp_size == (size_t)o->dp_rank ||
           (!o->drop_last && index + count <= last_slot);
}

void trp_steps_free(trp_steps *steps)
{
    trp_buf_free(&steps->plans);
    trp_arena_free(&steps->scratch);
}
