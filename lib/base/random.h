/* Random numbers. Users' batches depend on every bit here; pack-collate(1) writes them down. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TRP_DEFAULT_SEED = 42 };

/* Output n, from 0, of SplitMix64 seeded with seed. */
static inline uint64_t trp_splitmix(uint64_t seed, uint64_t n)
{
    uint64_t z = seed + (n + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* Fisher and Yates: for i from count - 1 down to 1, item i changes places with item
 * floor(trp_splitmix(seed, i) * (i + 1) / 2^64). */
void trp_shuffle(void *items, size_t count, size_t size, uint64_t seed);

/* MT19937, seeded as torch.Generator.manual_seed does. */
typedef struct {
    uint32_t state[624];
    int64_t drawn;
} trp_twister;

void trp_twister_seed(trp_twister *twister, uint64_t seed);
/* Draws n numbers into out, or passes over them if out is NULL. */
void trp_twister_draw(trp_twister *twister, uint32_t *out, int64_t n);
