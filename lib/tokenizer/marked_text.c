/* A tokenizer first splits a text at its added tokens, whose places are therefore known, and then
 * encodes each segment between them by itself. It keeps no offsets within a segment, so a place
 * there is found by also encoding the segment up to that place. */
#include "tokenizer/marked_text.h"

#include "tokenizer/pipeline.h"

typedef struct {
    const trp_tokenizer *tokenizer;
    const trp_marked_text *marked;
    int thread_id;
    trp_buf *ids, *mask, *prefix_ids;
    size_t bounds_passed;   /* of marked->loss; odd within a span */
    size_t literals_passed; /* of marked->literal_ends */
    trp_error *err;
} marker;

/* Returns the number of dropped characters, or -1. */
static int64_t encode_segment(const marker *m, trp_span text, bool split_special, trp_buf *ids)
{
    const trp_tokenizer *t = m->tokenizer;
    if (!t->pipeline)
        return t->encode(t, text.at, text.size, split_special, m->thread_id, ids, m->err);
    return trp_pipeline_encode_segment(t->pipeline, text, text.at == m->marked->text.at,
                                       split_special, m->thread_id, ids, m->err);
}

static int64_t spelled_size(const trp_tokenizer *t, int32_t id)
{
    return t->pipeline ? (int64_t)trp_pipeline_id_to_token(t->pipeline, id).size : 1;
}

/* How many of a segment's ids spell the text of prefix_ids. The two lists may differ near the end
 * of the prefix; from there on, the sizes of their tokens are compared. A token that reaches past
 * the prefix counts if round_up. */
static size_t count_covered(const marker *m, const int32_t *ids, size_t count, bool round_up)
{
    const int32_t *prefix = TRP_ITEMS(*m->prefix_ids, int32_t);
    size_t prefix_count = TRP_LENGTH(*m->prefix_ids, int32_t), n = 0;
    while (n < TRP_MIN(count, prefix_count) && ids[n] == prefix[n])
        n++;
    int64_t rest = 0;
    for (size_t i = n; i < prefix_count; i++)
        rest += spelled_size(m->tokenizer, prefix[i]);
    while (n < count && rest > 0)
        rest -= spelled_size(m->tokenizer, ids[n++]);
    return n - (rest < 0 && !round_up);
}

/* Passes the bounds of spans up to this place, and tells whether the byte there takes loss. */
static bool takes_loss(marker *m, const char *place)
{
    trp_text_offsets bounds = m->marked->loss;
    while (m->bounds_passed < bounds.count &&
           m->marked->text.at + bounds.at[m->bounds_passed] <= place)
        m->bounds_passed++;
    return m->bounds_passed % 2;
}

static int add_segment(marker *m, trp_span segment, bool split_special, trp_token_losses *losses)
{
    size_t first = TRP_LENGTH(*m->ids, int32_t);
    int64_t dropped = encode_segment(m, segment, split_special, m->ids);
    if (dropped < 0)
        return -1;
    losses->dropped += dropped;
    const int32_t *ids = TRP_ITEMS(*m->ids, int32_t) + first;
    size_t count = TRP_LENGTH(*m->ids, int32_t) - first;
    for (size_t i = 0; i < count; i++)
        losses->unknown += ids[i] == m->tokenizer->unk_id;

    char *mask = trp_buf_push(m->mask, count);
    memset(mask, takes_loss(m, segment.at), count);
    for (trp_text_offsets bounds = m->marked->loss; m->bounds_passed < bounds.count;) {
        const char *bound = m->marked->text.at + bounds.at[m->bounds_passed];
        if (bound >= trp_span_end(segment))
            break;
        bool starts_span = m->bounds_passed++ % 2 == 0;
        m->prefix_ids->size = 0;
        if (encode_segment(m, trp_span_between(segment.at, bound), split_special, m->prefix_ids) <
            0)
            return -1;
        size_t before = count_covered(m, ids, count, !starts_span);
        memset(mask + before, starts_span, count - before);
    }
    return 0;
}

static bool ends_literal(marker *m, size_t offset)
{
    trp_text_offsets ends = m->marked->literal_ends;
    while (m->literals_passed < ends.count && ends.at[m->literals_passed] < offset)
        m->literals_passed++;
    return m->literals_passed < ends.count && ends.at[m->literals_passed] == offset;
}

/* Special tokens that are found only after normalizing have no known place, so in a segment either
 * all stay text or none does. Returns 1 if all must, and 0 if none. */
static int must_split_special(const marker *m, trp_span segment)
{
    const trp_marked_text *marked = m->marked;
    size_t literals = 0, spelled = 0;
    for (size_t i = 0; i < marked->literal_ends.count; i++) {
        const char *end = marked->text.at + marked->literal_ends.at[i];
        literals += segment.at < end && end <= trp_span_end(segment);
    }
    const trp_pipeline *p = m->tokenizer->pipeline;
    if (!literals || !p)
        return literals > 0;
    trp_ints special = m->tokenizer->vocab.special_ids;
    for (size_t i = 0; i < special.count; i++) {
        trp_span token = trp_id_to_token(&p->added, special.at[i]);
        const char *at = segment.at;
        for (; token.size && (at = trp_span_find(at, trp_span_end(segment), token)); spelled++)
            at += token.size;
    }
    if (spelled > literals)
        return trp_fail(m->err, "--split-special cannot tell a special token in a message from the "
                                "template's own, as the tokenizer finds those after normalizing");
    return 1;
}

int trp_tokenize_marked(const trp_tokenizer *tokenizer, const trp_marked_text *text, int thread_id,
                        trp_buf *ids, trp_buf *mask, trp_buf *scratch, trp_token_losses *losses,
                        trp_error *err)
{
    static trp_added_vocabulary no_tokens; /* not const, which would put its table in the program */
    marker m = {tokenizer, text, thread_id, ids, mask, scratch, .err = err};
    trp_added_split split = trp_added_split_new(
        tokenizer->pipeline ? &tokenizer->pipeline->raw_tokens : &no_tokens, text->text, false);
    for (;;) {
        trp_span segment;
        size_t returned = split.returned;
        int32_t id = trp_added_split_next(&split, &segment);
        if (id != TRP_UNSET && ends_literal(&m, split.searched)) {
            split.returned = returned; /* the segment goes on */
            continue;
        }
        int split_special = must_split_special(&m, segment);
        if (split_special < 0 ||
            (segment.size && add_segment(&m, segment, split_special, losses) < 0))
            return -1;
        if (id == TRP_UNSET)
            return 0;
        trp_ids_add(ids, id);
        trp_buf_add(mask, &(bool){takes_loss(&m, text->text.at + split.searched - 1)}, 1);
    }
}
