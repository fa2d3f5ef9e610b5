/* Each step hands its words to the next step a batch at a time, so memory does not grow with the
 * number of words. */
#include "tokenizer/pre_tokenizer.h"

#include "tokenizer/unicode.h"

/* What becomes of a delimiter: the library's SplitDelimiterBehavior. */
typedef enum {
    ISOLATED,
    REMOVED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
} split_behavior;

typedef enum { ALWAYS, FIRST, NEVER } prepend_scheme;

typedef struct trp_pre_tokenizer_step {
    /* A step may first rewrite the text: into ByteLevel's alphabet, or with the replacement for
     * each space and as a prefix. */
    bool byte_level;
    trp_span replacement;
    prepend_scheme prepend;

    /* The step then splits by the first of these three that is set, if any. */
    trp_scanner *scanner;
    unsigned properties; /* each such character is a delimiter */
    trp_pattern pattern;

    split_behavior behavior;
    bool invert;
    bool isolates_chars; /* the pattern makes a word of each character that is not a newline */
    const bool *joins;   /* if not NULL, no match after such a byte is a delimiter */
} step_spec;

typedef struct {
    trp_pre_tokenizer *pre_tokenizer;
    const trp_normalizer *normalizer;
    bool rewritten; /* by an earlier step */
} reader;

static void add_step(trp_pre_tokenizer *s, step_spec step, trp_arena *arena)
{
    s->steps = trp_arena_extend(arena, s->steps, s->count, sizeof step);
    s->steps[s->count++] = step;
}

static split_behavior read_behavior(const trp_json_value *component)
{
    static const char *const names[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    return (split_behavior)trp_json_get_enum(component, "behavior", names, "Isolated");
}

/* True if each character that is not a newline becomes a word under this pattern of a Split. */
static bool isolates_chars(const trp_json_value *pattern)
{
    static const char *const regexes[] = {"", ".", "[\\s\\S]", NULL};
    trp_span regex = trp_json_get_string(pattern, "Regex", "");
    return !trp_json_get_string(pattern, "String", "").size && regex.size == strlen(regex.at) &&
           trp_choice(regexes, regex.at) >= 0;
}

static step_spec read_split(const trp_json_value *component)
{
    step_spec step = {.behavior = read_behavior(component),
                      .invert = trp_json_get_bool(component, "invert", false)};
    const trp_json_value *pattern = trp_json_get(component, "pattern");
    step.isolates_chars = step.behavior == ISOLATED && isolates_chars(pattern);
    if (step.behavior == ISOLATED || (step.behavior == REMOVED && step.invert))
        step.scanner = trp_scanner_for(trp_json_get_string(pattern, "Regex", ""));
    if (!step.scanner)
        step.pattern = trp_pattern_read(component);
    return step;
}

static step_spec read_metaspace(const reader *r, const trp_json_value *component)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    const char *scheme =
        trp_json_get_bool(component, "add_prefix_space", true) ? "always" : "never";
    step_spec step = {.replacement = trp_component_char(component, "replacement"),
                      .behavior = MERGED_WITH_NEXT};
    step.prepend = (prepend_scheme)trp_json_get_enum(component, "prepend_scheme", schemes, scheme);
    if (trp_json_get_bool(component, "split", true))
        step.pattern.literal = step.replacement;
    /* The library goes by where a piece stood in the text as it came, which we do not track. */
    bool unsure = r->pre_tokenizer->count
                      ? r->rewritten || r->normalizer->count > 0
                      : trp_normalizer_moves_start(r->normalizer, step.replacement);
    if (step.prepend == FIRST && unsure)
        trp_json_reject(component,
                        "Metaspace with prepend_scheme \"first\" is not supported after steps "
                        "that move the start of the text");
    return step;
}

/* The mapping to ByteLevel's alphabet is a separate step; see read_step. */
static step_spec read_byte_level(const trp_json_value *component)
{
    return (step_spec){
        .replacement =
            trp_json_get_bool(component, "add_prefix_space", true) ? TRP_SPAN(" ") : (trp_span){0},
        .scanner = trp_json_get_bool(component, "use_regex", true) ? trp_scan_gpt2 : NULL,
    };
}

