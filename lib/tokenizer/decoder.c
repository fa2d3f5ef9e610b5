#include "tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "tokenizer/unicode.h"

#define REPLACEMENT "\ufffd"

typedef struct trp_token_list token_list;

/* A step at work on one token. Most append its new text to out. */
typedef struct {
    const struct trp_decoder_step *step;
    trp_span token;
    bool first, last;
    token_list *out;
    trp_buf *bytes; /* empty before the first token */
    trp_matcher *matcher;
} step_call;

typedef struct trp_decoder_step {
    void (*run)(const step_call *t);
    bool joins; /* all tokens become one */
    trp_span text;
    bool flag; /* Metaspace: drop the prefix space. WordPiece: cleanup */
    int32_t start, stop;
    trp_pattern pattern;
} decoder_step;

static void end_token(token_list *list)
{
    trp_buf_add(&list->ends, &list->text.size, sizeof(size_t));
}

/* The size of the truncated UTF-8 sequence at p, which one U+FFFD replaces; at least 1. */
static size_t invalid_sequence_size(const char *p, const char *end)
{
    size_t n = TRP_MIN((size_t)(end - p), 3);
    for (uint32_t code; n > 1; n--) {
        char whole[4] = {'\x80', '\x80', '\x80', '\x80'};
        memcpy(whole, p, n);
        if (trp_utf8_get(whole, whole + 4, &code) > (int)n)
            break;
    }
    return n;
}

static void byte_level(const step_call *t)
{
    trp_byte_level_decode(t->token, t->bytes);
    if (!t->last)
        return;
    trp_span bytes = trp_span_of(t->bytes);
    for (const char *p = bytes.at, *end = trp_span_end(bytes); p < end;) {
        size_t valid = trp_utf8_check(trp_span_between(p, end));
        trp_buf_add(&t->out->text, p, valid);
        if ((p += valid) < end) {
            trp_buf_puts(&t->out->text, REPLACEMENT);
            p += invalid_sequence_size(p, end);
        }
    }
}

/* A run of <0x..> becomes one token, or a replacement character for each byte if the run is not
 * UTF-8. */
static void byte_fallback(const step_call *t)
{
    const char *p = t->token.at;
    bool is_byte = t->token.size == 6 && trp_span_starts(t->token, TRP_SPAN("<0x")) &&
                   isxdigit((uint8_t)p[3]) && isxdigit((uint8_t)p[4]) && p[5] == '>';
    if (is_byte)
        *(char *)trp_buf_push(t->bytes, 1) = (char)strtol(p + 3, NULL, 16);
    if (is_byte && !t->last)
        return;
    trp_span run = trp_span_of(t->bytes);
    bool valid = trp_utf8_check(run) == run.size;
    for (size_t i = 0; i < (valid ? run.size > 0 : run.size); i++) {
        trp_span_add(&t->out->text, valid ? run : TRP_SPAN(REPLACEMENT));
        end_token(t->out);
    }
    t->bytes->size = 0;
    if (!is_byte) {
        trp_span_add(&t->out->text, t->token);
        end_token(t->out);
    }
}

static void fuse(const step_call *t)
{
    trp_span_add(&t->out->text, t->token);
}

static void strip(const step_call *t)
{
    trp_span rest = t->token, c = t->step->text;
    for (int32_t i = 0; i < t->step->start && trp_span_starts(rest, c); i++)
        rest = (trp_span){rest.at + c.size, rest.size - c.size};
    for (int32_t i = 0; i < t->step->stop && rest.size >= c.size &&
                        !memcmp(trp_span_end(rest) - c.size, c.at, c.size);
         i++)
        rest.size -= c.size;
    trp_span_add(&t->out->text, rest);
}

static void replace(const step_call *t)
{
    trp_pattern_replace(&t->step->pattern, t->matcher, t->token, t->step->text, &t->out->text);
}

static void metaspace(const step_call *t)
{
    trp_span space = t->first && t->step->flag ? TRP_SPAN("") : TRP_SPAN(" ");
    trp_span_replace(&t->out->text, t->token, t->step->text, space);
}

static void bpe_decoder(const step_call *t)
{
    trp_span_replace(&t->out->text, t->token, t->step->text,
                     t->last ? TRP_SPAN("") : TRP_SPAN(" "));
}

