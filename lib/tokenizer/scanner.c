#include "tokenizer/scanner.h"

#include "simd/kernel.h"
#include "tokenizer/unicode.h"

#define INLINE static inline __attribute__((always_inline))

/* The classes of the patterns: one of these properties, or none. */
enum { OTHER = 0, CLASSES = TRP_LETTER | TRP_NUMBER | TRP_SPACE };

/* The class of the character at *p < end, which it passes over. */
INLINE unsigned take_class(const char **p, const char *end)
{
    return trp_char_properties(trp_char_next(p, end)) & CLASSES;
}

/* Past the characters whose properties, among those of mask, are these. */
INLINE const char *run_end(const char *p, const char *end, unsigned mask, unsigned properties)
{
    for (const char *next = p;
         p < end && (trp_char_properties(trp_char_next(&next, end)) & mask) == properties;)
        p = next;
    return p;
}

/* 's|'t|'re|'ve|'m|'ll|'d at p; NULL if there is none. */
static const char *contraction_end(const char *p, const char *end, trp_word_pattern pattern)
{
    size_t size =
        end - p < 2 ? 0 : trp_contraction_size(p[1], (char)(end - p > 2 ? p[2] : 0), pattern);
    if (trp_is_like_llama3(pattern) &&
        trp_span_starts(trp_span_between(p, end), TRP_SPAN("'\u017f")))
        size = 3; /* the long s is an s in any case */
    return size ? p + size : NULL;
}

/* \s+(?!\S)|\s+ for white space from p to stop: its last character goes with the next word. */
INLINE const char *space_end(const char *p, const char *stop, const char *end)
{
    const char *last = trp_char_before(stop);
    return stop < end && last > p ? last : stop;
}

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* A character with one of the properties in `alone` is a word by itself, and the words before it
 * are matched as if the text ended there. */
INLINE const char *gpt2_word_end(const char *p, const char *end, unsigned alone)
{
    const char *next;
    if (*p == '\'' && (next = contraction_end(p, end, TRP_GPT2_WORDS)))
        return next;
    const char *first = next = p + ((*p == ' ') & (end - p > 1));
    unsigned class = trp_char_properties(trp_char_next(&next, end)) & (CLASSES | alone);
    if (class & alone)
        return first > p ? first : next;
    next = run_end(next, end, CLASSES | alone, class);
    if (class != TRP_SPACE || (alone && next < end && trp_char_is(next, end, alone)))
        return next;
    return space_end(p, next, end);
}

#define LLAMA3(numbers)                                                                            \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" numbers                          \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

INLINE bool is_line_end(char c)
{
    return c == '\r' || c == '\n';
}

/* \s*[\r\n]+|\s+(?!\S)|\s+ */
static const char *lines_end(const char *p, const char *end)
{
    const char *stop = run_end(p, end, CLASSES, TRP_SPACE), *line = stop;
    while (line > p && !is_line_end(line[-1]))
        line--;
    return line > p ? line : space_end(p, stop, end);
}

INLINE const char *llama3_word_end(const char *p, const char *end, int digits)
{
    const char *second;
    if (*p == '\'' && (second = contraction_end(p, end, TRP_LLAMA3_WORDS)))
        return second;
    second = p;
    unsigned class = take_class(&second, end);
    if (class == TRP_NUMBER) {
        while (--digits && second < end && trp_char_is(second, end, TRP_NUMBER))
            trp_char_next(&second, end);
        return second;
    }
    const char *third = second;
    unsigned following = second < end ? take_class(&third, end) : TRP_SPACE;
    if (following == TRP_LETTER && !is_line_end(*p))
        return run_end(third, end, CLASSES, TRP_LETTER);
    if (class == TRP_LETTER)
        return second;
    if (class == TRP_SPACE && (*p != ' ' || following != OTHER))
        return lines_end(p, end);
    for (p = run_end(second, end, CLASSES, OTHER); p < end && is_line_end(*p);)
        p++;
    return p;
}

