#include "tokenizer/pipeline.h"

#include <stdlib.h>

#include "base/pool.h"
#include "tokenizer/bpe.h"
#include "tokenizer/sentencepiece_bpe.h"
#include "tokenizer/unicode.h"
#include "tokenizer/unigram.h"
#include "tokenizer/word_cache.h"
#include "tokenizer/wordpiece.h"

/* One thread's scratch memory. */
typedef struct trp_pipeline_scratch {
    _Alignas(64) const trp_pipeline *pipeline;
    trp_buf *ids, byte_level_word;
    bool split_special;
    trp_word_cache_client cache;
    trp_matcher matcher;
    trp_normalizer_scratch normalizer;
    trp_pre_tokenizer_scratch pre_tokenizer;
    trp_tokenize_scratch model;
    trp_decoder_scratch decoder;
} scratch;

static trp_word_tokenizer *const tokenizers[] = {
    [TRP_BPE] = trp_bpe_tokenize,
    [TRP_WORDPIECE] = trp_wordpiece_tokenize,
    [TRP_WORDLEVEL] = trp_wordlevel_tokenize,
    [TRP_UNIGRAM] = trp_unigram_tokenize,
    [TRP_SENTENCEPIECE_BPE] = trp_sentencepiece_bpe_tokenize,
};

/* Returns whether the ids may be cached. */
static bool run_model(scratch *s, trp_word_tokenizer *tokenize, trp_span word, trp_buf *ids)
{
    if (s->pipeline->pre_tokenizer.needs_byte_level) {
        s->byte_level_word.size = 0;
        trp_byte_level_encode(word, &s->byte_level_word);
        word = trp_span_of(&s->byte_level_word);
    }
    size_t dropped = s->model.dropped;
    tokenize(&s->pipeline->model, word, &s->model, ids);
    return s->model.dropped == dropped && !s->model.error;
}

static bool encode_new_word(void *context, trp_span word, trp_buf *ids)
{
    scratch *s = context;
    return run_model(s, tokenizers[s->pipeline->model.kind], word, ids);
}

static void encode_new_bpe_words(void *context, trp_new_word *words, size_t count, trp_buf *ids)
{
    scratch *s = context;
    size_t dropped = s->model.dropped;
    for (trp_new_word *w = words; w < words + count; w++) {
        w->first = TRP_LENGTH(*ids, int32_t);
        w->cacheable = run_model(s, trp_bpe_split, w->text, ids);
        w->count = TRP_LENGTH(*ids, int32_t) - w->first;
    }
    s->model.dropped = dropped; /* such a word is not cached, so it is encoded and counted later */
    trp_merges_apply_many(&s->pipeline->model.merges, TRP_ITEMS(*ids, int32_t), words, count,
                          &s->model.merges);
}

static void encode_words(void *context, trp_words words, const char *limit)
{
    scratch *s = context;
    trp_word_cache_encode(&s->cache, words, limit, s->ids);
}

/* Encodes the added tokens of a text, and passes what lies between them to the next stage. */
static void split_at_added_tokens(scratch *s, const trp_added_vocabulary *added, trp_span text,
                                  bool at_start, void next_stage(scratch *, trp_span, bool))
{
    trp_added_split split = trp_added_split_new(added, text, s->split_special);
    for (trp_span before;; at_start = false) {
        if (added->single_chars && trp_added_split_take_chars(&split, s->ids))
            at_start = false;
        int32_t id = trp_added_split_next(&split, &before);
        if (before.size)
            next_stage(s, before, at_start);
        if (id == TRP_UNSET)
            return;
        trp_ids_add(s->ids, id);
    }
}

static void pre_tokenize(scratch *s, trp_span text, bool at_start)
{
    const trp_char_table *table = s->pipeline->single_chars;
    if (!table) {
        trp_pre_tokenize(&s->pipeline->pre_tokenizer, text, at_start, &s->pre_tokenizer);
        return;
    }
    for (const char *p = text.at, *end = trp_span_end(text); p < end;) {
        const char *others = p = trp_char_table_encode(table, p, end, s->ids);
        while (p < end && table->ids[(uint8_t)*p] == TRP_UNSET)
            p++;
        trp_pre_tokenize(&s->pipeline->pre_tokenizer, trp_span_between(others, p), false,
                         &s->pre_tokenizer);
    }
}

