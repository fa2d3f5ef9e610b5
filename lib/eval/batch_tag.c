#include "eval/batch_tag.h"

#include "base/notice.h"
#include "batch/piece_lists.h"
#include "batch/token_counts.h"
#include "record/doc_fields.h"

int trp_batch_tag_read(trp_batch_tag *tag, const trp_record *batch, size_t dataset, trp_error *err)
{
    const trp_meta *meta = &batch->meta;
    tag->dataset = dataset;
    tag->windows = trp_windows_unset();
    tag->text = (trp_text_size){.bytes = TRP_UNSET};
    /* A shard's meta.bytes are those of the unsharded batch. */
    if (trp_meta_is_true(meta, "partly_scored") || trp_meta_get(meta, "cp_rank"))
        return 0;
    if (trp_meta_int(meta, "bytes", 0, INT64_MAX, &tag->text.bytes, err) < 0 ||
        trp_meta_int(meta, "loose_ends", 0, TRP_LOOSE_ENDS_MASK, &tag->text.loose_ends, err) < 0)
        return trp_fail_at(err, "meta");
    return 0;
}

/* doc_ids ends with a -1 if the batch has filler. */
static int read_doc_ids(const trp_record *batch, size_t count, const int64_t **ids,
                        trp_arena *arena, trp_error *err)
{
    const trp_tensor *given = trp_record_find(batch, "doc_ids");
    if (!given) {
        trp_notice_once("the batches have no doc_ids (pack-collate --doc-ids), so doc_id counts "
                        "their sequences");
        return 0;
    }
    if (!trp_dtype_is_int(given->dtype))
        return trp_fail(err, "doc_ids must hold integers");
    *ids = trp_tensor_as(given, TRP_I64, arena);
    size_t n = trp_tensor_count(given), known = 0;
    while (known < n && (*ids)[known] >= 0)
        known++;
    if (known != count)
        return trp_fail(err,
                        "doc_ids lists %zu documents for %zu sequences, so the tokens cannot be "
                        "told apart; pack in the thd or padded layout",
                        known, count);
    return 0;
}

/* --by and --answer-field cannot do without the fields; the other reports can. */
static int read_lists(trp_piece_lists *lists, const trp_record *batch, const trp_layout *layout,
                      const trp_eval_job *job, trp_arena *arena, trp_error *err)
{
    static const char fault[] =
        "meta.fields or meta.doc_offsets does not list one document a sequence";
    if (trp_piece_lists_read(lists, &batch->meta, layout, arena))
        return 0;
    if (trp_eval_job_by_field(job) || job->answer_field)
        return trp_fail(
            err, "%s, so the tokens cannot be told apart; pack in the thd or padded layout", fault);
    if (trp_eval_job_needs_doc_ids(job))
        trp_notice_once("%s, so both are ignored", fault);
    return 0;
}

int trp_batch_tag_sequences(trp_batch_tag *tag, const trp_record *batch, const trp_eval_job *job,
                            bool causal, int64_t *seen, trp_arena *arena, trp_error *err)
{
    trp_layout layout;
    trp_piece_lists lists;
    const int64_t *ids = NULL;
    if (trp_layout_of_batch(&layout, batch, arena, err) < 0)
        return trp_fail_at(err, "%s whole batches",
                           job->by             ? "--by needs"
                           : job->answer_field ? "--answer-field needs"
                                               : "--per-document and --per-token need");
    tag->sequence_count = trp_layout_before_filler(&layout);
    if ((trp_eval_job_needs_doc_ids(job) &&
         read_doc_ids(batch, tag->sequence_count, &ids, arena, err) < 0) ||
        read_lists(&lists, batch, &layout, job, arena, err) < 0)
        return -1;
    const uint8_t *real = trp_layout_real(&layout, batch, arena).data;
    tag->sequences = trp_arena_alloc(arena, tag->sequence_count, sizeof *tag->sequences);
    for (size_t i = 0; i < tag->sequence_count; i++, ++*seen) {
        const trp_sequence *s = &layout.sequences[i];
        int64_t left_padding = 0;
        while (left_padding < s->span && !real[s->from + left_padding])
            left_padding++;
        int64_t position = causal - left_padding;
        tag->sequences[i] = (trp_sequence_tag){
            .first_cell = s->from,
            .doc_id = ids ? ids[i] : *seen,
            .in_sequence = position,
            .position = position,
            .offset = position + (lists.offsets ? lists.offsets[i] : 0),
            .fields = lists.fields ? trp_doc_fields_text(&lists.fields[i], arena) : NULL,
            .text = {.bytes = TRP_UNSET}};
    }
    return 0;
}
