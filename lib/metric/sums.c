#include "metric/sums.h"

#include <math.h>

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
    trp_spread losses = {0};
    double finite = 0;
    for (const trp_score *score = scores; score < scores + count; score++) {
        double loss = trp_score_loss(score);
        if (!isfinite(loss)) {
            sums.nonfinite++;
            continue;
        }
        sums.correct += score->softmax.argmax == score->target;
        sums.loss_sum += loss;
        trp_spread_merge(&losses, finite++, (trp_spread){loss, 0}, 1);
    }
    sums.loss_scatter = losses.scatter;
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
    sums->tokens += more->tokens;
    sums->correct += more->correct;
    sums->nonfinite += more->nonfinite;
    sums->loss_sum += more->loss_sum;
    sums->batches += more->batches;
    sums->scored_batches += more->scored_batches;
    sums->batch_mean_sum += more->batch_mean_sum;
    trp_text_size_add(&sums->text, more->text);
    add_choices(&sums->choices, more->choices);
}

/* Of a mean of n values, from the sum of their squared distances from it. */
static double standard_error(double scatter, double n)
{
    return n > 1 ? sqrt(scatter / (n - 1) / n) : NAN;
}

trp_loss_metrics trp_loss_metrics_of(const trp_loss_sums *sums)
{
    if (!sums->tokens || sums->nonfinite)
        return (trp_loss_metrics){NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    const trp_choice_sums *choices = &sums->choices;
    double n = (double)sums->tokens, groups = choices->groups ? (double)choices->groups : NAN;
    double acc = (double)choices->correct / groups;
    double norm = choices->correct_norm == TRP_UNSET ? NAN : (double)choices->correct_norm / groups;
    return (trp_loss_metrics){
        .choice_acc = acc,
        .choice_acc_stderr = standard_error(groups * acc * (1 - acc), groups),
        .choice_acc_norm = norm,
        .choice_acc_norm_stderr = standard_error(groups * norm * (1 - norm), groups),
        .loss = sums->loss_sum / n,
        .perplexity = exp(sums->loss_sum / n),
        .acc = (double)sums->correct / n,
        .batch_mean_loss = sums->batch_mean_sum / (double)sums->scored_batches,
        .loss_stderr = standard_error(sums->loss_scatter, n),
        .bits_per_byte = sums->text.bytes > 0 && !sums->text.loose_ends
                             ? sums->loss_sum / M_LN2 / (double)sums->text.bytes
                             : NAN,
    };
}
