/* Runs a pre-tokenizer. Each step hands its words to the next step a batch at a time, so memory
 * does not grow with the number of words. */
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/pre_tokenizer_step.h"
#include "tokenizer/unicode.h"

/* One step at work on one text. */
typedef struct {
    const trp_pre_tokenizer *pre_tokenizer;
    trp_pre_tokenizer_scratch *scratch;
    size_t depth;
    bool at_start;     /* the text is at the start of its document */
    const char *limit; /* of readable memory */
    const char *start; /* of the text */
    trp_word_bounds *bounds;
    size_t count;      /* of the words in bounds that wait for the next step */
    trp_span open;     /* the word that the next piece may join */
    bool is_delimiter; /* the last piece */
} pass;

static pass new_pass(const trp_pre_tokenizer *pre_tokenizer, trp_pre_tokenizer_scratch *scratch,
                     size_t depth, bool at_start, const char *limit)
{
    return (pass){.pre_tokenizer = pre_tokenizer,
                  .scratch = scratch,
                  .depth = depth,
                  .at_start = at_start,
                  .limit = limit};
}

static void run_step(pass p, trp_span text);

static void pass_on(const pass *p, trp_words words)
{
    if (p->depth + 1 >= p->pre_tokenizer->count)
        p->scratch->consume(p->scratch->context, words, p->limit);
    else
        for (size_t i = 0; i < words.count; i++)
            run_step(new_pass(p->pre_tokenizer, p->scratch, p->depth + 1,
                              p->at_start && words.starts[i] == p->start, p->limit),
                     trp_word_at(words, i));
}

static void flush(pass *p)
{
    pass_on(p, (trp_words){p->bounds->starts, p->bounds->ends, p->count});
    p->count = 0;
}

static void close_word(pass *p)
{
    p->bounds->starts[p->count] = p->open.at;
    p->bounds->ends[p->count] = trp_span_end(p->open);
    p->count += p->open.size > 0;
    if (p->count == TRP_WORD_BATCH)
        flush(p);
}

/* Takes the next delimiter, or the text between two. */
static inline void add_piece(pass *p, const step_spec *step, trp_span piece, bool is_match)
{
    /* By behavior, by whether the last piece is a delimiter, and by whether this one is. */
    static const bool joins[][2][2] = {
        [MERGED_WITH_PREVIOUS] = {{false, true}, {false, false}},
        [MERGED_WITH_NEXT] = {{false, false}, {true, false}},
        [CONTIGUOUS] = {{true, false}, {false, true}},
    };
    bool is_delimiter = is_match != step->invert;
    if (joins[step->behavior][p->is_delimiter][is_delimiter]) {
        p->open.size += piece.size;
    } else {
        close_word(p);
        p->open = (trp_span){piece.at, is_delimiter && step->behavior == REMOVED ? 0 : piece.size};
    }
    p->is_delimiter = is_delimiter;
}

/* Passes over ASCII that has no digit, eight bytes at a time. */
static const char *skip_to_digits(const char *p, const char *end)
{
    const uint64_t ones = 0x0101010101010101;
    for (uint64_t word; end - p >= 8; p += 8) {
        memcpy(&word, p, 8);
        uint64_t hits = (word | ((word ^ '0' * ones) - 10 * ones)) & 0x80 * ones;
        if (hits)
            return p + __builtin_ctzll(hits) / 8;
    }
    return p;
}

/* As trp_search_next, for a character with one of these properties. */
static bool find_char(trp_search *s, unsigned properties)
{
    const char *end = trp_span_end(s->text);
    const char *p = s->match.at ? trp_span_end(s->match) : s->text.at;
    while ((p = properties == TRP_NUMERIC ? skip_to_digits(p, end) : p) < end) {
        const char *at = p;
        if (trp_char_properties(trp_char_next(&p, end)) & properties) {
            s->match = trp_span_between(at, p);
            return true;
        }
    }
    return false;
}

static void split_at_delimiters(pass *p, const step_spec *step, trp_span text)
{
    trp_search s = trp_search_new(&step->pattern, p->scratch->matcher, text);
    bool splits = step->properties || step->pattern.regex || step->pattern.literal.size;
    const char *done = text.at, *end = trp_span_end(text);
    p->open = (trp_span){text.at, 0};
    while (splits && (step->properties ? find_char(&s, step->properties) : trp_search_next(&s))) {
        if (step->joins && s.match.at > text.at && step->joins[(uint8_t)s.match.at[-1]])
            continue;
        if (s.match.at > done)
            add_piece(p, step, trp_span_between(done, s.match.at), false);
        add_piece(p, step, s.match, true);
        done = trp_span_end(s.match);
    }
    if (done < end)
        add_piece(p, step, trp_span_between(done, end), false);
    close_word(p);
    flush(p);
}

static trp_span rewrite(pass *p, const step_spec *step, trp_span text)
{
    trp_buf *out = &p->scratch->texts[p->depth];
    out->size = 0;
    if (step->byte_level) {
        trp_byte_level_encode(text, out);
    } else {
        if ((step->prepend == ALWAYS || (step->prepend == FIRST && p->at_start)) &&
            *text.at != ' ' && !trp_span_starts(text, step->replacement))
            trp_span_add(out, step->replacement);
        trp_span_replace(out, text, TRP_SPAN(" "), step->replacement);
    }
    if (trp_matcher_check_growth(p->scratch->matcher, p->scratch->input_size,
                                 p->scratch->output_size += out->size))
        out->size = 0;
    p->limit = out->data + out->size;
    return trp_span_of(out);
}

static void run_step(pass p, trp_span text)
{
    const step_spec *step = &p.pre_tokenizer->steps[p.depth];
    trp_word_bounds bounds;
    p.bounds = &bounds;
    if (step->byte_level || step->replacement.size)
        text = rewrite(&p, step, text);
    p.start = text.at;
    if (!step->scanner)
        split_at_delimiters(&p, step, text);
    else
        for (const char *at = text.at, *end = trp_span_end(text); at < end;)
            pass_on(&p, step->scanner(&at, end, &bounds));
}

void trp_pre_tokenize(const trp_pre_tokenizer *pre_tokenizer, trp_span text, bool at_start,
                      trp_pre_tokenizer_scratch *scratch)
{
    scratch->input_size = text.size;
    scratch->output_size = 0;
    const char *end = trp_span_end(text);
    if (text.size && pre_tokenizer->count)
        run_step(new_pass(pre_tokenizer, scratch, 0, at_start, end), text);
    else if (text.size)
        scratch->consume(scratch->context, (trp_words){&text.at, &end, 1}, end);
}

void trp_pre_tokenizer_scratch_free(trp_pre_tokenizer_scratch *scratch)
{
    for (size_t i = 0; i < TRP_MAX_PRE_TOKENIZERS; i++)
        trp_buf_free(&scratch->texts[i]);
}
