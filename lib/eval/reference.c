#include "eval/reference.h"

#include <inttypes.h>

#include "base/notice.h"
#include "tokenizer/tokenizer.h"

/* Compares the text of the ids that both have. One in a hundred may differ, and any special token,
 * as a fine-tuned model often renames those that its base reserved. */
static int compare_tokens(const trp_tokenizer *a, const trp_tokenizer *b, trp_error *err)
{
    int64_t size = TRP_MIN(a->vocab.size, b->vocab.size), differing = 0;
    trp_buf x = {0}, y = {0};
    trp_error gap;
    int rc = 0;
    for (int32_t id = 0; rc == 0 && id < size; id++) {
        x.size = y.size = 0;
        if (trp_vocab_is_special(&a->vocab, id) || trp_vocab_is_special(&b->vocab, id) ||
            a->decode(a, &id, 1, 0, &x, &gap) < 0 || b->decode(b, &id, 1, 0, &y, &gap) < 0)
            continue;
        if (!trp_same(trp_buf_text(&x), trp_buf_text(&y)) && ++differing > size / 100)
            rc = trp_fail(err,
                          "--reference: the vocabularies differ; id %d is \"%.40s\" to the model, "
                          "but \"%.40s\" to the reference",
                          id, x.data, y.data);
    }
    trp_buf_free(&x);
    trp_buf_free(&y);
    return rc;
}

/* Vocabularies of one size may still differ, as those of Llama 2 and Mistral do. */
static int check_tokenizers(const char *folder, const char *reference_folder, trp_error *err)
{
    const trp_tokenizer *a = NULL, *b = NULL;
    trp_error why;
    int rc = 0;
    if (folder && reference_folder && trp_tokenizer_open(&a, folder, true, &why) == 0 &&
        trp_tokenizer_open(&b, reference_folder, true, &why) == 0)
        rc = compare_tokens(a, b, err);
    else
        trp_notice("--reference: the vocabularies are compared only by size, as a model has no "
                   "tokenizer that can be read");
    if (a)
        trp_tokenizer_close(a);
    if (b)
        trp_tokenizer_close(b);
    return rc;
}

int trp_reference_check(const trp_loaded_model *model, const trp_loaded_model *reference,
                        trp_model_spec *limits, trp_error *err)
{
    const trp_model_spec *other = &reference->model.spec;
    if (model->vocab_size != reference->vocab_size)
        return trp_fail(err,
                        "--reference: the vocabularies differ; the model has %" PRId64
                        " ids, but the reference %" PRId64
                        "; if the rest is only padding, give --vocab-size",
                        model->vocab_size, reference->vocab_size);
    if (limits->masked_lm != other->masked_lm ||
        limits->positions_after_pad != other->positions_after_pad ||
        (other->positions_after_pad && limits->pad_token_id != other->pad_token_id))
        return trp_fail(err,
                        "--reference: %s and %s differ in objective or in how they count "
                        "positions",
                        limits->model_type, other->model_type);
    if (model->model.parallel.tp.size > 1 && limits->vocab_size != other->vocab_size)
        return trp_misuse(err, "--reference: --tp-size needs embeddings of one size");
    if (model->device.backend != reference->device.backend)
        return trp_fail(err, "--reference: only one of the models runs on the GPU; say --device "
                             "cpu, or divide both over more GPUs");
    limits->vocab_size = TRP_MIN(limits->vocab_size, other->vocab_size);
    limits->context_length = TRP_MIN(limits->context_length, other->context_length);
    limits->max_seqlen = TRP_MIN(limits->max_seqlen, other->max_seqlen);
    limits->max_position = TRP_MIN(limits->max_position, other->max_position);
    limits->type_vocab_size = TRP_MIN(limits->type_vocab_size, other->type_vocab_size);
    limits->token_types_are_tokens |= other->token_types_are_tokens;
    limits->depends_on_length |= other->depends_on_length;
    return check_tokenizers(model->files.tokenizer_folder, reference->files.tokenizer_folder, err);
}
