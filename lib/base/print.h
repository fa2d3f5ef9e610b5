/* Appends JSON text to a buffer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

/* C0, DEL and C1: a terminal acts on these, and takes U+009B for ESC [. */
static inline bool trp_is_control(uint32_t code)
{
    return code < ' ' || (code >= 0x7f && code < 0xa0);
}

/* Bytes that are not UTF-8 become U+FFFD. */
void trp_print_string(trp_buf *out, const char *text, size_t size);
/* The same without the quotes. */
void trp_print_escaped(trp_buf *out, const char *text, size_t size);
/* Not JSON: the text as printable UTF-8, with U+FFFD for anything else. escapes is NULL, or has for
 * each ASCII character NULL or what stands for it. */
void trp_print_plain(trp_buf *out, const char *text, const char *const escapes[128]);
/* A string, or null for NULL. */
void trp_print_text(trp_buf *out, const char *text);
void trp_print_int(trp_buf *out, int64_t value);
void trp_print_ints(trp_buf *out, const int64_t *values, size_t count);
/* Digits that read back as the same double, or as the same float if single, and never as an
 * integer; or NaN, Infinity or -Infinity. */
void trp_print_real(trp_buf *out, double value, bool single);

/* "key":, after a comma unless the object has just opened. */
void trp_print_key(trp_buf *out, const char *key);

/* Members of a report. A NULL text, a TRP_UNSET count and a number that is not finite are null. */
void trp_member_text(trp_buf *out, const char *key, const char *text);
void trp_member_count(trp_buf *out, const char *key, int64_t count);
void trp_member_real(trp_buf *out, const char *key, double value);
