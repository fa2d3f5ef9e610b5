/* Random numbers. Users' batches depend on every bit here; pack-collate(1) specifies the
 * algorithms. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TRP_DEFAULT_SEED = 42 };

/* Each use of a seed has a stream of its own, so one seed may serve a whole pipeline. */
typedef enum {
    TRP_SEED_MASKS,
    TRP_SEED_BEST_FIT,
    TRP_SEED_MIX,
    TRP_SEED_BALANCE,
    TRP_SEED_BLEND,
    TRP_SEED_REVERSE_COMPLEMENT,
    TRP_SEED_CROP,
    TRP_SEED_CLUSTERS,
} trp_seed_stream;

/* Output n, from 0, of SplitMix64 seeded with seed. */
static inline uint64_t trp_splitmix(uint64_t seed, uint64_t n)
{
    uint64_t z = seed + (n + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* That output as a uniform number from 0 to bound - 1: floor(output * bound / 2^64). */
static inline uint64_t trp_splitmix_below(uint64_t seed, uint64_t n, uint64_t bound)
{
    return (uint64_t)((__uint128_t)trp_splitmix(seed, n) * bound >> 64);
}

/* Fisher and Yates: for i from count - 1 down to 1, item i changes places with item
 * trp_splitmix_below(seed, i, i + 1). */
void trp_shuffle(void *items, size_t count, size_t size, uint64_t seed);

/* MT19937, seeded as torch.Generator.manual_seed does. */
typedef struct {
    uint32_t state[624];
    int64_t drawn;
} trp_twister;

void trp_twister_seed(trp_twister *twister, uint64_t seed);
/* Draws n numbers into out, or passes over them if out is NULL. */
void trp_twister_draw(trp_twister *twister, uint32_t *out, int64_t n);
