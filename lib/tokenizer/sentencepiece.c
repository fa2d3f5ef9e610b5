/* Reads SentencePiece's tokenizer.model. The ids are those of the sentencepiece library; a folder's
 * tokenizer class adds BOS, EOS and added tokens around them. */
#include <math.h>

#include "format/sniff.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/sentencepiece_bpe.h"
#include "tokenizer/unigram.h"

/* A class of transformers that keeps the library's ids. Others shift them, as XLM-RoBERTa's does,
 * or add ids of their own, as T5's does. */
typedef struct {
    const char *names[8];       /* values of tokenizer_class and of model_type */
    const char *special_tokens; /* the class's defaults for the config, as JSON */
    bool add_bos_token;
    bool is_llama; /* obeys the config's legacy and add_prefix_space */
} tokenizer_class;

#define LLAMA_TOKENS "\"unk_token\": \"<unk>\", \"bos_token\": \"<s>\", \"eos_token\": \"</s>\""

static const tokenizer_class classes[] = {
    {.names = {""}, .special_tokens = "{}"}, /* no class is named */
    {.names = {"LlamaTokenizer", "LlamaTokenizerFast", "LLaMATokenizer", "llama", "mistral"},
     .special_tokens = "{" LLAMA_TOKENS "}",
     .add_bos_token = true,
     .is_llama = true},
    {.names = {"InternLM2Tokenizer", "InternLM2TokenizerFast", "internlm2"},
     .special_tokens = "{" LLAMA_TOKENS ", \"pad_token\": \"</s>\"}",
     .add_bos_token = true},
};

static const tokenizer_class *find_class(const char *name)
{
    for (size_t i = 0; i < TRP_COUNT(classes); i++)
        if (trp_choice(classes[i].names, name) >= 0)
            return &classes[i];
    return NULL;
}

/* The bytes are copied to the arena, as the pieces borrow from them. */
static int load_proto(trp_model_proto *proto, const char *path, trp_arena *arena, trp_error *err)
{
    trp_source source;
    int rc = trp_source_attach(&source, path, err) < 0 || trp_input_unwrap(&source, err) < 0
                 ? -1
                 : trp_source_need(&source, TRP_MAX_HEADER + 1, err);
    trp_span bytes = {source.data, source.size};
    if (rc > 0)
        rc = trp_fail(err, "it is over the limit of 100 MB");
    else if (rc == 0 && !trp_model_proto_sniff(bytes)) /* names a Git LFS pointer or a web page */
        rc = trp_input_check_text(&source, err);
    if (rc == 0) {
        bytes.at = trp_arena_copy(arena, bytes.at, bytes.size);
        rc = trp_model_proto_parse(proto, bytes, arena, err);
    }
    trp_source_close(&source);
    return rc;
}

static int add_piece(trp_pipeline *p, const trp_piece *piece, int32_t id, trp_error *err)
{
    trp_tokenizer_model *m = &p->model;
    trp_span text = piece->piece;
    if (id > TRP_MAX_TOKEN_ID || text.size > TRP_MAX_TRIE_TOKEN)
        return trp_fail(err, "the limits are id %d, and pieces of %d bytes", TRP_MAX_TOKEN_ID,
                        TRP_MAX_TRIE_TOKEN);
    if (trp_utf8_check(text) < text.size || !isfinite(piece->score))
        return trp_fail(err, "it must be UTF-8, and have a finite score");
    if (trp_token_to_id(&m->vocabulary, text) != TRP_UNSET)
        return trp_fail(err, "\"%.*s\" is listed twice", (int)text.size, text.at);
    if (piece->type == TRP_PIECE_UNKNOWN && m->unk_id != TRP_UNSET)
        return trp_fail(err, "it is a second unknown piece");
    trp_vocabulary_add(&m->vocabulary, text, id);
    if (piece->type == TRP_PIECE_UNKNOWN)
        m->unk_id = id;
    if (piece->type == TRP_PIECE_USER_DEFINED)
        trp_trie_add(&m->user_defined, text, id);
    if (piece->type == TRP_PIECE_UNKNOWN || piece->type == TRP_PIECE_CONTROL)
        trp_buf_add(&p->special_ids, &(int64_t){id}, sizeof(int64_t));
    return 0;
}

