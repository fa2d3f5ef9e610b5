#include "dna/tags.h"

enum { MAX_TAG = 2048 }; /* what is this long is taken for DNA */

#define BOTH_CASES(letter) [letter] = true, [(letter) + 32] = true

/* clang-format off */
const bool trp_is_dna_letter[256] = {
    BOTH_CASES('A'), BOTH_CASES('C'), BOTH_CASES('G'), BOTH_CASES('T'),
    BOTH_CASES('U'), BOTH_CASES('N'), BOTH_CASES('R'), BOTH_CASES('Y'),
    BOTH_CASES('K'), BOTH_CASES('M'), BOTH_CASES('S'), BOTH_CASES('W'),
    BOTH_CASES('B'), BOTH_CASES('V'), BOTH_CASES('D'), BOTH_CASES('H'),
    ['-'] = true, ['@'] = true, ['#'] = true};
/* clang-format on */

/* The place of the next bar, else end. */
static int64_t find_bar(const uint8_t *text, int64_t first, int64_t end)
{
    const uint8_t *bar = memchr(text + first, '|', (size_t)(end - first));
    return bar ? bar - text : end;
}

static bool is_dna(const uint8_t *text, int64_t first, int64_t end)
{
    bool all = true;
    for (int64_t t = first; t < end; t++)
        all &= trp_is_dna_letter[text[t]];
    return all;
}

/* Whether the text before the first bar, or all of it if there is none, is part of a tag. A tag
 * opens with a rank, as in d__, or with the ; after a rank that was left out. */
static bool begins_in_tag(const uint8_t *text, trp_dna_range segment, int64_t bar)
{
    int64_t after = segment.end - bar - 1;
    if (bar - segment.first >= MAX_TAG)
        return false;
    if (after >= 2)
        return text[bar + 1] != ';' && text[bar + 2] != '_';
    if (after == 1) /* a domain, or the realm of a virus */
        return !strchr("dDrR;", text[bar + 1]);
    return !is_dna(text, segment.first, bar);
}

static void add(trp_buf *tags, int64_t first, int64_t end)
{
    if (first < end)
        trp_buf_add(tags, &(trp_dna_range){first, end}, sizeof(trp_dna_range));
}

void trp_find_tags(const uint8_t *text, trp_dna_range segment, trp_buf *tags)
{
    int64_t bar = find_bar(text, segment.first, segment.end);
    bool in_tag = begins_in_tag(text, segment, bar);
    for (int64_t first = segment.first;; bar = find_bar(text, first, segment.end)) {
        in_tag &= bar - first < MAX_TAG;
        add(tags, in_tag ? first : bar, TRP_MIN(bar + 1, segment.end));
        if (bar == segment.end)
            return;
        in_tag = !in_tag;
        first = bar + 1;
    }
}