static void normalize(scratch *s, trp_span text, bool at_start)
{
    if (s->pipeline->sentencepiece_normalizer) {
        trp_buf *out = &s->normalizer.texts[0];
        trp_sentencepiece_normalize(s->pipeline->sentencepiece_normalizer, text, at_start, out);
        text = trp_span_of(out);
    } else {
        text = trp_normalize(&s->pipeline->normalizer, text, &s->normalizer, &s->matcher);
    }
    split_at_added_tokens(s, &s->pipeline->normalized_tokens, text, at_start, pre_tokenize);
}

static int take_error(scratch *s, trp_error *err)
{
    const char *error = s->matcher.error ? s->matcher.error : s->model.error;
    s->matcher.error = s->model.error = NULL;
    return error ? trp_fail(err, "%s", error) : 0;
}

static void begin_encoding(scratch *s, bool split_special, trp_buf *ids)
{
    s->ids = ids;
    s->split_special = split_special;
    s->model.dropped = 0;
    s->cache.encode_many = s->pipeline->model.kind == TRP_BPE ? encode_new_bpe_words : NULL;
}

static int64_t end_encoding(scratch *s, trp_error *err)
{
    trp_word_cache_leave(&s->cache);
    return take_error(s, err) < 0 ? -1 : (int64_t)s->model.dropped;
}

int64_t trp_pipeline_encode_segment(const trp_pipeline *p, trp_span segment, bool at_start,
                                    bool split_special, int thread_id, trp_buf *ids, trp_error *err)
{
    scratch *s = &p->per_thread[thread_id];
    begin_encoding(s, split_special, ids);
    normalize(s, segment, at_start);
    return end_encoding(s, err);
}

static int64_t encode(const trp_tokenizer *tokenizer, const char *text, size_t size,
                      bool split_special, int thread_id, trp_buf *ids, trp_error *err)
{
    scratch *s = &tokenizer->pipeline->per_thread[thread_id];
    size_t valid = trp_utf8_check((trp_span){text, size});
    if (valid < size) {
        size_t line = 1;
        for (size_t i = 0; i < valid; i++)
            line += text[i] == '\n';
        return trp_fail(err,
                        "byte %zu of the text (0x%02x, in its line %zu) is not UTF-8; iconv "
                        "converts other encodings",
                        valid + 1, (uint8_t)text[valid], line);
    }
    begin_encoding(s, split_special, ids);
    split_at_added_tokens(s, &s->pipeline->raw_tokens, (trp_span){text, size}, true, normalize);
    return end_encoding(s, err);
}

/* Added tokens are written out, and each run of pieces between them is decoded by itself, as it was
 * encoded. */
static void decode_sentencepiece(scratch *s, const int32_t *ids, size_t count, trp_buf *text)
{
    const trp_pipeline *p = s->pipeline;
    for (size_t first = 0, stop = 0; first < count; first = ++stop) {
        while (stop < count && !trp_id_to_token(&p->added, ids[stop]).at)
            stop++;
        trp_normalizer_spec spec = p->sentencepiece_normalizer->spec;
        bool at_start = first == 0 || (first == 1 && ids[0] == p->tokenizer.bos_id);
        if (p->sentencepiece_normalizer->prefix_only_at_start && !at_start)
            spec.add_dummy_prefix = spec.remove_extra_whitespaces = false;
        trp_sentencepiece_decode(&p->sentencepiece_decoder, &p->model, spec, ids + first,
                                 stop - first, &s->decoder.bytes, text);
        if (stop < count)
            trp_span_add(text, trp_id_to_token(&p->added, ids[stop]));
    }
}