INLINE const char *pattern_word_end(const char *p, const char *end, trp_word_pattern pattern)
{
    return trp_is_like_llama3(pattern)
               ? llama3_word_end(p, end, pattern == TRP_QWEN_WORDS ? 1 : 3)
               : gpt2_word_end(p, end, pattern == TRP_STARCODER_WORDS ? TRP_NUMERIC : 0);
}

/* Takes turns: the kernel finds the easy words, and then one word is found here. */
INLINE trp_words scan_pattern(const char **from, const char *end, trp_word_bounds *bounds,
                              trp_word_pattern pattern)
{
    const char *p = bounds->starts[0] = *from, **ends = bounds->starts + 1;
    size_t count = 0;
    while (p < end && count <= TRP_WORD_BATCH - TRP_WORD_BLOCK) {
        size_t left = (size_t)(end - p);
        if (left >= TRP_WORD_BLOCK && (uint8_t)(p[0] | p[1]) < 0x80) {
            count += trp_kernel->word_ends(p, left, pattern, ends + count, TRP_WORD_BATCH - count);
            p = bounds->starts[count];
        }
        /* Each end that the kernel finds is the start of another word, so some text is left. */
        if (count <= TRP_WORD_BATCH - TRP_WORD_BLOCK)
            ends[count++] = p = pattern_word_end(p, end, pattern);
    }
    *from = p;
    return (trp_words){bounds->starts, ends, count};
}

trp_words trp_scan_gpt2(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_pattern(p, end, bounds, TRP_GPT2_WORDS);
}

trp_words trp_scan_starcoder(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_pattern(p, end, bounds, TRP_STARCODER_WORDS);
}

static trp_words scan_llama3(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_pattern(p, end, bounds, TRP_LLAMA3_WORDS);
}

static trp_words scan_qwen(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_pattern(p, end, bounds, TRP_QWEN_WORDS);
}

/* Each punctuation mark is a word. */
INLINE const char *bert_word_end(const char *p, const char *end)
{
    if (trp_char_properties(trp_char_next(&p, end)) & TRP_PUNCTUATION)
        return p;
    return run_end(p, end, TRP_SPACE | TRP_PUNCTUATION, 0);
}

/* \w+|[^\w\s]+ */
INLINE const char *whitespace_word_end(const char *p, const char *end)
{
    unsigned properties = trp_char_properties(trp_char_next(&p, end));
    return run_end(p, end, TRP_SPACE | TRP_WORD, properties & TRP_WORD);
}

INLINE trp_words scan_between_spaces(const char **from, const char *end, trp_word_bounds *bounds,
                                     const char *word_end(const char *, const char *))
{
    const char *p = *from;
    size_t count = 0;
    while (count < TRP_WORD_BATCH && (p = run_end(p, end, TRP_SPACE, TRP_SPACE)) < end) {
        bounds->starts[count] = p;
        bounds->ends[count++] = p = word_end(p, end);
    }
    *from = p;
    return (trp_words){bounds->starts, bounds->ends, count};
}

trp_words trp_scan_bert(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_between_spaces(p, end, bounds, bert_word_end);
}

trp_words trp_scan_whitespace(const char **p, const char *end, trp_word_bounds *bounds)
{
    return scan_between_spaces(p, end, bounds, whitespace_word_end);
}

trp_scanner *trp_scanner_for(trp_span regex)
{
    static const struct {
        const char *regex;
        trp_scanner *scanner;
    } known[] = {
        {GPT2, trp_scan_gpt2},
        {LLAMA3("\\p{N}{1,3}"), scan_llama3},
        {LLAMA3("\\p{N}"), scan_qwen},
    };
    for (size_t i = 0; i < TRP_COUNT(known); i++)
        if (trp_span_equal(regex, (trp_span){known[i].regex, strlen(known[i].regex)}))
            return known[i].scanner;
    return NULL;
}
