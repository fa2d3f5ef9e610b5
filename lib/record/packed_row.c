#include "record/packed_row.h"

#include <inttypes.h>
#include <math.h>

#include "base/notice.h"

enum { SEQ_LENGTHS = 1, POSITION_IDS = 2, ATTENTION_MASK = 4 };

typedef struct {
    int64_t width, tokens;                    /* with and without padding */
    const double *lengths, *positions, *mask; /* each may be NULL */
    bool lengths_count_padding;
} row_marks;

static bool is_count(double value)
{
    return value >= 0 && value <= INT32_MAX && value == floor(value);
}

/* The fast path: most rows have a mask of 0 and 1, and no other mark. */
static bool is_binary(const trp_tensor *mask)
{
    if (mask->dtype != TRP_I32)
        return mask->dtype == TRP_BOOL;
    const uint32_t *values = mask->data;
    uint32_t seen = 0;
    for (int64_t t = 0; t < mask->shape[0]; t++)
        seen |= values[t];
    return seen <= 1;
}

/* Reads the mask, and leaves 1 in place of each document's number. */
static int read_mask(row_marks *m, trp_tensor *mask, trp_arena *arena, trp_error *err)
{
    m->mask = trp_tensor_as(mask, TRP_F64, arena);
    mask->dtype = TRP_BOOL;
    uint8_t *real = trp_tensor_alloc(mask, arena);
    double highest = 0;
    for (int64_t t = 0; t < m->width; t++) {
        double value = m->mask[t];
        if (!is_count(value) || (value != 0 && value < highest))
            return trp_fail(err,
                            "attention_mask[%" PRId64 "] is %.15g, but must be 0 or 1, or number "
                            "the documents of a packed row in rising order",
                            t, value);
        highest = TRP_MAX(highest, value);
        real[t] = value != 0;
        m->tokens -= !real[t];
    }
    return 0;
}

static int read_lengths(row_marks *m, const trp_tensor *lengths, trp_arena *arena, trp_error *err)
{
    m->lengths = trp_tensor_as(lengths, TRP_F64, arena);
    int64_t sum = 0;
    for (int64_t i = 0; i < lengths->shape[0]; i++) {
        if (!is_count(m->lengths[i]))
            return trp_fail(err, "seq_lengths[%" PRId64 "] is %.15g, which is not a length", i,
                            m->lengths[i]);
        sum += (int64_t)m->lengths[i];
    }
    if (sum != m->width && sum != m->tokens)
        return trp_fail(err, "seq_lengths adds up to %" PRId64 " for %" PRId64 " tokens", sum,
                        m->tokens);
    m->lengths_count_padding = sum == m->width;
    return 0;
}

/* Padding goes to the document before it; trp_documents_convert removes it later. */
static int find_offsets(const row_marks *m, trp_doc_table *docs, trp_arena *arena, trp_error *err)
{
    int64_t *offsets = trp_arena_alloc(arena, (size_t)m->tokens + 2, sizeof *offsets);
    size_t count = 1;
    const double *length = m->lengths;
    int64_t left = 0;                       /* of the current length */
    unsigned marks = 0, any = 0, all = ~0u; /* the marks of this boundary, of any, and of all */
    for (int64_t t = 0, previous = -1; t < m->width; t++) {
        bool real = !m->mask || m->mask[t] != 0;
        if (length && (real || m->lengths_count_padding)) {
            for (; !left; left = (int64_t)*length++)
                marks |= SEQ_LENGTHS;
            left--;
        }
        if (!real)
            continue;
        if (previous >= 0) {
            if (m->positions && m->positions[t] == 0)
                marks |= POSITION_IDS;
            if (m->mask && m->mask[t] != m->mask[previous])
                marks |= ATTENTION_MASK;
            if (marks) {
                offsets[count++] = t;
                any |= marks;
                all &= marks;
            } else if (m->positions && m->positions[t] < m->positions[previous]) {
                trp_notice_once("position_ids fall within a row, but only a 0 begins a document; "
                                "seq_lengths can mark the boundaries");
            }
        }
        marks = 0;
        previous = t;
    }
    if (any & ~all)
        return trp_fail(err, "these disagree on where the row's documents begin: %s%s%s",
                        any & SEQ_LENGTHS ? "seq_lengths, " : "",
                        any & POSITION_IDS && any & ATTENTION_MASK ? "position_ids, " : "",
                        any & ATTENTION_MASK ? "attention_mask" : "position_ids");
    offsets[0] = 0;
    offsets[count] = m->width;
    docs->offsets = offsets;
    docs->count = count;
    return 0;
}

/* The row's value, if it has one, for each document; or for the first, and then zeros. */
static const int64_t *spread(const int64_t *value, size_t count, bool to_all, trp_arena *arena)
{
    if (!value)
        return NULL;
    int64_t *list = trp_arena_zeroed(arena, count, sizeof *list);
    for (size_t d = 0; d < (to_all ? count : 1); d++)
        list[d] = *value;
    return list;
}

int trp_row_unpack(trp_record *row, trp_row_marks marks, trp_arena *arena, trp_error *err)
{
    trp_tensor *mask = trp_record_find(row, "attention_mask");
    if (!marks.seq_lengths && !marks.position_ids && (!mask || is_binary(mask)))
        return 0;
    trp_doc_table *docs = &row->docs;
    row_marks m = {.width = docs->offsets[1], .tokens = docs->offsets[1]};
    if (marks.position_ids) {
        if (marks.position_ids->shape[0] != m.width)
            return trp_fail(err, "position_ids has %" PRId64 " values for %" PRId64 " tokens",
                            marks.position_ids->shape[0], m.width);
        m.positions = trp_tensor_as(marks.position_ids, TRP_F64, arena);
    }
    if ((mask && read_mask(&m, mask, arena, err) < 0) ||
        (marks.seq_lengths && read_lengths(&m, marks.seq_lengths, arena, err) < 0) ||
        find_offsets(&m, docs, arena, err) < 0)
        return -1;
    docs->bytes = spread(docs->bytes, docs->count, false, arena);
    docs->doc_id = spread(docs->doc_id, docs->count, true, arena);
    if (docs->fields) {
        const char **fields = trp_arena_alloc(arena, docs->count, sizeof *fields);
        for (size_t d = 0; d < docs->count; d++)
            fields[d] = docs->fields[0];
        docs->fields = fields;
    }
    docs->from_packed_rows = docs->doc_id && docs->count > 1;
    return 0;
}

void trp_warn_if_packed(const trp_record *docs)
{
    const trp_tensor *positions = trp_record_find(docs, "position_ids");
    const int64_t *offsets = docs->docs.offsets;
    for (size_t d = 0; positions && d < docs->docs.count; d++)
        for (int64_t t = offsets[d] + 1; t < offsets[d + 1]; t++)
            if (trp_real_at(positions->data, positions->dtype, (size_t)t) == 0)
                trp_notice_once("position_ids restart within a document, but only offsets divide a "
                                "frame; tensor-cat --keep position_ids --json gives rows that are "
                                "read as packed");
}