static int decode(const trp_tokenizer *tokenizer, const int32_t *ids, size_t count, int thread_id,
                  trp_buf *text, trp_error *err)
{
    scratch *s = &tokenizer->pipeline->per_thread[thread_id];
    for (size_t i = 0; i < count; i++)
        if (!trp_pipeline_id_to_token(s->pipeline, ids[i]).at)
            return trp_fail(err, "the tokenizer has no token with id %d", ids[i]);
    if (s->pipeline->model.pieces) {
        decode_sentencepiece(s, ids, count, text);
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        trp_decoder_push(&s->decoder, trp_pipeline_id_to_token(s->pipeline, ids[i]));
    trp_decoder_finish(&s->pipeline->decoder, &s->decoder, &s->matcher, text);
    return take_error(s, err);
}

static bool may_divide_at(const trp_tokenizer *tokenizer, int32_t id)
{
    const trp_pipeline *p = tokenizer->pipeline;
    trp_span token = trp_pipeline_id_to_token(p, id);
    if (!token.at || !p->model.pieces)
        return token.at && trp_decoder_may_divide_at(&p->decoder, token);
    return !p->sentencepiece_decoder.denormalizer && !trp_id_to_token(&p->added, id).at &&
           p->model.pieces[id].type == TRP_PIECE_NORMAL;
}

trp_pipeline *trp_pipeline_new(void)
{
    trp_pipeline *p = trp_alloc(1, sizeof *p);
    p->tokenizer = (trp_tokenizer){.vocab = TRP_NO_VOCAB,
                                   .bos_id = TRP_UNSET,
                                   .eos_id = TRP_UNSET,
                                   .unk_id = TRP_UNSET,
                                   .encode = encode,
                                   .decode = decode,
                                   .may_divide_at = may_divide_at,
                                   .pipeline = p};
    p->cache = trp_word_cache_new(&p->arena);
    p->per_thread = trp_arena_alloc(&p->arena, (size_t)trp_pool_threads(), sizeof(scratch));
    for (scratch *s = p->per_thread; s < p->per_thread + trp_pool_threads(); s++)
        *s =
            (scratch){.pipeline = p,
                      .cache = {.cache = p->cache, .encode = encode_new_word, .context = s},
                      .pre_tokenizer = trp_pre_tokenizer_scratch_new(encode_words, s, &s->matcher)};
    return p;
}

void trp_pipeline_free(trp_pipeline *p)
{
    for (scratch *s = p->per_thread; s < p->per_thread + trp_pool_threads(); s++) {
        trp_buf_free(&s->byte_level_word);
        trp_matcher_free(&s->matcher);
        trp_normalizer_scratch_free(&s->normalizer);
        trp_pre_tokenizer_scratch_free(&s->pre_tokenizer);
        trp_tokenize_scratch_free(&s->model);
        trp_decoder_scratch_free(&s->decoder);
    }
    trp_word_cache_free(p->cache);
    trp_normalizer_free(&p->normalizer);
    trp_pre_tokenizer_free(&p->pre_tokenizer);
    trp_decoder_free(&p->decoder);
    trp_tokenizer_model_free(&p->model);
    trp_vocabulary_free(&p->added);
    trp_buf_free(&p->special_ids);
    trp_arena_free(&p->arena);
    free(p);
}

static bool begins_added_token(const trp_added_vocabulary *added, uint8_t byte)
{
    return memchr(added->starts[byte], true, sizeof added->starts[byte]) != NULL;
}

/* The id that a byte gets in any text whose bytes all have such an id; or TRP_UNSET. */
static int32_t id_of_lone_byte(const trp_pipeline *p, uint8_t byte)
{
    if (p->raw_tokens.single_chars)
        return p->raw_tokens.single_chars->ids[byte];
    bool untouched = !p->normalizer.count && !begins_added_token(&p->raw_tokens, byte) &&
                     !begins_added_token(&p->normalized_tokens, byte);
    return untouched ? p->single_chars->ids[byte] : TRP_UNSET;
}

void trp_pipeline_find_alphabet(trp_pipeline *p)
{
    if (!p->raw_tokens.single_chars && !p->single_chars)
        return;
    trp_char_table *alphabet = trp_char_table_new(&p->arena);
    for (uint8_t byte = 0; byte < 0x80; byte++)
        if (id_of_lone_byte(p, byte) != p->tokenizer.unk_id)
            trp_char_table_set(alphabet, byte, id_of_lone_byte(p, byte));
    p->tokenizer.alphabet = alphabet;
}

int32_t trp_pipeline_token_to_id(const trp_pipeline *p, trp_span token)
{
    int32_t id = trp_token_to_id(&p->added, token);
    return id != TRP_UNSET ? id : trp_token_to_id(&p->model.vocabulary, token);
}

trp_span trp_pipeline_id_to_token(const trp_pipeline *p, int64_t id)
{
    trp_span token = trp_id_to_token(&p->added, id);
    return token.at ? token : trp_id_to_token(&p->model.vocabulary, id);
}
