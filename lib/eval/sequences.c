#include "eval/sequences.h"

#include <inttypes.h>

#include "batch/layout.h"

typedef trp_queued_token token;

/* The state of trp_sequences_add_batch. */
typedef struct {
    trp_sequences *queue;
    const trp_model_spec *spec;
    const int64_t *ids, *positions, *types; /* by cell; the last two may be NULL */
    const uint8_t *real;                    /* by cell: a token, not padding */
    bool split_by_positions;                /* a jump in the positions begins a sequence */
    const trp_score *score, *scores_end;
    size_t score_count;
    trp_error *err;
} batch_reader;

int64_t trp_sequences_tokens(const trp_sequences *queue)
{
    return (int64_t)TRP_LENGTH(queue->tokens, token);
}

int trp_check_token_id(const trp_model_spec *spec, int64_t id, trp_error *err)
{
    if (id < 0 || id >= spec->vocab_size)
        return trp_fail(err,
                        "the token id %" PRId64 " is outside the model's vocabulary of %" PRId64
                        "; encode the text with the model's own tokenizer",
                        id, spec->vocab_size);
    return 0;
}

int trp_check_token_types(const trp_model_spec *spec, const trp_record *record, trp_error *err)
{
    if (spec->token_types_are_tokens && trp_record_find(record, "token_type_ids"))
        return trp_fail(err, "token_type_ids are not implemented for %s; leave them out",
                        spec->model_type);
    return 0;
}

token *trp_sequences_begin(trp_sequences *queue, size_t length)
{
    return trp_buf_push(&queue->tokens, length * sizeof(token));
}

size_t trp_sequences_end(trp_sequences *queue, size_t length)
{
    size_t start = TRP_LENGTH(queue->tokens, token) - length, kept = length;
    while (kept && TRP_ITEMS(queue->tokens, token)[start + kept - 1].target == TRP_NO_LOSS)
        kept--;
    kept = kept && queue->keeps_tails ? length : kept;
    queue->tokens.size = (start + kept) * sizeof(token);
    if (kept)
        trp_buf_add(&queue->lengths, &kept, sizeof kept);
    return kept;
}

int trp_sequences_add_window(trp_sequences *queue, const trp_document *doc, trp_window window,
                             int64_t first_cell, int64_t vocab_size, size_t *score_count,
                             trp_error *err)
{
    /* The window's last token is only predicted. */
    size_t length = (size_t)window.length - 1;
    token *tokens = trp_sequences_begin(queue, length);
    for (int32_t t = 0; (size_t)t < length; t++) {
        int64_t at = window.offset + t;
        int32_t target = t + 1 < window.overlap ? TRP_NO_LOSS : trp_document_label(doc, at + 1);
        if (target != TRP_NO_LOSS &&
            trp_check_label(target, at + 1 - doc->added_bos, vocab_size, err) < 0)
            return -1;
        *score_count += target != TRP_NO_LOSS;
        tokens[t] = (token){.id = trp_document_token(doc, at),
                            .position = t,
                            .cell = (int32_t)first_cell + t,
                            .target = target,
                            .weighted = doc->weights != NULL,
                            .weight = doc->weights ? doc->weights[at + 1 - doc->added_bos] : 0};
    }
    trp_sequences_end(queue, length);
    return 0;
}

static int end_batch_sequence(batch_reader *in, int64_t length)
{
    const trp_model_spec *spec = in->spec;
    if (length > spec->max_seqlen)
        return trp_fail(in->err,
                        "a sequence has %" PRId64 " tokens, more than the model's context of "
                        "%" PRId64 "; pack-collate --max-length cuts it",
                        length, spec->max_seqlen);
    size_t kept = trp_sequences_end(in->queue, (size_t)length);
    size_t end = TRP_LENGTH(in->queue->tokens, token);
    const token *tokens = TRP_ITEMS(in->queue->tokens, token);
    for (size_t t = end - kept; t < end; t++)
        if (tokens[t].position < 0 || tokens[t].position > spec->max_position)
            return trp_fail(in->err, "position_ids must be from 0 to %" PRId64 " for this model",
                            spec->max_seqlen - 1);
    return 0;
}

