#include "base/json.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes16.h"
#include "base/utf8.h"

bool trp_json_fault(trp_json *json, const char *fault)
{
    if (!json->fault)
        json->fault = json->p < json->end ? fault : "the text ends in the middle of a value";
    return false;
}

int trp_json_error(const trp_json *json, const char *start, trp_error *err)
{
    return trp_fail(err, "bad JSON at column %td: %s", json->p - start + 1, json->fault);
}

bool trp_json_word(trp_json *json, const char *word)
{
    if (trp_json_peek(json) != *word)
        return false;
    size_t n = strlen(word);
    if ((size_t)(json->end - json->p) < n || memcmp(json->p, word, n) != 0)
        return false;
    json->p += n;
    return true;
}

static bool next_is(trp_json *json, char a, char b)
{
    bool found = json->p < json->end && (*json->p == a || *json->p == b);
    json->p += found;
    return found;
}

/* Returns how many digits there were; past 19 of them the value wraps. */
static size_t digits(trp_json *json, uint64_t *value)
{
    const char *start = json->p, *p = start;
    for (*value = 0; p < json->end && *p >= '0' && *p <= '9'; p++)
        *value = *value * 10 + (uint64_t)(*p - '0');
    json->p = p;
    return (size_t)(p - start);
}

/* strtod wants a NUL, and a mapped file has none. */
static double real_of(const char *text, size_t n)
{
    char small[64], *copy = n < sizeof small ? small : trp_alloc(n + 1, 1);
    memcpy(copy, text, n);
    copy[n] = 0;
    double value = strtod(copy, NULL);
    if (copy != small)
        free(copy);
    return value;
}

bool trp_json_number(trp_json *json, trp_number *number)
{
    trp_json_peek(json);
    const char *start = json->p;
    bool negative = next_is(json, '-', '-'), is_int = false;
    uint64_t value, unused;
    size_t n = digits(json, &value);
    if (!n) {
        json->p = start;
        if (!trp_json_word(json, "NaN") && !trp_json_word(json, "Infinity") &&
            !trp_json_word(json, "-Infinity"))
            return trp_json_fault(json, "expected a value");
    } else if (n > 1 && start[negative] == '0') {
        json->p = start;
        return trp_json_fault(json, "a number begins with 0");
    } else {
        bool fraction = next_is(json, '.', '.');
        if (fraction && !digits(json, &unused))
            return trp_json_fault(json, "expected a digit");
        bool exponent = next_is(json, 'e', 'E');
        if (exponent && (next_is(json, '+', '-'), !digits(json, &unused)))
            return trp_json_fault(json, "expected a digit");
        is_int = !fraction && !exponent && n <= 19 && value <= (uint64_t)INT64_MAX + negative;
    }
    if (number) {
        number->is_int = is_int;
        number->integer = is_int ? (int64_t)(negative ? -value : value) : 0;
        number->real = is_int ? (double)number->integer : real_of(start, (size_t)(json->p - start));
    }
    return true;
}

bool trp_number_whole(trp_number *number)
{
    if (number->is_int)
        return true;
    if (!(fabs(number->real) < 0x1p63))
        return false;
    number->integer = (int64_t)number->real;
    return (double)number->integer == number->real;
}

/* The first quote, backslash or control character. Copies the bytes before it, unless to is NULL.
 */
static inline const char *plain_run(const char *p, const char *end, char *to)
{
    size_t n = 0, size = (size_t)(end - p);
    for (; size - n >= sizeof(trp_bytes16); n += sizeof(trp_bytes16)) {
        trp_bytes16 v = trp_bytes16_load(p + n);
        __builtin_prefetch((const void *)((uintptr_t)p + n + 1024));
        if (to)
            memcpy(to + n, &v, sizeof v);
        uint64_t hits = trp_bytes16_hits((v == '"') | (v == '\\') | (v < ' '));
        if (hits)
            return p + n + trp_bytes16_first(hits);
    }
    for (; n < size && p[n] != '"' && p[n] != '\\' && (uint8_t)p[n] >= ' '; n++)
        if (to)
            to[n] = p[n];
    return p + n;
}

/* As plain_run, and appends to out, which grows no faster than the string. */
static inline const char *append_plain_run(const char *p, const char *end, trp_buf *out)
{
    for (;;) {
        char *to = trp_buf_room(out, 64);
        const char *limit = p + TRP_MIN((size_t)(end - p), out->capacity - out->size);
        const char *stop = plain_run(p, limit, to);
        out->size += (size_t)(stop - p);
        if (stop < limit || stop == end)
            return stop;
        p = stop;
    }
}

/* Reads \uXXXX. */
static bool code_unit(trp_json *json, uint32_t *unit)
{
    if (json->end - json->p < 6 || json->p[0] != '\\' || json->p[1] != 'u')
        return false;
    uint32_t value = 0;
    bool bad = false;
    for (int i = 2; i < 6; i++) {
        uint32_t c = (uint8_t)json->p[i];
        bad |= (c - '0' > 9) & ((c | 0x20) - 'a' > 5);
        value = value << 4 | ((c & 15) + 9 * (c >> 6));
    }
    if (bad)
        return false;
    *unit = value;
    json->p += 6;
    return true;
}

