/* Reads ESM's vocab.txt, a token a line. As in transformers' EsmTokenizer, each token is found
 * wherever it stands, and each word of what is left is <unk>. */
#include "io/foreign.h"
#include "token/pipeline.h"
#include "token/unicode.h"

static int read_tokens(trp_pipeline *p, trp_span text, trp_error *err)
{
    if (trp_utf8_check(text) < text.size)
        return trp_fail(err, "it is not UTF-8");
    const char *at = trp_utf8_skip_mark(text.at, trp_span_end(text));
    const char *end = trp_span_end(trp_trim(trp_span_between(at, trp_span_end(text)), false, true));
    for (int32_t id = 0; at < end; id++) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        trp_span token = trp_trim(trp_span_between(at, newline ? newline : end), true, true);
        if (trp_check_line_ends(token.at, trp_span_end(token), err) < 0)
            return -1;
        at = newline ? newline + 1 : end;
        if (!token.size || trp_pipeline_id(p, token) != TRP_UNSET || id > TRP_MAX_TOKEN_ID)
            return trp_fail(err, "line %d: each line needs a token of its own", id + 1);
        token.at = trp_arena_copy(&p->arena, token.at, token.size);
        trp_lexicon_add(&p->model.lexicon, token, id);
        trp_added_put(&p->raw_tokens, (trp_added_token){token, id}, &p->arena);
    }
    trp_added_seal(&p->raw_tokens);
    return 0;
}

static int assemble(trp_pipeline *p, trp_error *err)
{
    enum { CLS, EOS, UNK };
    const int64_t found[] = {trp_pipeline_id(p, TRP_SPAN("<cls>")),
                             trp_pipeline_id(p, TRP_SPAN("<eos>")),
                             trp_pipeline_id(p, TRP_SPAN("<unk>"))};
    if ((found[CLS] | found[EOS] | found[UNK]) < 0)
        return trp_fail(err, "it lacks a line for <cls>, <eos> or <unk>, so it is not ESM's; other "
                             "models need a tokenizer.json, which transformers' save_pretrained "
                             "writes");
    const int64_t *ids = trp_arena_copy(&p->arena, found, sizeof found);
    p->tokenizer.before = (trp_ints){ids + CLS, 1};
    p->tokenizer.after = (trp_ints){ids + EOS, 1};
    p->model.kind = TRP_WORD_LEVEL;
    p->model.unk_id = (int32_t)ids[UNK];
    trp_buf_add(&p->special_ids, ids + UNK, sizeof *ids);
    trp_splitter_cut_at_spaces(&p->splitter, &p->arena);
    return 0;
}

int trp_pipeline_read_esm(trp_pipeline *p, const char *path, trp_error *err)
{
    trp_source source;
    int rc = trp_source_load(&source, path, err);
    if (rc == 0 && source.size)
        rc = read_tokens(p, (trp_span){source.data, source.size}, err);
    if (rc == 0)
        rc = assemble(p, err);
    trp_source_close(&source);
    return rc < 0 ? trp_fail_at(err, "%s", path) : 0;
}
