#include "metric/sums.h"

#include <math.h>

#include "base/notice.h"
#include "batch/token_counts.h"

void trp_text_size_add(trp_text_size *text, trp_text_size more)
{
    text->loose_ends = (text->loose_ends + more.loose_ends) & TRP_LOOSE_ENDS_MASK;
    if (text->bytes == TRP_UNSET || more.bytes == TRP_UNSET ||
        __builtin_add_overflow(text->bytes, more.bytes, &text->bytes))
        text->bytes = TRP_UNSET;
}

trp_loss_sums trp_loss_sums_of(const trp_score *scores, size_t count, trp_text_size text)
{
    trp_loss_sums sums = {.tokens = (int64_t)count, .batches = 1, .text = text};
    trp_spread losses = {0}, diffs = {0};
    double finite = 0;
    for (const trp_score *score = scores; score < scores + count; score++) {
        double loss = trp_score_loss(score), weight = score->weighted ? score->weight : 1;
        sums.weighted.any |= score->weighted;
        if (!isfinite(loss + score->loss_diff + score->kl)) {
            sums.nonfinite++;
            continue;
        }
        sums.correct += score->softmax.argmax == score->target;
        sums.loss_sum += loss;
        sums.weighted.weight_sum += weight;
        sums.weighted.loss_sum += weight * loss;
        if (weight < 0)
            trp_notice_once("some loss_weights are negative, so weighted_loss is not a mean");
        if (score->compared) {
            sums.reference.kl_sum += score->kl;
            sums.reference.loss_diff_sum += score->loss_diff;
            sums.reference.top1_agreed += score->top1_agrees;
            trp_spread_merge(&diffs, finite, (trp_spread){score->loss_diff, 0}, 1);
        }
        trp_spread_merge(&losses, finite++, (trp_spread){loss, 0}, 1);
    }
    sums.loss_scatter = losses.scatter;
    sums.reference.loss_diff_scatter = diffs.scatter;
    sums.scored_batches = count > 0;
    sums.batch_mean_sum = losses.mean;
    return sums;
}

static double finite_tokens(const trp_loss_sums *sums)
{
    return (double)(sums->tokens - sums->nonfinite);
}

static trp_spread spread_of(const trp_loss_sums *sums)
{
    return (trp_spread){sums->loss_sum / TRP_MAX(finite_tokens(sums), 1), sums->loss_scatter};
}

static trp_spread diff_spread_of(const trp_loss_sums *sums)
{
    return (trp_spread){sums->reference.loss_diff_sum / TRP_MAX(finite_tokens(sums), 1),
                        sums->reference.loss_diff_scatter};
}

/* Needs the counts of tokens as they were before the addition. */
static void add_reference(trp_loss_sums *sums, const trp_loss_sums *more)
{
    trp_spread diffs = diff_spread_of(sums);
    trp_spread_merge(&diffs, finite_tokens(sums), diff_spread_of(more), finite_tokens(more));
    sums->reference.loss_diff_scatter = diffs.scatter;
    sums->reference.loss_diff_sum += more->reference.loss_diff_sum;
    sums->reference.kl_sum += more->reference.kl_sum;
    sums->reference.top1_agreed += more->reference.top1_agreed;
}

static void add_choices(trp_choice_sums *sums, trp_choice_sums more)
{
    sums->groups += more.groups;
    sums->correct += more.correct;
    bool known = sums->correct_norm != TRP_UNSET && more.correct_norm != TRP_UNSET;
    sums->correct_norm = known ? sums->correct_norm + more.correct_norm : TRP_UNSET;
}

void trp_loss_sums_add(trp_loss_sums *sums, const trp_loss_sums *more)
{
    trp_spread losses = spread_of(sums);
    trp_spread_merge(&losses, finite_tokens(sums), spread_of(more), finite_tokens(more));
    sums->loss_scatter = losses.scatter;
    add_reference(sums, more);
    sums->tokens += more->tokens;
    sums->correct += more->correct;
    sums->nonfinite += more->nonfinite;
    sums->loss_sum += more->loss_sum;
    sums->weighted.any |= more->weighted.any;
    sums->weighted.weight_sum += more->weighted.weight_sum;
    sums->weighted.loss_sum += more->weighted.loss_sum;
    sums->batches += more->batches;
    sums->scored_batches += more->scored_batches;
    sums->batch_mean_sum += more->batch_mean_sum;
    trp_text_size_add(&sums->text, more->text);
    add_choices(&sums->choices, more->choices);
}

/* The standard error of the mean of n values, from their sum of squared deviations. */
static double standard_error(double scatter, double n)
{
    return n > 1 ? sqrt(scatter / (n - 1) / n) : NAN;
}

trp_loss_metrics trp_loss_metrics_of(const trp_loss_sums *sums)
{
    /* Every metric is divided by a count, so a NaN there makes all of them NaN. */
    double valid = sums->tokens && !sums->nonfinite ? 1 : NAN;
    const trp_choice_sums *choices = &sums->choices;
    const trp_reference_sums *reference = &sums->reference;
    const trp_weighted_sums *weighted = &sums->weighted;
    double n = valid * (double)sums->tokens, groups = valid * (double)choices->groups;
    double acc = (double)choices->correct / groups;
    double norm = choices->correct_norm == TRP_UNSET ? NAN : (double)choices->correct_norm / groups;
    return (trp_loss_metrics){
        .loss = sums->loss_sum / n,
        .perplexity = exp(sums->loss_sum / n),
        .acc = (double)sums->correct / n,
        .batch_mean_loss = sums->batch_mean_sum / (valid * (double)sums->scored_batches),
        .loss_stderr = standard_error(sums->loss_scatter, n),
        .bits_per_byte = sums->text.bytes > 0 && !sums->text.loose_ends
                             ? sums->loss_sum / M_LN2 / (valid * (double)sums->text.bytes)
                             : NAN,
        .weighted_loss = weighted->any && weighted->weight_sum > 0
                             ? weighted->loss_sum / (valid * weighted->weight_sum)
                             : NAN,
        .choice_acc = acc,
        .choice_acc_stderr = standard_error(groups * acc * (1 - acc), groups),
        .choice_acc_norm = norm,
        .choice_acc_norm_stderr = standard_error(groups * norm * (1 - norm), groups),
        .reference_loss = (sums->loss_sum - reference->loss_diff_sum) / n,
        .loss_diff = reference->loss_diff_sum / n,
        .loss_diff_stderr = standard_error(reference->loss_diff_scatter, n),
        .kl = reference->kl_sum / n,
        .top1_agreement = (double)reference->top1_agreed / n,
    };
}
