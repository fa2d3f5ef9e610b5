/* Reads the steps of a pre-tokenizer; pre_tokenize.c runs them. */
#include "tokenizer/pre_tokenizer.h"

#include "tokenizer/pre_tokenizer_step.h"
#include "tokenizer/unicode.h"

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
