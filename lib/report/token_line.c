#include "report/token_line.h"

#include <math.h>

#include "base/print.h"

static bool is_key_of_token(const char *name, const void *unused)
{
    static const char *const keys[] = {
        "dataset",   "step",           "doc_id", "position",       "offset",    "token", "loss",
        "predicted", "reference_loss", "kl",     "top1_agreement", "log_probs", NULL};
    (void)unused;
    return trp_choice(keys, name) >= 0;
}

const char *trp_token_line_opening(const trp_validation *report, trp_arena *arena)
{
    trp_buf text = {0};
    trp_validation_print_opening(&text, report, is_key_of_token, arena);
    const char *opening = trp_arena_copy(arena, text.data, text.size);
    trp_buf_free(&text);
    return opening;
}

/* Six decimals are as many as float32 logits have, and take a twentieth of the time of printf. */
static void print_log_prob(trp_buf *out, double log_prob)
{
    if (!isfinite(log_prob)) {
        trp_buf_puts(out, "null");
        return;
    }
    if (log_prob < -1e9) {
        trp_print_real(out, log_prob, true);
        return;
    }
    char text[24], *end = text + sizeof text, *at = end;
    uint64_t millionths = log_prob < 0 ? (uint64_t)(0.5 - log_prob * 1e6) : 0, left = millionths;
    for (; left || end - at < 8; left /= 10) {
        if (end - at == 6)
            *--at = '.';
        *--at = (char)('0' + left % 10);
    }
    if (millionths)
        *--at = '-';
    trp_buf_add(out, at, (size_t)(end - at));
}

static void print_log_probs(trp_buf *out, const trp_score *score, const float *logits, size_t count)
{
    double log_sum = log(score->softmax.sum);
    trp_print_key(out, "log_probs");
    for (size_t id = 0; id < count; id++) {
        trp_buf_add(out, id ? "," : "[", 1);
        print_log_prob(out, (double)logits[id] - score->softmax.max - log_sum);
    }
    trp_buf_puts(out, "]");
}

void trp_token_line_print(trp_buf *out, const char *opening, const trp_score *score,
                          int64_t position, int64_t offset, const float *logits, size_t logit_count)
{
    trp_buf_puts(out, opening);
    trp_member_count(out, "position", position);
    trp_member_count(out, "offset", offset);
    trp_member_count(out, "token", score->target);
    trp_member_real(out, "loss", trp_score_loss(score));
    trp_member_count(out, "predicted", score->softmax.argmax);
    if (score->compared) {
        trp_member_real(out, "reference_loss", trp_score_loss(score) - score->loss_diff);
        trp_member_real(out, "kl", score->kl);
        trp_member_count(out, "top1_agreement", score->top1_agrees);
    }
    if (logit_count)
        print_log_probs(out, score, logits, logit_count);
    trp_buf_puts(out, "}\n");
}