/* With byte fallback the byte pieces are exactly <0x00> to <0xFF>; without, there are none. */
static bool has_right_byte_pieces(const trp_tokenizer_model *m, const trp_model_proto *proto)
{
    size_t count = 0;
    for (size_t id = 0; id < proto->piece_count; id++)
        count += m->pieces[id].type == TRP_PIECE_BYTE;
    for (size_t byte = 0; proto->byte_fallback && byte < 256; byte++)
        if (m->byte_ids[byte] == TRP_UNSET || m->pieces[m->byte_ids[byte]].type != TRP_PIECE_BYTE)
            return false;
    return count == (proto->byte_fallback ? 256 : 0);
}

/* SentencePiece takes a whole text as one word, which the word cache would never meet twice. Only
 * BPE can be split: Unigram's rounding depends on all the text before a word. */
static void split_for_word_cache(trp_pipeline *p)
{
    int32_t id = trp_token_to_id(&p->model.vocabulary, TRP_SPACE_SYMBOL);
    if (id == TRP_UNSET || p->model.pieces[id].type != TRP_PIECE_NORMAL)
        return; /* a run of unknown characters could span a space */
    bool *joins = trp_arena_zeroed(&p->arena, 256, sizeof *joins);
    trp_bpe_find_joins(&p->model, TRP_SPACE_SYMBOL, joins);
    trp_pre_tokenizer_add_split(&p->pre_tokenizer, TRP_SPACE_SYMBOL, joins, &p->arena);
}

static int build_model(trp_pipeline *p, const trp_model_proto *proto, trp_error *err)
{
    trp_tokenizer_model *m = &p->model;
    if (proto->model_type != TRP_PROTO_BPE && proto->model_type != TRP_PROTO_UNIGRAM)
        return trp_fail(err, "model_type %s is not supported, only bpe and unigram",
                        proto->model_type == TRP_PROTO_WORD ? "word" : "char");
    m->kind = proto->model_type == TRP_PROTO_BPE ? TRP_SENTENCEPIECE_BPE : TRP_UNIGRAM;
    m->pieces = proto->pieces;
    m->unk_id = TRP_UNSET;
    for (size_t id = 0; id < proto->piece_count; id++) {
        /* InternLM2 has a piece for NUL, in place of which the library takes <0x00>. */
        trp_span text = proto->pieces[id].piece;
        if (proto->byte_fallback && text.size == 1 && !*text.at)
            proto->pieces[id].type = TRP_PIECE_UNUSED;
        if (add_piece(p, &proto->pieces[id], (int32_t)id, err) < 0)
            return trp_fail_at(err, "piece %zu", id);
    }
    trp_tokenizer_model_index_chars(m, proto->byte_fallback);
    if (!has_right_byte_pieces(m, proto))
        return trp_fail(err, "its byte pieces disagree with byte_fallback");
    if (m->unk_id == TRP_UNSET && !proto->byte_fallback)
        return trp_fail(err, "it has no unknown piece");
    if (m->kind == TRP_UNIGRAM) {
        trp_unigram_index_pieces(m);
        return m->trie.count ? 0 : trp_fail(err, "it has no normal pieces");
    }
    trp_sentencepiece_bpe_index(m);
    split_for_word_cache(p);
    return 0;
}

