#include "base/random.h"

#include "base/util.h"

void trp_shuffle(void *items, size_t count, size_t size, uint64_t seed)
{
    for (size_t i = count; i-- > 1;) {
        size_t j = trp_splitmix_below(seed, i, i + 1);
        char *a = (char *)items + i * size, *b = (char *)items + j * size;
        size_t k = 0;
        for (uint64_t word; k + sizeof word <= size; k += sizeof word) {
            memcpy(&word, a + k, sizeof word);
            memmove(a + k, b + k, sizeof word);
            memcpy(b + k, &word, sizeof word);
        }
        for (; k < size; k++) {
            char byte = a[k];
            a[k] = b[k];
            b[k] = byte;
        }
    }
}

enum { N = 624, M = 397 };

void trp_twister_seed(trp_twister *twister, uint64_t seed)
{
    uint32_t *s = twister->state;
    s[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < N; i++)
        s[i] = 1812433253u * (s[i - 1] ^ (s[i - 1] >> 30)) + i;
    twister->drawn = 0;
}

static uint32_t twist(uint32_t word, uint32_t next, uint32_t far)
{
    return far ^ (((word & 0x80000000u) | (next & 0x7fffffffu)) >> 1) ^ (-(next & 1) & 0x9908b0dfu);
}

static void renew(uint32_t *s)
{
    for (int i = 0; i < N - M; i++)
        s[i] = twist(s[i], s[i + 1], s[i + M]);
    for (int i = N - M; i < N - 1; i++)
        s[i] = twist(s[i], s[i + 1], s[i + M - N]);
    s[N - 1] = twist(s[N - 1], s[0], s[M - 1]);
}

void trp_twister_draw(trp_twister *twister, uint32_t *out, int64_t n)
{
    for (int64_t done = 0, step; done < n; done += step, twister->drawn += step) {
        int64_t at = twister->drawn % N;
        if (at == 0)
            renew(twister->state);
        step = TRP_MIN(n - done, N - at);
        for (int64_t i = 0; out && i < step; i++) {
            uint32_t y = twister->state[at + i];
            y ^= y >> 11;
            y ^= (y << 7) & 0x9d2c5680u;
            y ^= (y << 15) & 0xefc60000u;
            out[done + i] = y ^ (y >> 18);
        }
    }
}
