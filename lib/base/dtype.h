/* The element types of safetensors, and conversion between them. Data may be unaligned. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TRP_BOOL,
    TRP_U8,
    TRP_U16,
    TRP_U32,
    TRP_U64,
    TRP_I8,
    TRP_I16,
    TRP_I32,
    TRP_I64,
    TRP_F8_E4M3,
    TRP_F8_E5M2,
    TRP_F16,
    TRP_BF16,
    TRP_F32,
    TRP_F64,
    TRP_OPAQUE, /* any other type; it has size 0 and cannot be converted */
} trp_dtype;

const char *trp_dtype_name(trp_dtype dtype);
trp_dtype trp_dtype_named(const char *name);
size_t trp_dtype_size(trp_dtype dtype);

/* BOOL counts as an integer. */
static inline bool trp_dtype_is_int(trp_dtype dtype)
{
    return dtype <= TRP_I64;
}

/* Converts n elements as C casts do, but a float that no integer holds becomes INT64_MIN first, and
 * a U64 past 2^63 becomes INT64_MAX. to_type may be F8, F16 or BF16 only if from_type is the
 * same. */
void trp_convert(void *to, trp_dtype to_type, const void *from, trp_dtype from_type, size_t n);

/* Writes first, first + step, ... to n elements. */
void trp_fill(void *to, trp_dtype dtype, int64_t first, int64_t step, size_t n);

int64_t trp_int_at(const void *data, trp_dtype dtype, size_t i);
double trp_real_at(const void *data, trp_dtype dtype, size_t i);
