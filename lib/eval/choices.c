#include "eval/choices.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "record/doc_fields.h"

bool trp_choices_continue(trp_choices *c, size_t dataset, const char *fields)
{
    return trp_group_tracker_read(&c->tracker, fields ? fields : "{}") == TRP_CONTINUES_GROUP &&
           dataset == c->dataset;
}

/* Of equal scores the first wins, as in numpy's argmax. */
static void keep_best(struct trp_best_choice *best, bool first, int64_t choice, double score)
{
    if (first || score > best->score)
        *best = (struct trp_best_choice){choice, score};
}

/* The cells of a CSV file are strings, and many benchmarks name their choices by letters. */
static int read_answer(const trp_meta *fields, const char *name, int64_t *answer, trp_error *err)
{
    const char *value = trp_meta_get(fields, name);
    if (!value)
        return trp_fail(err,
                        "--answer-field %s: the document has no such field, or it is null; "
                        "tok-encode and pack-collate pass it on under --keep %s",
                        name, name);
    size_t digits = *value == '"' ? strspn(value + 1, "0123456789") : 0;
    if (digits && digits < 10 && value[digits + 1] == '"')
        *answer = strtol(value + 1, NULL, 10);
    else if (*value == '"' && value[1] >= 'A' && value[1] <= 'Z' && value[2] == '"')
        *answer = value[1] - 'A';
    else if (trp_meta_int(fields, name, 0, INT64_MAX, answer, err) < 0)
        return trp_fail(err,
                        "--answer-field %s: %.80s is neither the number of a choice, from 0, nor "
                        "its letter, from A",
                        name, value);
    return 0;
}

/* A group counts as a whole, for one value of --by. */
static int check_by(trp_choices *c, const trp_meta *fields, const char *by, trp_error *err)
{
    if (!by)
        return 0;
    trp_meta first = trp_doc_fields_parse(c->fields.data, &c->scratch);
    return trp_same(trp_meta_get(&first, by), trp_meta_get(fields, by))
               ? 0
               : trp_fail(err,
                          "--by %s: it differs within a group, which --answer-field scores "
                          "as a whole",
                          by);
}

int trp_choices_add(trp_choices *c, size_t dataset, const char *fields, const trp_eval_job *job,
                    double loss_sum, trp_error *err)
{
    const char *answer_field = job->answer_field;
    if (!c->tracker.in_group)
        return trp_fail(err, "--answer-field: the document is in no group; tok-encode --choices "
                             "makes a group of a question's choices");
    trp_arena_reset(&c->scratch);
    trp_meta parsed = trp_doc_fields_parse(fields, &c->scratch);
    int64_t answer = 0, characters = TRP_UNSET, choice = c->tracker.choice;
    if (read_answer(&parsed, answer_field, &answer, err) < 0 ||
        trp_meta_int(&parsed, TRP_CHOICE_CHARS_FIELD, 0, INT64_MAX, &characters, err) < 0)
        return -1;
    bool first = !c->count;
    if (choice != c->count++)
        return trp_fail(err,
                        "--answer-field: this is choice %" PRId64 " of its group, but %" PRId64
                        " of the group's documents came before it",
                        choice, c->count - 1);
    if (first) {
        c->fields.size = 0;
        trp_buf_add(&c->fields, fields, strlen(fields) + 1);
        c->dataset = dataset;
        c->answer = answer;
    }
    if (answer != c->answer)
        return trp_fail(err, "--answer-field %s: it differs within a group", answer_field);
    if (check_by(c, &parsed, trp_eval_job_by_field(job), err) < 0)
        return -1;
    if (characters == TRP_UNSET)
        trp_notice_once("choice_acc_norm is null, as choices lack the field " TRP_CHOICE_CHARS_FIELD
                        "; pack-collate passes it on under --keep");
    c->has_lengths = (first || c->has_lengths) && characters != TRP_UNSET;
    keep_best(&c->best, first, choice, -loss_sum);
    keep_best(&c->best_norm, first, choice, -loss_sum / (double)characters);
    return 0;
}

int trp_choices_end(trp_choices *c, trp_choice_sums *sums, trp_error *err)
{
    int64_t count = c->count;
    c->count = 0;
    *sums = (trp_choice_sums){0};
    if (!count)
        return 0;
    if (c->answer >= count)
        return trp_fail(err,
                        "--answer-field: the group that begins with %.200s has the answer %" PRId64
                        ", but its choices are numbered from 0 to %" PRId64,
                        c->fields.data, c->answer, count - 1);
    *sums = (trp_choice_sums){.groups = 1,
                              .correct = c->best.choice == c->answer,
                              .correct_norm =
                                  c->has_lengths ? c->best_norm.choice == c->answer : TRP_UNSET};
    return 0;
}

void trp_choices_free(trp_choices *c)
{
    trp_group_tracker_free(&c->tracker);
    trp_buf_free(&c->fields);
    trp_arena_free(&c->scratch);
}
