/* The part of vector.c that masks tokens. */
#pragma once

#include "simd/kernel.h"
#include "simd/simd.h"

INLINE vi32 either(vi32 condition, int32_t yes, vi32 no)
{
    return (condition & yes) | (~condition & no);
}

/* Masks FLOATS tokens. Returns a bit for each that is left to the caller. */
INLINE uint64_t mask_lanes(const trp_mask_rule *r, vu32 position, void *ids, void *labels)
{
    vu32 x = position ^ (uint32_t)r->key;
    TRP_MIX32(x);
    x += (uint32_t)(r->key >> 32);
    TRP_MIX32(x);
    /* Signed, so that AVX2 can compare it: the threshold 2^31 becomes INT32_MAX. */
    vi32 draw = (vi32)(x >> 1), id = LOAD(vi32, ids), label = LOAD(vi32, labels);
    vi32 passed = (draw > (int32_t)(r->chosen_below - 1)) | (label == r->no_loss);
    vi32 unmasked = draw > (int32_t)(r->masked_below - 1);
    vi32 left = ~passed & (((vu32)id - r->ordinary_from >= r->ordinary_count) |
                           (unmasked & (draw <= (int32_t)(r->random_below - 1))));
    STORE(labels, either(passed, r->no_loss, label));
    STORE(ids, either(~(passed | unmasked | left), r->mask_id, id));
    return lane_bits(left);
}

static size_t mask(const trp_mask_rule *rule, uint32_t first, size_t n, int32_t *ids,
                   int32_t *labels, uint32_t *left)
{
    if (n < FLOATS)
        return trp_kernels_scalar.mask(rule, first, n, ids, labels, left);
    const trp_mask_rule r = *rule;
    vu32 position;
    for (uint32_t i = 0; i < FLOATS; i++)
        position[i] = first + i;
    uint64_t bits[TRP_MASK_MOST / 64] = {0};
    /* The last vector overlaps the one before, so it is masked on a copy, to the same effect. */
    size_t last = n - FLOATS, at = 0;
    vi32 last_ids = LOAD(vi32, ids + last), last_labels = LOAD(vi32, labels + last);
    uint64_t last_bits = mask_lanes(&r, position + (uint32_t)last, &last_ids, &last_labels);
    for (; at < last; at += FLOATS, position += FLOATS)
        bits[at / 64] |= mask_lanes(&r, position, ids + at, labels + at) << at % 64;
    bits[at / 64] |= last_bits >> (at - last) << at % 64;
    STORE(ids + last, last_ids);
    STORE(labels + last, last_labels);
    /* A pass of its own, or each mispredicted branch would wait for a whole hash. */
    size_t count = 0;
    for (at = 0; at < n; at += 64)
        for (uint64_t word = bits[at / 64]; word; word &= word - 1)
            left[count++] = (uint32_t)(at + trailing_zeros(word));
    return count;
}
