#include "eval/masked_documents.h"

#include <inttypes.h>

#include "base/notice.h"
#include "tokenizer/tokenizer.h"

/* BERT's masking leaves a tenth of the chosen tokens as they are, but never so many in a row. */
enum { MAX_PLAIN_LABELS = 32 };

static void read_model_vocab(trp_masked_documents *all, const char *folder)
{
    const trp_model_spec *spec = all->spec;
    const trp_tokenizer *tokenizer;
    trp_error err;
    int64_t named[] = {spec->bos_token_id, spec->eos_token_id, spec->pad_token_id};
    trp_vocab vocab = TRP_NO_VOCAB;
    if (folder && trp_tokenizer_open(&tokenizer, folder, false, &err) == 0) {
        all->model_vocab = trp_vocab_copy(&tokenizer->vocab, &all->vocab_arena);
        trp_tokenizer_close(tokenizer);
        return;
    }
    vocab.special_ids = (trp_ints){.at = named, .count = TRP_COUNT(named)};
    all->model_vocab = trp_vocab_copy(&vocab, &all->vocab_arena);
    all->guesses_specials = true;
}

trp_masked_documents trp_masked_documents_new(const trp_loaded_model *model,
                                              const trp_model_spec *spec,
                                              const trp_windows *windows)
{
    trp_masked_documents all = {.spec = spec, .windows = windows, .vocab_size = model->vocab_size};
    if (windows->protocol == TRP_PSEUDO)
        read_model_vocab(&all, model->files.tokenizer_folder);
    return all;
}

void trp_masked_documents_clear(trp_masked_documents *all)
{
    all->held.size = 0;
    all->tokens = all->work = 0;
    trp_arena_reset(&all->arena);
}

void trp_masked_documents_free(trp_masked_documents *all)
{
    trp_buf_free(&all->held);
    trp_arena_free(&all->arena);
    trp_arena_free(&all->vocab_arena);
}

static int not_masked(const trp_masked_documents *all, const char *sign, trp_error *err)
{
    return trp_fail(err,
                    "%s is a masked model, and %s; --protocol pseudo masks each token in turn, "
                    "and pack-collate --objective mlm a random share",
                    all->spec->model_type, sign);
}

static int labels_are_visible(const trp_masked_documents *all, trp_error *err)
{
    return not_masked(all, "the documents' labels are their own unmasked tokens", err);
}

int trp_masked_documents_check(const trp_masked_documents *all, trp_error *err)
{
    return all->plain_labels && !all->seen_masked ? labels_are_visible(all, err) : 0;
}

static int check_masked(trp_masked_documents *all, const trp_record *docs,
                        const trp_masked_document *doc, trp_error *err)
{
    if (!trp_record_find(docs, "labels"))
        return not_masked(all, "these are bare documents", err);
    if (doc->length > all->spec->max_seqlen)
        return trp_fail(err,
                        "the document has %" PRId64 " tokens, more than the model's context of "
                        "%" PRId64 "; one that comes masked is read whole",
                        doc->length, all->spec->max_seqlen);
    bool masked = false;
    for (const trp_queued_token *t = doc->tokens; t < doc->tokens + doc->length; t++) {
        masked |= t->target != TRP_NO_LOSS && t->target != t->id;
        all->plain_labels += t->target == t->id;
    }
    all->seen_masked |= masked;
    all->plain_labels = masked ? 0 : all->plain_labels;
    all->work += doc->length;
    return all->plain_labels > MAX_PLAIN_LABELS ? labels_are_visible(all, err) : 0;
}

static int find_mask_id(const trp_masked_documents *all, const trp_vocab *vocab, int32_t *mask_id,
                        trp_error *err)
{
    int64_t id = all->spec->mask_token_id;
    id = id == TRP_UNSET ? all->model_vocab.mask_id : id;
    id = id == TRP_UNSET ? vocab->mask_id : id;
    if (id == TRP_UNSET)
        return trp_fail(err, "--protocol pseudo needs a mask token, and neither the model nor the "
                             "documents name one; add mask_token_id to config.json");
    if (vocab->mask_id != TRP_UNSET && vocab->mask_id != id)
        return trp_fail(err,
                        "the documents' mask token is %" PRId64 ", but the model's is %" PRId64
                        "; encode the text with the model's own tokenizer",
                        vocab->mask_id, id);
    *mask_id = (int32_t)id;
    return trp_check_token_id(all->spec, id, err);
}