static bool escape(trp_json *json, trp_buf *out)
{
    static const uint8_t named[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    uint32_t code = json->end - json->p > 1 ? named[(uint8_t)json->p[1]] : 0, low;
    if (code) {
        json->p += 2;
    } else if (!code_unit(json, &code)) {
        return trp_json_fault(json, "unknown escape in a string");
    }
    if (!out)
        return true;
    if (code >= 0xd800 && code <= 0xdfff) {
        if (code >= 0xdc00 || !code_unit(json, &low) || low < 0xdc00 || low > 0xdfff)
            return trp_json_fault(json, "half of a surrogate pair, which is not a character");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    char *at = trp_buf_room(out, 4);
    out->size += trp_utf8_put(at, code);
    return true;
}

__attribute__((noinline)) static bool rest_of_string(trp_json *json, trp_buf *out)
{
    for (;;) {
        const char *stop =
            out ? append_plain_run(json->p, json->end, out) : plain_run(json->p, json->end, NULL);
        json->p = stop;
        if (next_is(json, '"', '"'))
            return true;
        if (stop == json->end || *stop != '\\')
            return trp_json_fault(json, "a control character in a string");
        if (!escape(json, out))
            return false;
    }
}

/* Most strings are keys or tokens, which end within one vector. */
bool trp_json_string(trp_json *json, trp_buf *out)
{
    if (!trp_json_eat(json, '"'))
        return trp_json_fault(json, "expected a string in double quotes");
    const char *p = json->p;
    if (json->end - p <= 16 || (out && out->capacity - out->size < 16))
        return rest_of_string(json, out);
    const char *stop = plain_run(p, p + 16, out ? out->data + out->size : NULL);
    if (*stop != '"')
        return rest_of_string(json, out);
    if (out)
        out->size += (size_t)(stop - p);
    json->p = stop + 1;
    return true;
}

/* Passes over a line end and the spaces after it, faster than trp_json_peek does. */
static inline void skip_indent(trp_json *json)
{
    if (json->end - json->p <= 16 || *json->p != '\n')
        return;
    uint64_t hits = trp_bytes16_hits(trp_bytes16_load(json->p + 1) != ' ');
    json->p += 1 + (hits ? trp_bytes16_first(hits) : 16);
}

/* Passes over a bracket or a comma, if it is next, and over the indent around it. */
static inline bool punctuation(trp_json *json, char c)
{
    skip_indent(json);
    if (!trp_json_eat(json, c))
        return false;
    if (c != ']' && c != '}')
        skip_indent(json);
    return true;
}

bool trp_json_member(trp_json *json, size_t index, trp_buf *key)
{
    if (json->fault)
        return false;
    if (index == 0 && !punctuation(json, '{'))
        return trp_json_fault(json, "expected '{'");
    if (punctuation(json, '}'))
        return false;
    if (index > 0 && !punctuation(json, ','))
        return trp_json_fault(json, "expected ',' or '}'");
    if (key)
        key->size = 0;
    const char *start = json->p;
    if (!trp_json_string(json, key))
        return false;
    /* Only an escape can give a NUL, and that makes the key shorter than its text. */
    const char *text = key ? trp_buf_text(key) : NULL;
    if (key && key->size + 2 != (size_t)(json->p - start) && strlen(text) != key->size)
        return trp_json_fault(json, "a key holds a NUL");
    return trp_json_eat(json, ':') || trp_json_fault(json, "expected ':'");
}

bool trp_json_element(trp_json *json, size_t index)
{
    if (json->fault)
        return false;
    if (index == 0 && !punctuation(json, '['))
        return trp_json_fault(json, "expected '['");
    if (punctuation(json, ']'))
        return false;
    return index == 0 || punctuation(json, ',') || trp_json_fault(json, "expected ',' or ']'");
}

bool trp_json_skip(trp_json *json, int depth)
{
    int c = trp_json_peek(json);
    if (c == '"')
        return trp_json_string(json, NULL);
    if (c >= '0' && c <= '9')
        return trp_json_number(json, NULL);
    if (c != '[' && c != '{')
        return trp_json_word(json, "true") || trp_json_word(json, "false") ||
               trp_json_word(json, "null") || trp_json_number(json, NULL);
    if (depth >= TRP_MAX_NESTING)
        return trp_json_fault(json, "nesting deeper than the limit of 64");
    for (size_t i = 0; c == '[' ? trp_json_element(json, i) : trp_json_member(json, i, NULL); i++)
        if (!trp_json_skip(json, depth + 1))
            break;
    return !json->fault;
}

bool trp_json_finish(trp_json *json)
{
    return !json->fault &&
           (trp_json_peek(json) < 0 || trp_json_fault(json, "more text after the value"));
}
