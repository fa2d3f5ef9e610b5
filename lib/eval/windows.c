#include "eval/windows.h"

#include <inttypes.h>

#include "base/notice.h"

const char *const trp_protocol_names[] = {"sliding", "lm-eval", "pseudo", NULL};

int trp_windows_validate(trp_windows *w, int64_t context_length, int64_t max_seqlen, trp_error *err)
{
    if (w->max_length > max_seqlen)
        return trp_misuse(err,
                          "--max-length %" PRId64 " is more than the model's context of %" PRId64,
                          w->max_length, max_seqlen);
    if (w->max_length == TRP_UNSET)
        w->max_length = context_length;
    if (w->protocol != TRP_SLIDING && w->stride != TRP_UNSET)
        return trp_misuse(err, "--protocol %s has its own windows, and takes no --stride",
                          trp_protocol_names[w->protocol]);
    if (w->protocol == TRP_PSEUDO)
        return w->max_length >= 3 ? 0
                                  : trp_misuse(err, "a window needs room for two special tokens "
                                                    "and the mask; raise --max-length");
    if (w->stride > w->max_length)
        return trp_misuse(err,
                          "--stride %" PRId64 " would pass over tokens: the windows hold %" PRId64,
                          w->stride, w->max_length);
    if (trp_windows_length(w) < 2)
        return trp_misuse(err, "a window of one token scores nothing; raise --max-length");
    if (w->stride == TRP_UNSET)
        w->stride = trp_windows_length(w) - 1;
    return 0;
}

bool trp_window_next(trp_window *window, const trp_windows *windows, int64_t n)
{
    int64_t full = trp_windows_length(windows), end = window->offset + window->length;
    if (end == n)
        return false;
    int64_t offset = end ? window->offset + windows->stride : 0;
    /* lm-eval's last window starts early enough to be full. */
    if (end && windows->protocol == TRP_LM_EVAL)
        offset = TRP_MIN(offset, n - full);
    *window = (trp_window){
        .offset = offset, .length = TRP_MIN(full, n - offset), .overlap = end - offset};
    return true;
}

trp_document trp_document_view(const trp_record *docs, size_t index, int64_t bos_id)
{
    int64_t start = docs->docs.offsets[index], length = docs->docs.offsets[index + 1] - start;
    if (!length)
        return (trp_document){0};
    const trp_tensor *labels = trp_record_find(docs, "labels");
    trp_document doc = {.bos_id = (int32_t)bos_id, .labelled = labels != NULL};
    doc.ids = (const int32_t *)docs->tensors[0].data + start;
    doc.labels = labels ? (const int32_t *)labels->data + start : doc.ids;
    const trp_tensor *weights = trp_record_find(docs, trp_field_names[TRP_LOSS_WEIGHTS]);
    doc.weights = weights ? (const float *)weights->data + start : NULL;
    doc.added_bos = bos_id != TRP_UNSET && doc.ids[0] != bos_id;
    doc.length = length + doc.added_bos;
    for (size_t i = 0; i < TRP_COUNT(doc.loss_masks); i++) {
        const trp_tensor *mask = trp_record_find(docs, trp_field_names[TRP_LOSS_MASK + i]);
        doc.loss_masks[i] = mask ? (const uint8_t *)mask->data + start : NULL;
        doc.labelled |= mask != NULL;
    }
    return doc;
}

int32_t trp_document_label(const trp_document *doc, int64_t t)
{
    t -= doc->added_bos;
    for (size_t i = 0; i < TRP_COUNT(doc->loss_masks); i++)
        if (doc->loss_masks[i] && !doc->loss_masks[i][t])
            return TRP_NO_LOSS;
    return doc->labels[t];
}

trp_document trp_choice_view(const trp_record *docs, size_t index, int64_t bos_id)
{
    trp_document doc = trp_document_view(docs, index, TRP_UNSET);
    bool has_prompt = !doc.labelled || trp_document_label(&doc, 0) == TRP_NO_LOSS;
    return has_prompt ? doc : trp_document_view(docs, index, bos_id);
}

int trp_choice_window(trp_window *window, const trp_document *doc, int64_t max_length,
                      trp_error *err)
{
    int64_t first_scored = 1, offset = TRP_MAX(doc->length - (max_length + 1), 0);
    while (first_scored < doc->length && trp_document_label(doc, first_scored) == TRP_NO_LOSS)
        first_scored++;
    if (first_scored >= doc->length)
        return trp_fail(err, "the choice has no token to score");
    if (first_scored <= offset)
        return trp_fail(err,
                        "the choice has %" PRId64 " tokens, more than the %" PRId64 " of a window",
                        doc->length - first_scored, max_length);
    if (offset)
        trp_notice_once("a prompt that is too long for a window of %" PRId64
                        " tokens loses its start, as in lm-eval",
                        max_length);
    *window = (trp_window){.offset = offset, .length = doc->length - offset};
    return 0;
}