/* Clears the targets of special tokens. Each token that keeps a target will be masked in turn. */
static int choose_targets(trp_masked_documents *all, const trp_record *docs, int64_t start,
                          const trp_vocab *vocab, trp_masked_document *doc,
                          trp_queued_token *tokens, trp_error *err)
{
    const trp_tensor *marks = trp_record_find(docs, "special_tokens_mask");
    int64_t window_length = TRP_MIN(doc->length, all->windows->max_length), work_before = all->work;
    bool labelled = trp_record_find(docs, "labels");
    if (find_mask_id(all, vocab, &doc->mask_id, err) < 0)
        return -1;
    if (!trp_meta_get(&docs->meta, "special_ids"))
        vocab = &all->model_vocab;
    if (vocab == &all->model_vocab && all->guesses_specials && !marks)
        trp_notice_once("neither the documents nor a tokenizer of the model list the special "
                        "tokens, so only those that config.json names are left unscored");
    for (int64_t t = 0; t < doc->length; t++) {
        trp_queued_token *token = &tokens[t];
        bool is_mask = token->id == doc->mask_id, at_end = t == 0 || t + 1 == doc->length;
        if (is_mask && labelled && token->target != TRP_NO_LOSS && token->target != token->id)
            return trp_fail(err, "the document comes masked, with labels; leave out --protocol "
                                 "pseudo to score it as it is");
        bool special = is_mask || trp_documents_is_special(docs, vocab, start + t);
        doc->opens |= special && t == 0;
        doc->closes |= special && t + 1 == doc->length;
        token->target = special ? TRP_NO_LOSS : token->target;
        if (token->target != TRP_NO_LOSS)
            all->work += window_length;
        else if (!special || !at_end)
            doc->tag.text.bytes = TRP_UNSET;
    }
    if (all->work == work_before)
        all->work += window_length;
    return 0;
}

int trp_masked_documents_add(trp_masked_documents *all, const trp_record *docs, size_t index,
                             const trp_vocab *vocab, size_t dataset, trp_sequence_tag tag,
                             trp_error *err)
{
    trp_document view = trp_document_view(docs, index, TRP_UNSET);
    if (!view.length)
        return 0;
    int64_t start = docs->docs.offsets[index], type_count = all->spec->type_vocab_size;
    const trp_tensor *types = type_count ? trp_record_find(docs, "token_type_ids") : NULL;
    trp_queued_token *tokens = trp_arena_alloc(&all->arena, (size_t)view.length, sizeof *tokens);
    for (int64_t t = 0; t < view.length; t++) {
        int64_t type = types ? trp_int_at(types->data, types->dtype, (size_t)(start + t)) : 0;
        if (types && (type < 0 || type >= type_count))
            return trp_fail(err, "the model has no token type %" PRId64, type);
        tokens[t] = (trp_queued_token){.id = view.ids[t],
                                       .type = (int32_t)type,
                                       .target = trp_document_label(&view, t),
                                       .weighted = view.weights != NULL,
                                       .weight = view.weights ? view.weights[t] : 0};
    }
    bool pseudo = all->windows->protocol == TRP_PSEUDO;
    tag.fields = trp_arena_text(&all->arena, tag.fields);
    tag.text.bytes = pseudo ? tag.text.bytes : TRP_UNSET;
    trp_masked_document doc = {dataset, tag, tokens, view.length, .mask_id = TRP_UNSET};
    if ((pseudo ? choose_targets(all, docs, start, vocab, &doc, tokens, err)
                : check_masked(all, docs, &doc, err)) < 0)
        return -1;
    for (int64_t t = 0; t < doc.length; t++)
        if (tokens[t].target != TRP_NO_LOSS &&
            trp_check_label(tokens[t].target, t, all->vocab_size, err) < 0)
            return -1;
    trp_buf_add(&all->held, &doc, sizeof doc);
    all->tokens += doc.length;
    return 0;
}

bool trp_masked_window_next(trp_masked_window *window, const trp_masked_document *doc,
                            int64_t max_length)
{
    bool first = !window->length;
    if (doc->mask_id == TRP_UNSET) {
        *window = (trp_masked_window){.length = doc->length, .masked = TRP_UNSET};
        return first;
    }
    if (window->masked == TRP_UNSET)
        return false;
    int64_t t = first ? 0 : window->masked + 1, length = TRP_MIN(doc->length, max_length);
    while (t < doc->length && doc->tokens[t].target == TRP_NO_LOSS)
        t++;
    if (t == doc->length) { /* a document with nothing to score still gets its report */
        *window = (trp_masked_window){.length = length, .masked = TRP_UNSET};
        return first;
    }
    int64_t offset = t - (length - doc->opens - doc->closes) / 2 - doc->opens;
    *window = (trp_masked_window){TRP_MIN(TRP_MAX(offset, 0), doc->length - length), length, t};
    return true;
}

size_t trp_masked_window_fill(trp_queued_token *tokens, const trp_masked_document *doc,
                              trp_masked_window window, int64_t first_cell,
                              const trp_model_spec *spec)
{
    size_t scored = 0;
    int64_t unpadded = 0;
    for (int64_t t = 0; t < window.length; t++) {
        int64_t at = t == 0 && doc->opens                    ? 0
                     : t + 1 == window.length && doc->closes ? doc->length - 1
                                                             : window.offset + t;
        trp_queued_token token = doc->tokens[at];
        if (at == window.masked)
            token.id = doc->mask_id;
        else if (doc->mask_id != TRP_UNSET)
            token.target = TRP_NO_LOSS;
        token.position = (int32_t)trp_token_position(spec, token.id, t, &unpadded);
        token.cell = (int32_t)(first_cell + t);
        scored += token.target != TRP_NO_LOSS;
        tokens[t] = token;
    }
    return scored;
}