enum {
    BYTE_LEVEL,
    SPLIT,
    METASPACE,
    BERT,
    WHITESPACE,
    WHITESPACE_SPLIT,
    DIGITS,
    PUNCTUATION,
    CHAR_DELIMITER_SPLIT
};
static const char *const types[] = {
    "ByteLevel",       "Split",  "Metaspace",   "BertPreTokenizer",   "Whitespace",
    "WhitespaceSplit", "Digits", "Punctuation", "CharDelimiterSplit", NULL};

static step_spec read_typed_step(const reader *r, int type, const trp_json_value *component)
{
    switch (type) {
    case BYTE_LEVEL:
        return read_byte_level(component);
    case SPLIT:
        return read_split(component);
    case METASPACE:
        return read_metaspace(r, component);
    case BERT:
        return (step_spec){.scanner = trp_scan_bert};
    case WHITESPACE:
        return (step_spec){.scanner = trp_scan_whitespace};
    case WHITESPACE_SPLIT:
        return (step_spec){.properties = TRP_SPACE, .behavior = REMOVED};
    case DIGITS:
        return (step_spec){.properties = TRP_NUMERIC,
                           .behavior = trp_json_get_bool(component, "individual_digits", false)
                                           ? ISOLATED
                                           : CONTIGUOUS};
    case PUNCTUATION:
        return (step_spec){.properties = TRP_PUNCTUATION, .behavior = read_behavior(component)};
    default:
        return (step_spec){.pattern = {trp_component_char(component, "delimiter")},
                           .behavior = REMOVED};
    }
}

static void read_step(void *context, const trp_json_value *component)
{
    reader *r = context;
    trp_pre_tokenizer *s = r->pre_tokenizer;
    int type = trp_json_get_enum(component, "type", types, NULL);
    if (s->needs_byte_level)
        add_step(s, (step_spec){.byte_level = true}, component->tree->arena);
    step_spec step = read_typed_step(r, type, component);
    step_spec *last = s->count ? &s->steps[s->count - 1] : NULL;
    if (last && last->properties == TRP_NUMERIC && last->behavior == ISOLATED &&
        step.scanner == trp_scan_gpt2 && !step.replacement.size)
        *last = (step_spec){.scanner = trp_scan_starcoder}; /* both steps in one pass */
    else if (type != BYTE_LEVEL || step.replacement.size || step.scanner)
        add_step(s, step, component->tree->arena);
    s->needs_byte_level = type == BYTE_LEVEL;
    r->rewritten |= type == BYTE_LEVEL || type == METASPACE;
    if (s->count >= TRP_MAX_PRE_TOKENIZERS)
        trp_json_reject(component, "more than %d steps are not supported",
                        TRP_MAX_PRE_TOKENIZERS - 1);
}

void trp_pre_tokenizer_read(trp_pre_tokenizer *pre_tokenizer, const trp_json_value *component,
                            const trp_normalizer *normalizer)
{
    trp_component_each(component, "pretokenizers", read_step,
                       &(reader){.pre_tokenizer = pre_tokenizer, .normalizer = normalizer});
}

void trp_pre_tokenizer_add_split(trp_pre_tokenizer *pre_tokenizer, trp_span replacement,
                                 const bool *joins, trp_arena *arena)
{
    add_step(pre_tokenizer,
             (step_spec){.pattern = {replacement}, .behavior = MERGED_WITH_NEXT, .joins = joins},
             arena);
}

bool trp_pre_tokenizer_isolates_chars(const trp_pre_tokenizer *pre_tokenizer)
{
    return pre_tokenizer->count == 1 && pre_tokenizer->steps->isolates_chars &&
           !pre_tokenizer->needs_byte_level;
}

void trp_pre_tokenizer_free(trp_pre_tokenizer *pre_tokenizer)
{
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        trp_pattern_free(&pre_tokenizer->steps[i].pattern);
}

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
