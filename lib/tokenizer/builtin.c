/* The tokenizers that need no file: one token a residue, or a byte. */
#include "base/dtype.h"
#include "tokenizer/tokenizer.h"

enum { CLS, PAD, EOS, UNK, NULL_1 = 31, MASK, ESM2_SIZE };

#define LETTER(upper, id) [upper] = (id), [(upper) + 'a' - 'A'] = (id)
static const uint8_t residues[256] = {
    LETTER('L', 4),  LETTER('A', 5),  LETTER('G', 6),  LETTER('V', 7),  LETTER('S', 8),
    LETTER('E', 9),  LETTER('R', 10), LETTER('T', 11), LETTER('I', 12), LETTER('D', 13),
    LETTER('P', 14), LETTER('K', 15), LETTER('Q', 16), LETTER('N', 17), LETTER('F', 18),
    LETTER('Y', 19), LETTER('M', 20), LETTER('H', 21), LETTER('W', 22), LETTER('C', 23),
    LETTER('X', 24), LETTER('B', 25), LETTER('U', 26), LETTER('Z', 27), LETTER('O', 28),
    ['.'] = 29,      ['-'] = 30,
};

static const char *const names[ESM2_SIZE] = {
    [CLS] = "<cls>", [PAD] = "<pad>",       [EOS] = "<eos>",
    [UNK] = "<unk>", [NULL_1] = "<null_1>", [MASK] = "<mask>"};

/* The token at p, which is no residue: one written out, such as <mask>, or else <unk>. */
static int32_t other_token(const char **p, const char *end, bool split_special)
{
    for (int32_t id = 0; id < ESM2_SIZE; id++) {
        size_t n = names[id] && (!split_special || id == NULL_1) ? strlen(names[id]) : 0;
        if (n && (size_t)(end - *p) >= n && !memcmp(*p, names[id], n)) {
            *p += n;
            return id;
        }
    }
    for (++*p; *p < end && (**p & 0xc0) == 0x80;)
        ++*p;
    return UNK;
}

static int64_t encode_esm2(const trp_tokenizer *tokenizer, const char *text, size_t size,
                           bool split_special, int thread_id, trp_buf *ids, trp_error *err)
{
    (void)tokenizer, (void)thread_id, (void)err;
    int32_t *out = (void *)trp_buf_room(ids, size * sizeof *out), *start = out;
    for (const char *p = text, *end = text + size; p < end;) {
        if (residues[(uint8_t)*p])
            *out++ = residues[(uint8_t)*p++];
        else if (*p == ' ' || (*p >= '\t' && *p <= '\r'))
            p++;
        else
            *out++ = other_token(&p, end, split_special);
    }
    ids->size += (size_t)(out - start) * sizeof *out;
    return 0;
}

static int64_t encode_bytes(const trp_tokenizer *tokenizer, const char *text, size_t size,
                            bool split_special, int thread_id, trp_buf *ids, trp_error *err)
{
    (void)tokenizer, (void)split_special, (void)thread_id, (void)err;
    int32_t *restrict out = trp_buf_push(ids, size * sizeof *out);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)text[i];
    return 0;
}

static int decode_esm2(const trp_tokenizer *tokenizer, const int32_t *ids, size_t count,
                       int thread_id, trp_buf *text, trp_error *err)
{
    (void)tokenizer, (void)thread_id, (void)err;
    static const char letters[] = "LAGVSERTIDPKQNFYMHWCXBUZO.-";
    for (size_t i = 0; i < count; i++) {
        if (names[ids[i]])
            trp_buf_puts(text, names[ids[i]]);
        else
            trp_buf_add(text, &letters[ids[i] - UNK - 1], 1);
    }
    return 0;
}

static int decode_bytes(const trp_tokenizer *tokenizer, const int32_t *ids, size_t count,
                        int thread_id, trp_buf *text, trp_error *err)
{
    (void)tokenizer, (void)thread_id, (void)err;
    trp_convert(trp_buf_push(text, count), TRP_U8, ids, TRP_I32, count);
    return 0;
}

static bool divides_anywhere(const trp_tokenizer *tokenizer, int32_t id)
{
    (void)tokenizer, (void)id;
    return true;
}

static const trp_tokenizer esm2 = {
    .vocab = {.size = ESM2_SIZE,
              .pad_id = PAD,
              .mask_id = MASK,
              .special_ids = {(const int64_t[]){CLS, PAD, EOS, UNK, MASK}, 5}},
    .bos_id = CLS,
    .eos_id = EOS,
    .unk_id = UNK,
    .before = {(const int64_t[]){CLS}, 1},
    .after = {(const int64_t[]){EOS}, 1},
    .encode = encode_esm2,
    .decode = decode_esm2,
    .may_divide_at = divides_anywhere,
};

/* Evo 2 has no opening token; its end token serves as one. */
static const trp_tokenizer bytes = {
    .vocab = {.size = 256,
              .pad_id = 1,
              .mask_id = TRP_UNSET,
              .special_ids = {(const int64_t[]){0, 1}, 2}},
    .bos_id = 0,
    .eos_id = 0,
    .unk_id = TRP_UNSET,
    .encode = encode_bytes,
    .decode = decode_bytes,
    .may_divide_at = divides_anywhere,
};

const trp_tokenizer *trp_tokenizer_builtin(const char *name)
{
    return trp_same(name, "esm2") ? &esm2 : trp_same(name, "bytes") ? &bytes : NULL;
}
