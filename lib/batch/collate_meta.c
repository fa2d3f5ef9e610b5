#include "batch/collate_meta.h"

#include "base/random.h"
#include "batch/token_counts.h"
#include "record/doc_fields.h"
#include "record/groups.h"

void trp_collate_doc_fields(const trp_pack_options *o, const trp_batch_plan *plan, bool has_filler,
                            trp_record *batch, trp_arena *arena)
{
    trp_strings keep = {0};
    bool any_group = false;
    for (size_t i = 0; i < plan->count; i++)
        any_group |= plan->pieces[i].in_group;
    for (size_t k = 0; k < o->keep.count; k++)
        trp_strings_add(&keep, o->keep.at[k], arena);
    for (const char *const *name = trp_group_fields; any_group && *name; name++)
        trp_strings_add(&keep, *name, arena);
    trp_meta lists = {0}, *fields = NULL;
    for (size_t k = 0; k < keep.count; k++) {
        if (trp_record_find(batch, keep.at[k]))
            continue;
        if (!fields) {
            fields = trp_arena_alloc(arena, plan->count, sizeof *fields);
            for (size_t i = 0; i < plan->count; i++)
                fields[i] = trp_doc_fields_parse(
                    plan->pieces[i].fields ? plan->pieces[i].fields : "{}", arena);
        }
        trp_buf list = {0};
        for (size_t i = 0; i < plan->count; i++) {
            trp_buf_puts(&list, i ? "," : "[");
            const char *value = trp_meta_find(&fields[i], keep.at[k]);
            trp_buf_puts(&list, value ? value : "null");
        }
        trp_buf_puts(&list, has_filler ? ",null]" : "]");
        trp_meta_set(&lists, keep.at[k], trp_arena_copy(arena, list.data, list.size), arena);
        trp_buf_free(&list);
    }
    if (lists.count)
        trp_meta_set(&batch->meta, "fields", trp_doc_fields_text(&lists, arena), arena);
}

/* Whether each token of the piece's text takes a causal loss, there or in an earlier piece. opens
 * says whether the piece begins a sequence. */
static bool is_fully_scored(const trp_piece *piece, bool opens)
{
    int32_t first = trp_columns_id(piece->from, piece->at);
    return !piece->truncated && !trp_columns_labelled(piece->from) &&
           (!opens || piece->overlap || trp_vocab_is_special(&piece->from->vocab, first));
}

static uint64_t cut_hash(const trp_piece *piece, int64_t position)
{
    return trp_splitmix(trp_splitmix(0, (uint64_t)piece->doc_index), (uint64_t)position);
}

/* The piece's part of meta.loose_ends; see token_counts.h. */
static int64_t cut_checksum(const trp_piece *piece)
{
    int64_t start = piece->position + piece->overlap, end = piece->position + piece->length;
    uint64_t sum =
        (piece->continues ? cut_hash(piece, end) : 0) - (start ? cut_hash(piece, start) : 0);
    return (int64_t)(sum & TRP_LOOSE_ENDS_MASK);
}

/* What bits per byte needs: the size of the text, and whether all of that text takes a loss. */
static void put_bytes(const trp_pack_options *o, const trp_batch_plan *plan, trp_meta *meta,
                      trp_arena *arena)
{
    int64_t bytes = 0, checksum = 0, offset = 0;
    bool scored = o->objective == TRP_CAUSAL;
    for (size_t i = 0; i < plan->count; offset += plan->pieces[i++].length) {
        int64_t more = plan->pieces[i].bytes;
        if (more == TRP_UNSET || __builtin_add_overflow(bytes, more, &bytes))
            return;
        checksum = (checksum + cut_checksum(&plan->pieces[i])) & TRP_LOOSE_ENDS_MASK;
        bool opens = o->layout != TRP_FIXED || offset % o->max_length == 0;
        if (o->label_next_row) /* then only the very first token is no row's target */
            opens = !plan->pieces[i].doc_index && !plan->pieces[i].position;
        scored = scored && is_fully_scored(&plan->pieces[i], opens);
    }
    trp_meta_set_int(meta, "bytes", bytes, arena);
    if (scored && checksum)
        trp_meta_set_int(meta, "loose_ends", checksum, arena);
    trp_meta_set(meta, "partly_scored", scored ? NULL : "true", arena);
}

void trp_collate_meta(const trp_pack_options *o, const trp_batch_plan *plan,
                      const trp_layout *layout, int64_t loss_tokens, trp_record *batch,
                      trp_arena *arena)
{
    trp_meta *meta = &batch->meta;
    trp_meta_set_text(meta, "objective", trp_objective_names[o->objective], arena);
    trp_meta_set_text(meta, "dataset", plan->pieces[0].from->vocab.dataset, arena);
    trp_meta_set_int(meta, "step", plan->step, arena);
    trp_meta_set_int(meta, "loss_tokens", loss_tokens, arena);
    trp_meta_set_int(meta, "pad_id", layout->pad_id, arena);
    trp_meta_set(meta, "repeated", plan->repeated ? "true" : NULL, arena);
    int64_t longest = o->max_length != TRP_UNSET ? o->max_length : o->max_tokens;
    if (longest != TRP_UNSET)
        trp_meta_set_int(meta, "max_length", longest, arena);
    if (o->pad_to_multiple_of > 1)
        trp_meta_set_int(meta, "pad_to_multiple_of", o->pad_to_multiple_of, arena);
    if (o->pad_sequences_to > 1)
        trp_meta_set_int(meta, "pad_sequences_to", o->pad_sequences_to, arena);
    put_bytes(o, plan, meta, arena);
}
