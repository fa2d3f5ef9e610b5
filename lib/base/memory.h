/* Allocation, growing buffers and arenas. Nothing here returns failure: a filter that is out of
 * memory can only stop, so that goes to trp_hooks.out_of_memory. Zeroed structs are empty. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

/* Zeroed; release with free. */
void *trp_alloc(size_t count, size_t size) __attribute__((returns_nonnull));

typedef struct {
    char *data; /* moves when the buffer grows */
    size_t size, capacity;
} trp_buf;

/* The items of a buffer that is used as an array. */
#define TRP_ITEMS(buf, type) ((type *)(void *)(buf).data)
#define TRP_LENGTH(buf, type) ((buf).size / sizeof(type))

void trp_buf_grow(trp_buf *buf, size_t more);

/* Makes room for more bytes and returns their place, leaving the size as it is. */
static inline char *trp_buf_room(trp_buf *buf, size_t more)
{
    if (!buf->data || more > buf->capacity - buf->size)
        trp_buf_grow(buf, more);
    return buf->data + buf->size;
}

/* Appends bytes that the caller then fills. */
static inline void *trp_buf_push(trp_buf *buf, size_t bytes)
{
    char *at = trp_buf_room(buf, bytes);
    buf->size += bytes;
    return at;
}

static inline void trp_buf_add(trp_buf *buf, const void *data, size_t bytes)
{
    if (bytes)
        memcpy(trp_buf_push(buf, bytes), data, bytes);
}

static inline void trp_buf_puts(trp_buf *buf, const char *text)
{
    trp_buf_add(buf, text, strlen(text));
}

/* The contents with a NUL after them, which the size does not count. */
static inline const char *trp_buf_text(trp_buf *buf)
{
    *trp_buf_room(buf, 1) = 0;
    return buf->data;
}

void trp_buf_printf(trp_buf *buf, const char *format, ...) TRP_PRINTF(2);
/* Removes the first bytes. */
void trp_buf_shift(trp_buf *buf, size_t bytes);
void trp_buf_free(trp_buf *buf);

/* An arena: allocations that never move, and are freed together. */
typedef struct {
    struct trp_block *block;
    size_t used;
} trp_arena;

/* Not zeroed. Aligned to 16 bytes, and to 64 from 64 bytes on. */
void *trp_arena_alloc(trp_arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *trp_arena_zeroed(trp_arena *arena, size_t count, size_t size);
/* A copy with a NUL after it. */
void *trp_arena_copy(trp_arena *arena, const void *data, size_t bytes);
/* NULL for NULL. */
char *trp_arena_text(trp_arena *arena, const char *text);
char *trp_arena_printf(trp_arena *arena, const char *format, ...) TRP_PRINTF(2);
/* Room for one more item in an array of count items that only this function has allocated. */
void *trp_arena_extend(trp_arena *arena, void *items, size_t count, size_t size);
/* Adds a borrowed string to a list that only this function has allocated. */
void trp_strings_add(trp_strings *list, const char *text, trp_arena *arena);
/* Invalidates all allocations, and keeps their memory for reuse. */
void trp_arena_reset(trp_arena *arena);
void trp_arena_free(trp_arena *arena);