/* Closes up the punctuation and contractions in the text from start on. */
static void clean_up(trp_buf *text, size_t start, trp_buf *scratch)
{
    static const char *const changes[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    for (size_t i = 0; i < TRP_COUNT(changes) && text->size > start; i++) {
        const char *old = changes[i][0], *new = changes[i][1];
        scratch->size = 0;
        trp_span_replace(scratch, (trp_span){text->data + start, text->size - start},
                         (trp_span){old, strlen(old)}, (trp_span){new, strlen(new)});
        text->size = start;
        trp_span_add(text, trp_span_of(scratch));
    }
}

static void wordpiece(const step_call *t)
{
    trp_buf *text = &t->out->text;
    size_t start = text->size;
    bool continues = !t->first && trp_span_starts(t->token, t->step->text);
    size_t skipped = continues ? t->step->text.size : 0;
    trp_buf_puts(text, t->first || continues ? "" : " ");
    trp_buf_add(text, t->token.at + skipped, t->token.size - skipped);
    if (t->step->flag)
        clean_up(text, start, t->bytes);
}

static decoder_step read_typed_step(const trp_json_value *component)
{
    enum { BYTE_LEVEL, BYTE_FALLBACK, FUSE, STRIP, REPLACE, METASPACE, WORD_PIECE, BPE_DECODER };
    static const char *const types[] = {"ByteLevel", "ByteFallback", "Fuse",
                                        "Strip",     "Replace",      "Metaspace",
                                        "WordPiece", "BPEDecoder",   NULL};
    switch (trp_json_get_enum(component, "type", types, NULL)) {
    case BYTE_LEVEL:
        return (decoder_step){.run = byte_level, .joins = true};
    case BYTE_FALLBACK:
        return (decoder_step){.run = byte_fallback};
    case FUSE:
        return (decoder_step){.run = fuse, .joins = true};
    case STRIP:
        return (decoder_step){.run = strip,
                              .text = trp_component_char(component, "content"),
                              .start = trp_json_get_int(component, "start", TRP_UNSET),
                              .stop = trp_json_get_int(component, "stop", TRP_UNSET)};
    case REPLACE:
        return (decoder_step){.run = replace,
                              .text = trp_json_get_string(component, "content", NULL),
                              .pattern = trp_pattern_read(component)};
    case METASPACE:
        return (decoder_step){
            .run = metaspace,
            .text = trp_component_char(component, "replacement"),
            .flag = trp_json_get_bool(component, "add_prefix_space", true) &&
                    !trp_same(trp_json_get_string(component, "prepend_scheme", "").at, "never")};
    case WORD_PIECE:
        return (decoder_step){.run = wordpiece,
                              .text = trp_json_get_string(component, "prefix", NULL),
                              .flag = trp_json_get_bool(component, "cleanup", true)};
    default:
        return (decoder_step){.run = bpe_decoder,
                              .text = trp_json_get_string(component, "suffix", NULL)};
    }
}

static void read_step(void *context, const trp_json_value *component)
{
    trp_decoder *d = context;
    decoder_step step = read_typed_step(component);
    if (step.run == bpe_decoder && !step.text.size)
        trp_json_reject(component, "an empty suffix is not supported");
    d->steps = trp_arena_extend(component->tree->arena, d->steps, d->count, sizeof step);
    d->steps[d->count++] = step;
}

void trp_decoder_read(trp_decoder *decoder, const trp_json_value *component)
{
    decoder->present = component != NULL;
    trp_component_each(component, "decoders", read_step, decoder);
}

void trp_decoder_free(trp_decoder *decoder)
{
    for (size_t i = 0; i < decoder->count; i++)
        trp_pattern_free(&decoder->steps[i].pattern);
}

static bool contains(trp_span text, trp_span part)
{
    return trp_span_find(text.at, trp_span_end(text), part) != NULL;
}

/* No step may look past the token, or write the token differently when it comes last. */
bool trp_decoder_may_divide_at(const trp_decoder *decoder, trp_span token)
{
    /* Whether the steps so far have joined the tokens, and whether they have only put in spaces. */
    bool joined = false, only_spaced = true;
    for (const decoder_step *s = decoder->steps; s && s < decoder->steps + decoder->count; s++) {
        if (joined && s->run != fuse && (s->run != strip || s->stop))
            return false;
        if (s->run == bpe_decoder && (decoder->count > 1 || contains(token, s->text)))
            return false;
        if (s->run == byte_fallback && (!only_spaced || contains(token, TRP_SPAN("<0x"))))
            return false;
        if (s->run == byte_level && s != decoder->steps)
            return false;
        joined |= s->joins;
        only_spaced &= s->run == replace && trp_span_equal(s->text, TRP_SPAN(" "));
    }
    return true;
}

void trp_decoder_push(trp_decoder_scratch *scratch, trp_span token)
{
    trp_span_add(&scratch->lists[0].text, token);
    end_token(&scratch->lists[0]);
}

static void join_with_spaces(const step_call *t)
{
    trp_buf_puts(&t->out->text, t->first ? "" : " ");
    fuse(t);
}

/* Takes the tokens of the first list through a step, and back into that list. */
static void run_step(const decoder_step *step, trp_decoder_scratch *scratch, trp_matcher *matcher)
{
    token_list in = scratch->lists[0], *out = &scratch->lists[1];
    const size_t *ends = TRP_ITEMS(in.ends, size_t);
    const char *text = trp_span_of(&in.text).at;
    out->text.size = out->ends.size = scratch->bytes.size = 0;
    for (size_t i = 0, n = TRP_LENGTH(in.ends, size_t); i < n; i++) {
        trp_span token = trp_span_between(text + (i ? ends[i - 1] : 0), text + ends[i]);
        step->run(&(step_call){.step = step,
                               .token = token,
                               .first = i == 0,
                               .last = i == n - 1,
                               .out = out,
                               .bytes = &scratch->bytes,
                               .matcher = matcher});
        if (step->joins ? i == n - 1 : step->run != byte_fallback)
            end_token(out);
    }
    scratch->lists[0] = *out;
    *out = in;
}

void trp_decoder_finish(const trp_decoder *decoder, trp_decoder_scratch *scratch,
                        trp_matcher *matcher, trp_buf *text)
{
    if (!decoder->present)
        run_step(&(decoder_step){.run = join_with_spaces}, scratch, matcher);
    const token_list *list = &scratch->lists[0];
    size_t input_size = list->text.size + TRP_LENGTH(list->ends, size_t);
    for (size_t i = 0;
         i < decoder->count && !trp_matcher_check_growth(matcher, input_size, list->text.size); i++)
        run_step(&decoder->steps[i], scratch, matcher);
    trp_span_add(text, trp_span_of(&scratch->lists[0].text));
    scratch->lists[0].text.size = scratch->lists[0].ends.size = 0;
}

void trp_decoder_scratch_free(trp_decoder_scratch *scratch)
{
    for (size_t i = 0; i < TRP_COUNT(scratch->lists); i++) {
        trp_buf_free(&scratch->lists[i].text);
        trp_buf_free(&scratch->lists[i].ends);
    }
    trp_buf_free(&scratch->bytes);
}