static int build_normalizers(trp_pipeline *p, const trp_model_proto *proto,
                             const trp_json_value *llama_settings, trp_error *err)
{
    trp_sentencepiece_normalizer *n =
        trp_sentencepiece_normalizer_new(proto->normalizer_spec, &p->model.user_defined, &p->arena);
    trp_sentencepiece_decoder *d = &p->sentencepiece_decoder;
    bool denormalizes = proto->denormalizer_spec.precompiled_charsmap.size;
    if (denormalizes)
        d->denormalizer =
            trp_sentencepiece_normalizer_new(proto->denormalizer_spec, NULL, &p->arena);
    if (!n || (denormalizes && !d->denormalizer))
        return trp_fail(err, "precompiled_charsmap is damaged");
    if (trp_utf8_check(proto->unk_surface) < proto->unk_surface.size)
        return trp_fail(err, "unk_surface is not UTF-8");
    d->unk_surface = proto->unk_surface;
    n->treat_whitespace_as_suffix = proto->treat_whitespace_as_suffix;
    n->prefix_only_at_start = !trp_json_get_bool(llama_settings, "legacy", true);
    n->spec.add_dummy_prefix = (n->spec.add_dummy_prefix || n->prefix_only_at_start) &&
                               trp_json_get_bool(llama_settings, "add_prefix_space", true);
    p->sentencepiece_normalizer = n;
    return 0;
}

/* The id of the token that the config has under key, or else of the model's control piece. */
static int64_t special_id(const trp_pipeline *p, const trp_tokenizer_config *config,
                          const char *key, trp_span piece)
{
    trp_span named = trp_token_content(trp_tokenizer_config_get(config, key));
    if (named.size)
        return trp_pipeline_token_to_id(p, named);
    int32_t id = trp_token_to_id(&p->model.vocabulary, piece);
    return id != TRP_UNSET && p->model.pieces[id].type == TRP_PIECE_CONTROL ? id : TRP_UNSET;
}

static int add_special_tokens(trp_pipeline *p, const trp_model_proto *proto,
                              const trp_tokenizer_config *config, bool add_bos_token,
                              trp_error *err)
{
    trp_tokenizer *t = &p->tokenizer;
    trp_pipeline_add_tokens(p, NULL, config);
    t->bos_id = special_id(p, config, "bos_token", proto->bos_piece);
    t->eos_id = special_id(p, config, "eos_token", proto->eos_piece);
    t->vocab.pad_id = special_id(p, config, "pad_token", proto->pad_piece);
    t->before = (trp_ints){trp_arena_copy(&p->arena, &t->bos_id, sizeof t->bos_id),
                           trp_json_get_bool(config->settings, "add_bos_token", add_bos_token)};
    t->after = (trp_ints){trp_arena_copy(&p->arena, &t->eos_id, sizeof t->eos_id),
                          trp_json_get_bool(config->settings, "add_eos_token", false)};
    if ((t->before.count && t->bos_id == TRP_UNSET) || (t->after.count && t->eos_id == TRP_UNSET))
        return trp_fail(err,
                        "add_bos_token or add_eos_token asks for a token that the model lacks");
    return 0;
}

int trp_pipeline_read_sentencepiece(trp_pipeline *p, const char *path, trp_tokenizer_config *config,
                                    trp_error *err)
{
    const char *name = trp_tokenizer_config_class(config);
    const tokenizer_class *class = find_class(name);
    if (!class)
        return trp_fail(err,
                        "%s: the tokenizer of \"%s\" may change SentencePiece's ids, and needs the "
                        "tokenizer.json that transformers' save_pretrained writes; name this file "
                        "alone for SentencePiece's own ids",
                        path, name);
    trp_tokenizer_config_set_defaults(config, path, class->special_tokens, &p->arena);
    trp_model_proto proto = {0};
    if (load_proto(&proto, path, &p->arena, err) < 0 || build_model(p, &proto, err) < 0 ||
        build_normalizers(p, &proto, class->is_llama ? config->settings : NULL, err) < 0 ||
        add_special_tokens(p, &proto, config, class->add_bos_token, err) < 0)
        return trp_fail_at(err, "%s", path);
    return 0;
}
