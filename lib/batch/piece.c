#include "batch/piece.h"

#include "record/doc_fields.h"
#include "simd/kernel.h"

trp_columns *trp_columns_of(const trp_record *docs, trp_strings keep, trp_arena *arena)
{
    size_t fields = TRP_KNOWN_FIELDS + keep.count;
    trp_columns *from = trp_arena_zeroed(arena, 1, sizeof *from + fields * sizeof *from->columns);
    for (size_t f = 0; f < fields; f++) {
        const trp_tensor *field = trp_record_find(
            docs, f < TRP_KNOWN_FIELDS ? trp_field_names[f] : keep.at[f - TRP_KNOWN_FIELDS]);
        if (field)
            from->columns[f] = (struct trp_column){field->data, field->dtype};
    }
    return from;
}

int trp_columns_check_kept(const trp_columns *from, const char *fields, trp_strings keep,
                           trp_arena *arena, trp_error *err)
{
    trp_meta parsed = fields ? trp_doc_fields_parse(fields, arena) : (trp_meta){0};
    for (size_t k = 0; k < keep.count; k++)
        if (!from->columns[TRP_KNOWN_FIELDS + k].data && !trp_meta_find(&parsed, keep.at[k]))
            return trp_fail(err, "--keep %s: the document has no such field", keep.at[k]);
    return 0;
}

bool trp_columns_labelled(const trp_columns *from)
{
    for (int field = TRP_LABELS; field <= TRP_ASSISTANT_MASKS; field++)
        if (from->columns[field].data)
            return true;
    return false;
}

bool trp_columns_is_special(const trp_columns *from, int64_t token)
{
    const uint8_t *marks = from->columns[TRP_SPECIAL_TOKENS_MASK].data;
    return (marks && marks[token]) ||
           trp_vocab_is_special(&from->vocab, trp_columns_id(from, token));
}

void trp_piece_read(const trp_piece *piece, size_t field, void *to, trp_dtype dtype)
{
    const struct trp_column *column = &piece->from->columns[field];
    const char *from = column->data;
    size_t n = (size_t)piece->length, size = trp_dtype_size(column->dtype);
    if (!from) {
        trp_fill(to, dtype, 0, 0, n);
        return;
    }
    trp_kernel->convert(to, dtype, from + (size_t)piece->at * size, column->dtype, n);
    if (piece->truncated)
        trp_convert((char *)to + (n - 1) * trp_dtype_size(dtype), dtype,
                    from + (size_t)piece->last * size, column->dtype, 1);
    if (piece->keeps_opening)
        trp_convert(to, dtype, from + (size_t)trp_piece_token(piece, 0) * size, column->dtype, 1);
}

trp_piece trp_pieces_join(const trp_piece *pieces, size_t count, size_t *next)
{
    size_t i = *next;
    trp_piece span = pieces[i++];
    for (; !span.truncated && i < count; i++) {
        const trp_piece *piece = &pieces[i];
        if (piece->from != span.from || piece->truncated || piece->at != span.last + 1 ||
            piece->length > INT32_MAX - span.length)
            break;
        span.length += piece->length;
        span.last = piece->last;
    }
    *next = i;
    return span;
}

trp_piece trp_piece_split(trp_piece *rest, int32_t length)
{
    trp_piece first = *rest;
    first.length = length;
    first.continues = true;
    first.last = first.at + length - 1;
    first.overlap = TRP_MIN(rest->overlap, length);
    rest->keeps_opening = false;
    rest->at += length;
    rest->position += length;
    rest->length -= length;
    rest->overlap -= first.overlap;
    rest->bytes = TRP_MIN(rest->bytes, 0);
    return first;
}