/* score is NULL for a token that has none. */
static int add_token(batch_reader *in, int64_t cell, int64_t position, const trp_score *score)
{
    const trp_model_spec *spec = in->spec;
    int64_t id = in->ids[cell], type = in->types ? in->types[cell] : 0;
    if (trp_check_token_id(spec, id, in->err) < 0)
        return -1;
    if (in->types && (type < 0 || type >= spec->type_vocab_size))
        return trp_fail(in->err, "the model has no token type %" PRId64, type);
    token next = {.id = (int32_t)id,
                  .position = position < 0 || position > INT32_MAX ? -1 : (int32_t)position,
                  .type = (int32_t)type,
                  .cell = (int32_t)cell,
                  .target = score ? (int32_t)score->target : TRP_NO_LOSS,
                  .weighted = score && score->weighted,
                  .weight = score ? score->weight : 0};
    trp_buf_add(&in->queue->tokens, &next, sizeof next);
    in->score_count += score != NULL;
    return 0;
}

static int add_sequence(batch_reader *in, const trp_sequence *s)
{
    const trp_model_spec *spec = in->spec;
    int64_t length = 0, unpadded = 0, end = s->from + s->span;
    for (int64_t cell = s->from; cell < end; cell++) {
        bool scored = in->score < in->scores_end && in->score->cell == cell;
        const trp_score *score = scored ? in->score++ : NULL;
        if (!in->real[cell]) {
            bool before_first = !spec->masked_lm && !length && cell + 1 < end && in->real[cell + 1];
            if (scored && !before_first)
                return trp_fail(in->err,
                                "position %" PRId64 " is padding but has a label; make that -100",
                                cell);
            continue;
        }
        if (length && in->split_by_positions &&
            (uint64_t)in->positions[cell] - (uint64_t)in->positions[cell - 1] != 1) {
            if (end_batch_sequence(in, length) < 0)
                return -1;
            length = unpadded = 0;
        }
        int64_t position = trp_token_position(
            spec, in->ids[cell], in->positions ? in->positions[cell] : length, &unpadded);
        if (add_token(in, cell, position, score) < 0)
            return -1;
        length++;
    }
    return end_batch_sequence(in, length);
}

static const int64_t *integers(const trp_record *batch, const char *name, trp_arena *arena)
{
    const trp_tensor *tensor = trp_record_find(batch, name);
    return tensor ? trp_tensor_as(tensor, TRP_I64, arena) : NULL;
}

int trp_sequences_add_batch(trp_sequences *queue, const trp_model_spec *spec,
                            const trp_record *batch, const trp_scores *scores, size_t *score_count,
                            trp_arena *arena, trp_error *err)
{
    trp_layout layout;
    if (trp_layout_of_batch(&layout, batch, arena, err) < 0)
        return -1;
    batch_reader in = {.queue = queue,
                       .spec = spec,
                       .ids = integers(batch, "input_ids", arena),
                       .positions = integers(batch, "position_ids", arena),
                       .types =
                           spec->type_vocab_size ? integers(batch, "token_type_ids", arena) : NULL,
                       .real = trp_layout_real(&layout, batch, arena).data,
                       .score = scores->at,
                       .scores_end = scores->at + scores->count,
                       .err = err};
    if (!in.ids)
        return trp_fail(err, "there are no input_ids to run the model on");
    if (trp_check_token_types(spec, batch, err) < 0)
        return -1;
    /* As transformers reads what DataCollatorWithFlattening gives. */
    in.split_by_positions =
        in.positions && !layout.packed && !trp_record_find(batch, "attention_mask");
    for (size_t s = 0; s < layout.count; s++)
        if (add_sequence(&in, &layout.sequences[s]) < 0)
            return -1;
    *score_count = in.score_count;
    return 0;
}

void trp_sequences_free(trp_sequences *queue)
{
    trp_buf_free(&queue->tokens);
    trp_buf_free(&queue->lengths);
}
