/* Compares every vector level that this CPU runs with plain C, over odd lengths and offsets, and
 * plain C with formulas. Prints TAP. It needs only libc, so that it also runs cross-compiled. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/random.h"
#include "base/util.h"
#include "simd/kernel.h"
#include "simd/words.h"

#define CHECK(condition)                                                                           \
    if (!(condition))                                                                              \
    return printf("# line %d, round %d: %s\n", __LINE__, round, #condition), false

enum { GUARDED = 1 << 20 };

static const trp_kernels *plain;

static uint32_t below(uint64_t n)
{
    static uint64_t drawn;
    return (uint32_t)(trp_splitmix(1, drawn++) % n);
}

/* One of a few areas, each of which ends at a page that faults. */
static void *before_guard(size_t area, size_t bytes)
{
    static char *areas[3];
    if (!areas[area]) {
        areas[area] =
            mmap(NULL, (size_t)2 * GUARDED, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(areas[area], GUARDED, PROT_READ | PROT_WRITE);
    }
    return areas[area] + GUARDED - bytes;
}

static bool near(double got, double want, double tolerance)
{
    return isfinite(want) ? fabs(got - want) <= tolerance : !isfinite(got);
}

static bool scans_ints(const trp_kernels *level)
{
    static const char *const odd[] = {"]",    "1.5,", "1e3,",      "01,",  "-,",   ",",
                                      "  1,", "1 ,",  "--1,",      "1-2,", "- 1,", "-00,",
                                      "\n1,", "/,",   "12345678,", ":,"};
    static char text[20000];
    static int32_t values[1200];
    static size_t ends[1201];
    for (int round = 0; round < 4000; round++) {
        size_t good = below(round % 4 ? 60 : 1200), size = (size_t)sprintf(text, "-9-9-9-[");
        uint32_t style = below(4), largest = 10;
        for (uint32_t digits = below(7); digits; digits--)
            largest *= 10;
        for (size_t i = 0; ends[i] = size, i < good; i++) {
            values[i] = (int32_t)(below(largest) >> below(12)) * (style & 1 && below(2) ? -1 : 1);
            size +=
                (size_t)sprintf(text + size, "%s%d,", style & 2 && below(4) ? " " : "", values[i]);
        }
        size += (size_t)sprintf(text + size, "%s", odd[below(TRP_COUNT(odd))]);
        for (uint32_t more = below(60); more; more--)
            size += (size_t)sprintf(text + size, "7,");
        const char *start = memcpy(before_guard(0, size), text, size), *p = start + 8;
        size_t room = below(2) ? 1300 : below(200);
        int32_t *out = before_guard(1, room * sizeof *out);
        size_t count = level->scan_ints(&p, start + size, out, room);
        CHECK(count <= good && p == start + ends[count]);
        CHECK(!memcmp(out, values, count * sizeof *out));
        CHECK(count == good || start + size - p < 64 || room - count < TRP_SCAN_ROOM);
    }
    return true;
}

static trp_byte_classes classify(const char *p)
{
    trp_byte_classes c = {0};
    for (int i = 0; i < TRP_WORD_BLOCK; i++) {
        unsigned byte = (uint8_t)p[i];
        c.letter |= (uint64_t)((byte | 0x20) - 'a' < 26) << i;
        c.digit |= (uint64_t)(byte - '0' < 10) << i;
        c.space |= (uint64_t)(byte - '\t' < 5 || byte == ' ') << i;
        c.blank |= (uint64_t)(byte == ' ') << i;
        c.line_end |= (uint64_t)(byte == '\n' || byte == '\r') << i;
        c.apostrophe |= (uint64_t)(byte == '\'') << i;
        c.not_ascii |= (uint64_t)(byte >= 0x80) << i;
    }
    return c;
}

static size_t plain_word_ends(const char *text, size_t size, int digits, uint16_t *ends,
                              size_t room)
{
    size_t count = 0;
    for (size_t at = 0; size - at >= TRP_WORD_BLOCK && room - count >= TRP_WORD_BLOCK;
         at = ends[count - 1]) {
        uint64_t starts = trp_word_starts(classify(text + at), digits);
        if (!starts)
            break;
        for (; starts; starts &= starts - 1)
            ends[count++] = (uint16_t)(at + (size_t)__builtin_ctzll(starts));
    }
    return count;
}

/* The patterns themselves are checked against PCRE2, in words_test.c. */
static bool ends_words(const trp_kernels *level)
{
    static const int digits[] = {0, 1, 3};
    for (int round = 0; round < 3000; round++) {
        size_t size = below(1500), room = below(400);
        uint32_t rarity = 1u << below(9);
        char *text = before_guard(0, size);
        for (size_t i = 0; i < size; i++)
            text[i] = (char)(below(rarity) ? (uint32_t) "az AZ.09bcd"[below(11)] : below(256));
        uint16_t want[400], *got = before_guard(1, room * sizeof *got);
        size_t count =
            level == plain ? 0 : plain_word_ends(text, size, digits[round % 3], want, room);
        CHECK(level->word_ends(text, size, digits[round % 3], got, room) == count);
        CHECK(!memcmp(got, want, count * sizeof *got));
    }
    return true;
}

static bool looks_up_bytes(const trp_kernels *level)
{
    for (int round = 0; round < 3000; round++) {
        uint8_t table[128];
        for (size_t i = 0; i < sizeof table; i++)
            table[i] = (uint8_t)below(round % 2 ? 255 : 256);
        size_t size = below(400), known = 0;
        uint8_t *text = (uint8_t *)before_guard(0, size);
        for (size_t i = 0; i < size; i++)
            text[i] = (uint8_t)below(below(200) ? 128 : 256);
        while (known < size && text[known] < 128 && table[text[known]] != 0xff)
            known++;
        int32_t *got = before_guard(1, size * sizeof *got);
        size_t count = level->lookup_bytes(table, (char *)text, size, got);
        CHECK(count <= known && count + 64 >= known);
        for (size_t i = 0; i < count; i++)
            CHECK(got[i] == table[text[i]]);
    }
    return true;
}

static bool chooses(const trp_kernels *level)
{
    for (int round = 0; round < 600; round++) {
        uint64_t key = trp_splitmix(2, (uint64_t)round);
        uint32_t first = below(2) ? below(100) : -below(300), n = below(700);
        uint32_t threshold = round % 8 == 0 ? 1u << 31 : round % 8 == 1 ? 0 : below(1u << 31);
        if (round % 8 == 2)
            threshold = trp_token_draw(key, first) + below(2);
        uint32_t *chosen = before_guard(0, n * sizeof *chosen);
        size_t count = level->choose(key, first, n, threshold, chosen), seen = 0;
        for (uint32_t i = 0; i < n; i++)
            if (trp_token_draw(key, first + i) < threshold)
                CHECK(seen < count && chosen[seen++] == i);
        CHECK(seen == count);
    }
    return true;
}

/* Random finite values of either sign, from about 2^-6 to 2^4, at an odd or even address. */
static char *random_floats(trp_dtype dtype, size_t n)
{
    size_t size = trp_dtype_size(dtype);
    char *data = before_guard(0, n * size + below(2));
    for (size_t i = 0; i < n; i++) {
        float value = ldexpf((float)below(2001) / 1000 - 1, (int)below(10) - 5);
        uint32_t bits;
        memcpy(&bits, &value, 4);
        uint16_t half = (uint16_t)(dtype == TRP_BF16 ? bits >> 16 : below(0x4c00) | below(2) << 15);
        if (size == 2)
            memcpy(data + 2 * i, &half, 2);
        else
            trp_convert(data + i * size, dtype, &value, TRP_F32, 1);
    }
    return data;
}

/* which: 0 for NaN, 1 for infinity and 2 for minus infinity. */
static void plant(char *data, trp_dtype dtype, size_t i, uint32_t which)
{
    static const uint16_t f16[] = {0x7e00, 0x7c00, 0xfc00}, bf16[] = {0x7fc0, 0x7f80, 0xff80};
    if (trp_dtype_size(dtype) == 2)
        memcpy(data + 2 * i, dtype == TRP_F16 ? &f16[which] : &bf16[which], 2);
    else
        trp_convert(data + i * trp_dtype_size(dtype), dtype, &f16[which], TRP_F16, 1);
}

static bool sums_moments(const trp_kernels *level)
{
    enum { MOST = 150 };
    for (int round = 0; round < 400; round++) {
        trp_dtype dtype = (trp_dtype)(TRP_F16 + round % 4);
        size_t rows = 1 + below(11), cols = 1 + below(MOST);
        char *data = random_floats(dtype, rows * cols);
        if (round % 7 == 0)
            plant(data, dtype, below(rows * cols), below(3));
        double shift[2][MOST], got[2][2][MOST], want[2][2][MOST];
        for (size_t i = 0; i < (size_t)2 * MOST; i++) {
            size_t by_col = i % 2, at = i / 2;
            shift[by_col][at] = below(100) / 16.0;
            want[by_col][0][at] = want[by_col][1][at] = (double)by_col;
            got[by_col][0][at] = got[by_col][1][at] = by_col || at < rows;
        }
        for (size_t i = 0; i < rows * cols * 2; i++) {
            size_t by_col = i % 2, at = by_col ? i / 2 % cols : i / 2 / cols;
            double d = trp_real_at(data, dtype, i / 2) - shift[by_col][at];
            want[by_col][0][at] += d;
            want[by_col][1][at] += d * d;
        }
        level->moments(data, dtype, rows, cols, (trp_moments){shift[0], got[0][0], got[0][1]},
                       (trp_moments){shift[1], got[1][0], got[1][1]});
        for (size_t i = 0; i < (size_t)4 * MOST; i++)
            CHECK(near(got[i % 2][i / 2 % 2][i / 4], want[i % 2][i / 2 % 2][i / 4], 1e-9));
    }
    return true;
}

static bool takes_softmax(const trp_kernels *level)
{
    for (int round = 0; round < 600; round++) {
        trp_dtype dtype = (trp_dtype)(TRP_F16 + round % 3);
        size_t n = 1 + below(round % 5 ? 200 : 5000), size = trp_dtype_size(dtype);
        char *data = random_floats(dtype, n);
        if (round % 7 == 0)
            plant(data, dtype, below(n), below(3));
        for (size_t i = 0; round % 11 == 0 && i < n - 1; i++)
            plant(data, dtype, i, 2);
        if (round % 2) /* a tie */
            memmove(data + below(n) * size,
                    data + (size_t)plain->softmax(data, dtype, n).argmax * size, size);
        double max = -FLT_MAX, sum = 0;
        int64_t argmax = 0;
        for (size_t i = 0; i < n; i++)
            if (trp_real_at(data, dtype, i) > max)
                max = trp_real_at(data, dtype, i), argmax = (int64_t)i;
        for (size_t i = 0; i < n; i++)
            sum += exp(trp_real_at(data, dtype, i) - max);
        trp_softmax got = level->softmax(data, dtype, n);
        CHECK(got.max == max && got.argmax == argmax);
        CHECK(near(got.sum, sum, 1e-6 * sum + 1e-30));
    }
    return true;
}

static bool converts(const trp_kernels *level)
{
    for (int round = 0; round < 300; round++) {
        trp_dtype dtype = (trp_dtype)(TRP_F16 + round % 3);
        size_t n = 1 + below(100);
        char *data = random_floats(dtype, n);
        plant(data, dtype, below(n), below(3));
        float *wide = before_guard(1, n * sizeof *wide);
        level->to_f32(wide, data, dtype, n);
        for (size_t i = 0; i < n; i++)
            CHECK(near(wide[i], trp_real_at(data, dtype, i), 0));
        /* Halfway between two bfloat16 numbers. */
        wide[below(n)] = 1 + (float)(2 * below(100) + 1) / 256;
        uint16_t *narrow = before_guard(2, n * sizeof *narrow);
        level->to_bf16(narrow, wide, n);
        for (size_t i = 0; i < n; i++) {
            int exponent = 0;
            double digits = nearbyint(frexp(wide[i], &exponent) * 256);
            double got = trp_real_at(narrow, TRP_BF16, i);
            CHECK(isnan(digits) ? isnan(got) : got == ldexp(digits / 256, exponent));
        }
    }
    return true;
}

/* In the order of trp_activation. */
static double activated(double x, int which)
{
    double factors[] = {1,
                        x > 0,
                        x > 0 ? x : 0,
                        1 / (1 + exp(-x)),
                        1 / (1 + exp(-1.702 * x)),
                        (1 + tanh(0.7978845608028654 * (x + 0.044715 * pow(x, 3)))) / 2,
                        (1 + erf(x / sqrt(2))) / 2};
    return x * factors[which];
}

static bool activates(const trp_kernels *level)
{
    for (int round = 0; round < 420; round++) {
        size_t n = 1 + below(100);
        float *x = before_guard(1, n * sizeof *x),
              *up = round % 2 ? before_guard(2, n * sizeof *up) : NULL;
        plain->to_f32(x, random_floats(TRP_F32, n), TRP_F32, n);
        x[below(n)] = round % 3 == 0 ? NAN : round % 3 == 1 ? 300 : -300;
        for (size_t i = 0; up && i < n; i++)
            up[i] = (float)below(9) - 4;
        float *to = before_guard(0, n * sizeof *to);
        level->activate(to, x, up, (trp_activation)(round % 7), n);
        for (size_t i = 0; i < n; i++) {
            double want = activated(x[i], round % 7) * (up ? up[i] : 1);
            CHECK(near(to[i], want, 2e-6 * (1 + fabs(want))));
        }
    }
    return true;
}

static bool softmax_steps(const trp_kernels *level)
{
    for (int round = 0; round < 300; round++) {
        size_t n = below(100);
        float before[100], *x = before_guard(1, n * sizeof *x),
                           max = round % 2 ? -FLT_MAX : (float)below(20);
        plain->to_f32(before, random_floats(TRP_F32, n), TRP_F32, n);
        memcpy(x, before, n * sizeof *x);
        double top = max, sum = 0, got = level->softmax_step(x, n, &max);
        for (size_t i = 0; i < n; i++)
            top = TRP_MAX(top, before[i]);
        for (size_t i = 0; i < n; sum += exp(before[i++] - top))
            CHECK(near(x[i], exp(before[i] - top), 1e-6));
        CHECK(max == top && near(got, sum, 1e-6 * (1 + sum)));
    }
    return true;
}

/* The level to test under this name, or NULL if the CPU lacks it. */
static const trp_kernels *level_named(const char *name)
{
#ifdef EMULATED
    extern const trp_kernels trp_kernels_avx512;
    (void)name;
    return trp_kernel_level(1) ? &trp_kernels_avx512 : NULL;
#else
    const trp_kernels *level;
    for (size_t i = 0; (level = trp_kernel_level(i)) && !trp_same(level->name, name);)
        i++;
    return level;
#endif
}

/* The arguments name the levels to test. */
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool (*run)(const trp_kernels *);
    } checks[] = {{"scan_ints", scans_ints},        {"word_ends", ends_words},
                  {"lookup_bytes", looks_up_bytes}, {"choose", chooses},
                  {"moments", sums_moments},        {"softmax", takes_softmax},
                  {"to_f32 and to_bf16", converts}, {"activate", activates},
                  {"softmax_step", softmax_steps}};
    int failed = 0, number = 0;
    plain = trp_kernel_level(0);
    for (int a = 1; a < argc; a++) {
        const trp_kernels *level = level_named(argv[a]);
        for (size_t c = 0; c < TRP_COUNT(checks); c++) {
            bool good = !level || checks[c].run(level);
            failed += !good;
            printf("%s %d %s %s%s\n", good ? "ok" : "not ok", ++number, argv[a], checks[c].name,
                   level ? "" : " # skip this CPU lacks it");
        }
    }
    return failed > 0;
}
