/* Borrowed text, which may hold NULs. */
#pragma once

#include "base/memory.h"

typedef struct {
    const char *at;
    size_t size;
} trp_span;

/* clang-format off */
#define TRP_SPAN(literal) ((trp_span){literal, sizeof(literal) - 1})
/* clang-format on */

static inline trp_span trp_span_between(const char *from, const char *to)
{
    return (trp_span){from, (size_t)(to - from)};
}

/* Lasts until the buffer changes. */
static inline trp_span trp_span_of(const trp_buf *buf)
{
    return (trp_span){buf->data ? buf->data : "", buf->size};
}

static inline const char *trp_span_end(trp_span text)
{
    return text.at + text.size;
}

static inline bool trp_span_starts(trp_span text, trp_span start)
{
    return text.size >= start.size && !memcmp(text.at, start.at, start.size);
}

static inline bool trp_span_equal(trp_span a, trp_span b)
{
    return a.size == b.size && trp_span_starts(a, b);
}

static inline void trp_span_add(trp_buf *buf, trp_span text)
{
    trp_buf_add(buf, text.at, text.size);
}

/* The first occurrence of needle, or NULL. needle must not be empty. For short, frequent needles,
 * memmem spends most of its time setting up. */
static inline const char *trp_span_find(const char *p, const char *end, trp_span needle)
{
    for (; (p = memchr(p, *needle.at, (size_t)(end - p))) && (size_t)(end - p) >= needle.size;
         p++) {
        size_t same = 1;
        while (same < needle.size && p[same] == needle.at[same])
            same++;
        if (same == needle.size)
            return p;
    }
    return NULL;
}

/* Appends text with new in place of each old, which is not empty. */
static inline void trp_span_replace(trp_buf *buf, trp_span text, trp_span old, trp_span new)
{
    const char *p = text.at, *end = trp_span_end(text);
    for (const char *hit; (hit = trp_span_find(p, end, old)); p = hit + old.size) {
        trp_span_add(buf, trp_span_between(p, hit));
        trp_span_add(buf, new);
    }
    trp_span_add(buf, trp_span_between(p, end));
}

/* The first byte from p on that is not ASCII, or end. */
const char *trp_ascii_end(const char *p, const char *end);
/* The size of the longest prefix that is well-formed UTF-8. */
size_t trp_utf8_check(trp_span bytes);

/* Folds two words into one whose bits depend on all of theirs. */
static inline uint64_t trp_hash_pair(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xbf58476d1ce4e5b9);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t trp_span_hash(trp_span text)
{
    uint64_t hash = text.size, word;
    size_t i = 0;
    for (; i + 8 <= text.size; i += 8) {
        memcpy(&word, text.at + i, 8);
        hash = trp_hash_pair(hash, word);
    }
    for (word = 0; i < text.size; i++)
        word = word << 8 | (uint8_t)text.at[i];
    return trp_hash_pair(hash, word);
}
