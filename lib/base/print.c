#include "base/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"

void trp_print_escaped(trp_buf *out, const char *text, size_t size)
{
    static const char values[5] = "\"\\\n\r\t", names[5] = "\"\\nrt";
    enum { STEP = 256, LONGEST = sizeof "\\u0000" };
    for (const char *p = text, *end = text + size; p < end;) {
        const char *stop = p + TRP_MIN(end - p, STEP);
        char *to = trp_buf_room(out, (size_t)(stop - p) * LONGEST);
        while (p < stop) {
            uint32_t code;
            int n = trp_utf8_get(p, end, &code);
            const char *named;
            if (n && code >= ' ' && code != '"' && code != '\\') {
                do
                    *to++ = *p++;
                while (--n);
            } else if ((named = memchr(values, *p++, sizeof values))) {
                *to++ = '\\';
                *to++ = names[named - values];
            } else {
                to += snprintf(to, LONGEST, "\\u%04x", n ? code : 0xfffd);
            }
        }
        out->size = (size_t)(to - out->data);
    }
}

void trp_print_string(trp_buf *out, const char *text, size_t size)
{
    trp_buf_puts(out, "\"");
    trp_print_escaped(out, text, size);
    trp_buf_puts(out, "\"");
}

void trp_print_plain(trp_buf *out, const char *text, const char *const escapes[128])
{
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t code;
        int n = trp_utf8_get(text, end, &code);
        if (!n || trp_is_control(code) || code == 0xfffe || code == 0xffff)
            trp_buf_puts(out, "\xef\xbf\xbd");
        else if (escapes && code < 128 && escapes[code])
            trp_buf_puts(out, escapes[code]);
        else
            trp_buf_add(out, text, (size_t)n);
        text += TRP_MAX(n, 1);
    }
}

void trp_print_text(trp_buf *out, const char *text)
{
    if (text)
        trp_print_string(out, text, strlen(text));
    else
        trp_buf_puts(out, "null");
}

void trp_print_int(trp_buf *out, int64_t value)
{
    uint64_t n = value < 0 ? -(uint64_t)value : (uint64_t)value;
    if (n >= 100000000) {
        trp_buf_printf(out, "%" PRId64, value);
        return;
    }
    /* Without a branch on the length: two halves, four pairs, then eight digits in one word. */
    uint64_t halves = n / 10000 | n % 10000 << 32;
    uint64_t hundreds = (halves * 10486 >> 20) & 0x0000007f0000007f;
    uint64_t pairs = hundreds | (halves - 100 * hundreds) << 16;
    uint64_t tens = (pairs * 103 >> 10) & 0x000f000f000f000f;
    uint64_t word = tens | (pairs - 10 * tens) << 8;
    size_t zeros = (size_t)__builtin_ctzll(word | 1ull << 56) / 8;
    word = (word | 0x3030303030303030) >> 8 * zeros;
    char *at = trp_buf_room(out, 9);
    *at = '-';
    memcpy(at + (value < 0), &word, 8);
    out->size += (size_t)(value < 0) + 8 - zeros;
}

void trp_print_ints(trp_buf *out, const int64_t *values, size_t count)
{
    trp_buf_puts(out, "[");
    for (size_t i = 0; i < count; i++) {
        if (i)
            trp_buf_puts(out, ",");
        trp_print_int(out, values[i]);
    }
    trp_buf_puts(out, "]");
}

void trp_print_real(trp_buf *out, double value, bool single)
{
    if (!isfinite(value)) {
        trp_buf_puts(out, isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
        return;
    }
    char text[32];
    for (int digits = single ? 7 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        double back = strtod(text, NULL);
        if (single ? (float)back == (float)value : back == value)
            break;
    }
    trp_buf_puts(out, text);
    if (!strpbrk(text, ".e"))
        trp_buf_puts(out, ".0");
}

void trp_print_key(trp_buf *out, const char *key)
{
    if (out->data[out->size - 1] != '{')
        trp_buf_puts(out, ",");
    trp_print_text(out, key);
    trp_buf_puts(out, ":");
}

void trp_member_text(trp_buf *out, const char *key, const char *text)
{
    trp_print_key(out, key);
    trp_print_text(out, text);
}

void trp_member_count(trp_buf *out, const char *key, int64_t count)
{
    trp_print_key(out, key);
    if (count == TRP_UNSET)
        trp_buf_puts(out, "null");
    else
        trp_print_int(out, count);
}

void trp_member_real(trp_buf *out, const char *key, double value)
{
    trp_print_key(out, key);
    if (isfinite(value))
        trp_print_real(out, value, false);
    else
        trp_buf_puts(out, "null");
}
