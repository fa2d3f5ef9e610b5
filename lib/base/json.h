/* A cursor that walks JSON text without building a tree, for JSON lines and other bulk data.
 * json_tree.h builds on it.
 * It accepts RFC 8259, and Python's NaN, Infinity and -Infinity. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

enum { TRP_MAX_NESTING = 64 };

/* A function that fails leaves p at the error, and sets fault to its description. */
typedef struct {
    const char *p, *end;
    const char *fault;
} trp_json;

typedef struct {
    bool is_int; /* written without fraction or exponent, and within 64 bits */
    int64_t integer;
    double real;
} trp_number;

static inline trp_json trp_json_over(const char *text, size_t size)
{
    return (trp_json){.p = text, .end = text + size};
}

/* Passes over white space; returns the next byte, or -1 at the end. */
static inline int trp_json_peek(trp_json *json)
{
    for (; json->p < json->end; json->p++)
        if (*json->p != ' ' && *json->p != '\t' && *json->p != '\r' && *json->p != '\n')
            return (uint8_t)*json->p;
    return -1;
}

static inline bool trp_json_eat(trp_json *json, char c)
{
    bool found = trp_json_peek(json) == c;
    json->p += found;
    return found;
}

/* Records a fault and returns false. */
bool trp_json_fault(trp_json *json, const char *fault);
/* Turns the fault into an error that gives its column, counted from start. Returns -1. */
int trp_json_error(const trp_json *json, const char *start, trp_error *err);

/* Passes over word, such as null, if it is next. */
bool trp_json_word(trp_json *json, const char *word);
TRP_CHECKED bool trp_json_number(trp_json *json, trp_number *number);
/* Appends the string's text to out, unless out is NULL. */
TRP_CHECKED bool trp_json_string(trp_json *json, trp_buf *out);
/* Checks and passes over any value, which lies within depth arrays and objects. */
TRP_CHECKED bool trp_json_skip(trp_json *json, int depth);
/* Checks that nothing but white space is left. */
TRP_CHECKED bool trp_json_finish(trp_json *json);

/* Walks an object: for (size_t i = 0; trp_json_member(json, i, &key); i++) read one value. Replaces
 * the contents of key, unless it is NULL. False at the object's end and after any fault. */
bool trp_json_member(trp_json *json, size_t index, trp_buf *key);
/* The same for an array. */
bool trp_json_element(trp_json *json, size_t index);

/* Whether the number has a whole value within 64 bits, as 6.0 has. If so, integer holds it. */
bool trp_number_whole(trp_number *number);
