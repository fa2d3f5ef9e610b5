#include "base/span.h"

#include "base/bytes16.h"
#include "base/utf8.h"

const char *trp_ascii_end(const char *p, const char *end)
{
    for (; end - p >= 32; p += 32) {
        uint64_t low = trp_bytes16_hits(trp_bytes16_load(p) > 0x7f);
        uint64_t high = trp_bytes16_hits(trp_bytes16_load(p + 16) > 0x7f);
        if (low | high) /* which half, without a branch */
            return p + 16 * !low + trp_bytes16_first(low | (high & -(uint64_t)!low));
    }
    while (p < end && (uint8_t)*p < 0x80)
        p++;
    return p;
}

/* Passes over well-formed characters until stop is reached. */
static const char *check_chars(const char *p, const char *stop, const char *end)
{
    uint32_t code;
    for (int n = 1; n && p < stop; p += n)
        n = trp_utf8_get(p, end, &code);
    return p;
}

/* Whether any of 16 bytes is wrong after the three before it. */
static bool has_utf8_fault(const char *p)
{
    trp_bytes16 byte = trp_bytes16_load(p), last = trp_bytes16_load(p - 1);
    trp_mask16 must_continue =
        (last >= 0xc0) | (trp_bytes16_load(p - 2) >= 0xe0) | (trp_bytes16_load(p - 3) >= 0xf0);
    trp_mask16 overlong = ((byte & 0xfe) == 0xc0) | ((last == 0xe0) & (byte < 0xa0)) |
                          ((last == 0xf0) & (byte < 0x90));
    trp_mask16 surrogate = (last == 0xed) & (byte >= 0xa0);
    trp_mask16 too_high = (byte >= 0xf5) | ((last == 0xf4) & (byte >= 0x90));
    return trp_bytes16_hits((must_continue ^ ((byte & 0xc0) == 0x80)) | overlong | surrogate |
                            too_high);
}

size_t trp_utf8_check(trp_span bytes)
{
    const char *end = trp_span_end(bytes), *third = bytes.at + TRP_MIN(bytes.size, 3);
    const char *p = check_chars(bytes.at, third, end);
    if (p < third)
        return (size_t)(p - bytes.at);
    for (p = trp_ascii_end(p, end); end - p >= 16 && !has_utf8_fault(p);) {
        p += 16;
        if (end - p >= 16 && !trp_bytes16_hits(trp_bytes16_load(p - 1) > 0x7f))
            p = trp_ascii_end(p, end);
    }
    /* The last character before p may be unfinished. */
    while (p > bytes.at && (p[-1] & 0xc0) == 0x80)
        p--;
    p -= p > bytes.at && (uint8_t)p[-1] >= 0xc0;
    return (size_t)(check_chars(p, end, end) - bytes.at);
}
