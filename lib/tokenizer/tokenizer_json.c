/* Reads tokenizer.json. Each component has a reader in the file of its name. */
#include "tokenizer/bpe.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/unigram.h"

/* Older files do not state the type. */
static const char *implied_type(const trp_json_value *component, const trp_json_value *vocab)
{
    if (vocab && vocab->kind == TRP_JSON_ARRAY)
        return "Unigram";
    if (trp_json_get(component, "merges"))
        return "BPE";
    return trp_json_get(component, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

static void read_model(trp_tokenizer_model *m, const trp_json_value *component)
{
    static const char *const types[] = {"BPE", "WordPiece", "WordLevel", "Unigram", NULL};
    const trp_json_value *vocab = trp_json_get(component, "vocab");
    m->kind = (trp_tokenizer_model_kind)trp_json_get_enum(component, "type", types,
                                                          implied_type(component, vocab));
    if (m->kind == TRP_UNIGRAM)
        trp_unigram_read(m, component);
    else if (m->kind == TRP_BPE)
        trp_bpe_read(m, component);
    else
        trp_tokenizer_model_read_vocab(m, component);
    trp_tokenizer_model_index_chars(m, trp_json_get_bool(component, "byte_fallback", false));
}

/* Tokenizers from SentencePiece leave a whole text as one word, which no cache would meet twice. */
static void split_for_word_cache(trp_pipeline *p)
{
    trp_span mark = TRP_SPAN("\u2581");
    bool *joins = trp_arena_zeroed(&p->arena, 256, sizeof *joins);
    if (!p->pre_tokenizer.needs_byte_level && trp_bpe_is_separable(&p->model, mark, joins))
        trp_pre_tokenizer_add_split(&p->pre_tokenizer, mark, joins, &p->arena);
}

/* Alphabets of residues and bases need neither words nor the cache. */
static void index_single_chars(trp_pipeline *p)
{
    bool isolated = trp_pre_tokenizer_isolates_chars(&p->pre_tokenizer);
    bool unsplit = !p->pre_tokenizer.count && !p->pre_tokenizer.needs_byte_level;
    if (!(isolated || unsplit) || !trp_tokenizer_model_is_char_level(&p->model, isolated))
        return;
    trp_char_table *table = trp_char_table_new(&p->arena);
    for (uint8_t byte = 0; byte < 0x80; byte++)
        if (byte != '\n')
            trp_char_table_set(table, byte, p->model.char_ids[byte]);
    p->single_chars = table;
}

static void read_components(trp_pipeline *p, const trp_json_value *root,
                            const trp_tokenizer_config *config, bool decoding)
{
    const trp_json_value *model = trp_json_get(root, "model");
    if (!model || model->kind != TRP_JSON_OBJECT) {
        trp_json_reject(root, "it has no \"model\", so it is not a tokenizer.json");
        return;
    }
    trp_tokenizer_config_apply(config, root);
    read_model(&p->model, model);
    trp_normalizer_read(&p->normalizer, trp_json_get(root, "normalizer"));
    trp_pre_tokenizer_read(&p->pre_tokenizer, trp_json_get(root, "pre_tokenizer"), &p->normalizer);
    if (root->tree->failed)
        return;
    index_single_chars(p);
    split_for_word_cache(p);
    trp_pipeline_add_tokens(p, trp_json_get_array(root, "added_tokens"), config);
    trp_pipeline_read_post_processor(p, trp_json_get(root, "post_processor"));
    if (decoding)
        trp_decoder_read(&p->decoder, trp_json_get(root, "decoder"));
    trp_span pad = trp_json_get_string(trp_json_get(root, "padding"), "pad_token", "");
    p->tokenizer.vocab.pad_id = pad.size ? trp_pipeline_token_to_id(p, pad) : TRP_UNSET;
}

int trp_pipeline_read_json(trp_pipeline *p, const char *path, const trp_tokenizer_config *config,
                           bool decoding, trp_error *err)
{
    static const char *const bulk_keys[] = {"vocab", "merges", NULL};
    trp_json_file file;
    const trp_json_value *root = trp_json_file_open(&file, path, bulk_keys, &p->arena, err);
    if (root)
        read_components(p, root, config, decoding);
    return trp_json_file_close(&file);
}
