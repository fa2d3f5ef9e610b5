/* One UTF-8 character at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Reads the character at p < end and returns its size, or 0 if it is not well-formed. */
static inline int trp_utf8_get(const char *p, const char *end, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    uint32_t c = *code = (uint8_t)*p;
    if (c < 0x80)
        return 1;
    int n = c < 0xc0 ? 0 : c < 0xe0 ? 2 : c < 0xf0 ? 3 : c < 0xf8 ? 4 : 0;
    if (!n || end - p < n)
        return 0;
    c &= 0x7fu >> n;
    for (int i = 1; i < n; i++) {
        if ((p[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | ((uint8_t)p[i] & 0x3f);
    }
    *code = c;
    return c >= least[n] && c <= 0x10ffff && (c < 0xd800 || c > 0xdfff) ? n : 0;
}

static inline bool trp_utf8_is_valid(const char *text, size_t size)
{
    uint32_t code;
    int n = 1;
    for (const char *p = text; n && p < text + size; p += n)
        n = trp_utf8_get(p, text + size, &code);
    return n != 0;
}

/* Writes up to 4 bytes and returns their number. */
static inline size_t trp_utf8_put(char *p, uint32_t code)
{
    size_t n = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = n - 1; i > 0; i--, code >>= 6)
        p[i] = (char)(0x80 | (code & 0x3f));
    p[0] = (char)(n == 1 ? code : 0xf00 >> n | code);
    return n;
}

/* Past a byte-order mark, if one is at p. */
static inline const char *trp_utf8_skip_bom(const char *p, const char *end)
{
    return end - p >= 3 && p[0] == '\xef' && p[1] == '\xbb' && p[2] == '\xbf' ? p + 3 : p;
}
