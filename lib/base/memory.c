#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/util.h"

/* Clang has this header only with its sanitizers' runtime, which is a package of its own. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(at, size) ((void)(at), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(at, size) ((void)(at), (void)(size))
#endif

enum { HUGE_PAGE = 2 << 20, HUGE_BUFFER = 32 << 20, MOST_SPARE = 32 << 20 };

struct trp_block {
    struct trp_block *older;
    size_t capacity;
    _Alignas(64) char data[];
};

static _Noreturn void out_of_memory(size_t bytes)
{
    if (trp_hooks.out_of_memory)
        trp_hooks.out_of_memory(bytes);
    abort();
}

/* count * size, checked so that callers can round it up and add headers without overflow. */
static size_t product(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        out_of_memory(SIZE_MAX);
    return bytes;
}

void *trp_alloc(size_t count, size_t size)
{
    size_t bytes = product(count, size);
    void *memory = calloc(TRP_MAX(bytes, 1), 1);
    if (!memory)
        out_of_memory(bytes);
    return memory;
}

/* Covers the whole of malloc's mapping, which realloc could not move if it were split. */
static void advise_huge_pages(char *data)
{
    size_t before = (uintptr_t)data % (size_t)getpagesize();
    madvise((void *)((uintptr_t)data - before), before + malloc_usable_size(data), MADV_HUGEPAGE);
}

void trp_buf_grow(trp_buf *buf, size_t more)
{
    size_t capacity = TRP_MAX(buf->size + product(more, 1), buf->capacity * 3 / 2 + 256);
    char *data = realloc(buf->data, capacity);
    if (!data)
        out_of_memory(capacity);
    if (capacity >= HUGE_BUFFER)
        advise_huge_pages(data);
    buf->data = data;
    buf->capacity = capacity;
}

__attribute__((format(printf, 2, 0))) static void buf_vprintf(trp_buf *buf, const char *format,
                                                              va_list args)
{
    va_list again;
    va_copy(again, args);
    char *at = trp_buf_room(buf, 128);
    size_t room = buf->capacity - buf->size, n = (size_t)vsnprintf(at, room, format, args);
    if (n >= room)
        vsnprintf(trp_buf_room(buf, n + 1), n + 1, format, again);
    va_end(again);
    buf->size += n;
}

void trp_buf_printf(trp_buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

void trp_buf_shift(trp_buf *buf, size_t bytes)
{
    buf->size -= bytes;
    if (bytes)
        memmove(buf->data, buf->data + bytes, buf->size);
}

void trp_buf_free(trp_buf *buf)
{
    free(buf->data);
    *buf = (trp_buf){0};
}

/* Large blocks ask for huge pages: faulting them in 4 KiB at a time costs more than filling them.
 */
static void add_block(trp_arena *arena, size_t capacity)
{
    size_t align = capacity >= HUGE_PAGE ? HUGE_PAGE : 64;
    size_t bytes = (sizeof(struct trp_block) + capacity + align - 1) / align * align;
    struct trp_block *block = aligned_alloc(align, bytes);
    if (!block)
        out_of_memory(bytes);
    if (align == HUGE_PAGE)
        madvise(block, bytes, MADV_HUGEPAGE);
    block->older = arena->block;
    block->capacity = bytes - sizeof *block;
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    *arena = (trp_arena){.block = block};
}

void *trp_arena_alloc(trp_arena *arena, size_t count, size_t size)
{
    size_t bytes = product(count, size), align = bytes >= 64 ? 64 : 16;
    /* At least one byte stays between allocations, for AddressSanitizer to guard. */
    size_t at = (arena->used + align) & ~(align - 1);
    if (!arena->block || at + bytes > arena->block->capacity) {
        size_t doubled = arena->block ? 2 * arena->block->capacity : 4096;
        add_block(arena, TRP_MAX(bytes, TRP_MIN(doubled, MOST_SPARE)));
        at = 0;
    }
    arena->used = at + bytes;
    ASAN_UNPOISON_MEMORY_REGION(arena->block->data + at, bytes);
    return arena->block->data + at;
}

void *trp_arena_zeroed(trp_arena *arena, size_t count, size_t size)
{
    return memset(trp_arena_alloc(arena, count, size), 0, count * size);
}

void *trp_arena_copy(trp_arena *arena, const void *data, size_t bytes)
{
    char *copy = trp_arena_alloc(arena, bytes + 1, 1);
    if (bytes)
        memcpy(copy, data, bytes);
    copy[bytes] = 0;
    return copy;
}

char *trp_arena_text(trp_arena *arena, const char *text)
{
    return text ? trp_arena_copy(arena, text, strlen(text)) : NULL;
}

char *trp_arena_printf(trp_arena *arena, const char *format, ...)
{
    trp_buf buf = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&buf, format, args);
    va_end(args);
    char *text = trp_arena_copy(arena, buf.data, buf.size);
    trp_buf_free(&buf);
    return text;
}

/* The capacity is implied: the next power of two, and at least 4. */
void *trp_arena_extend(trp_arena *arena, void *items, size_t count, size_t size)
{
    if (count && (count < 4 || (count & (count - 1))))
        return items;
    void *larger = trp_arena_alloc(arena, TRP_MAX(2 * count, 4), size);
    return count ? memcpy(larger, items, count * size) : larger;
}

void trp_strings_add(trp_strings *list, const char *text, trp_arena *arena)
{
    list->at = trp_arena_extend(arena, list->at, list->count, sizeof text);
    list->at[list->count++] = text;
}

void trp_arena_reset(trp_arena *arena)
{
    if (!arena->block)
        return;
    if (arena->block->older) {
        size_t total = arena->used + 64;
        for (struct trp_block *b = arena->block->older; b; b = b->older)
            total += b->capacity + 64;
        trp_arena_free(arena);
        add_block(arena, total + total / 8);
    }
    ASAN_POISON_MEMORY_REGION(arena->block->data, arena->used);
    arena->used = 0;
}

void trp_arena_free(trp_arena *arena)
{
    for (struct trp_block *b = arena->block, *older; b; b = older) {
        older = b->older;
        free(b);
    }
    *arena = (trp_arena){0};
}
