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
        c.typographic |= (uint64_t)(i + 2 < TRP_WORD_BLOCK && !memcmp(p + i, "\u2010", 2) &&
                                    (uint8_t)p[i + 2] - 0x90u < 24)
                         << i;
        c.not_ascii |= (uint64_t)(byte >= 0x80) << i;
    }
    return c;
}

static size_t plain_word_ends(const char *text, size_t size, trp_word_pattern pattern,
                              const char **ends, size_t room)
{
    size_t count = 0;
    for (size_t at = 0; size - at >= TRP_WORD_BLOCK && room - count >= TRP_WORD_BLOCK;
         at += TRP_WORD_BLOCK - 2 * TRP_WORD_CONTEXT) {
        trp_word_starts w = trp_find_word_starts(text + at, classify(text + at), pattern);
        for (size_t i = at ? TRP_WORD_CONTEXT : 0; i < TRP_WORD_BLOCK - TRP_WORD_CONTEXT; i++) {
            if (w.hard >> i & 1)
                return count;
            if (i && w.starts >> i & 1)
                ends[count++] = text + at + i;
        }
    }
    return count;
}

/* The patterns themselves are checked against PCRE2, in words_test.c. */
static bool ends_words(const trp_kernels *level)
{
    for (int round = 0; round < 3000; round++) {
        size_t size = below(1500), room = below(400);
        uint32_t rarity = 1u << below(9);
        char *text = before_guard(0, size);
        for (size_t i = 0; i < size; i++)
            text[i] = (char)(below(rarity) ? (uint32_t) "az AZ.09bcd"[below(11)] : below(256));
        for (size_t i = below(300); i + 3 <= size; i += below(300))
            memcpy(text + i, (uint8_t[]){0xe2, 0x80, (uint8_t)(0x8e + below(28))}, 3);
        trp_word_pattern pattern = (trp_word_pattern)(round % 4);
        const char *want[400], **got = before_guard(1, room * sizeof *got);
        size_t count = level == plain ? 0 : plain_word_ends(text, size, pattern, want, room);
        CHECK(level->word_ends(text, size, pattern, got, room) == count);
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

static bool masks(const trp_kernels *level)
{
    for (int round = 0; round < 2000; round++) {
        uint32_t first = below(2) ? below(100) : -below(300);
        uint32_t n = below(round % 3 ? TRP_MASK_MOST + 1 : 40);
        trp_mask_rule r = {.key = trp_splitmix(2, (uint64_t)round),
                           .mask_id = 32,
                           .no_loss = -100,
                           .ordinary_from = below(8),
                           .ordinary_count = below(4) ? below(40) : INT32_MAX};
        uint32_t edges[] = {0, 1u << 31, trp_token_draw(r.key, first) + below(2), below(1u << 31)};
        r.chosen_below = edges[below(4)];
        r.random_below = below(2) ? r.chosen_below : below((uint64_t)r.chosen_below + 1);
        r.masked_below = below(4) ? below((uint64_t)r.random_below + 1) : r.random_below;
        int32_t *ids = before_guard(0, n * sizeof *ids), old_ids[TRP_MASK_MOST];
        int32_t *labels = before_guard(1, n * sizeof *labels), old_labels[TRP_MASK_MOST];
        uint32_t *left = before_guard(2, n * sizeof *left);
        for (uint32_t i = 0; i < n; i++) {
            old_ids[i] = ids[i] = (int32_t)below(40);
            old_labels[i] = labels[i] = below(5) ? (int32_t)below(40) : -100;
        }
        size_t count = level->mask(&r, first, n, ids, labels, left), seen = 0;
        for (uint32_t i = 0; i < n; i++) {
            uint32_t draw = trp_token_draw(r.key, first + i), id = (uint32_t)old_ids[i];
            bool chosen = draw < r.chosen_below && old_labels[i] != -100;
            bool finished = id >= r.ordinary_from && id < r.ordinary_from + r.ordinary_count &&
                            (draw < r.masked_below || draw >= r.random_below);
            if (chosen && !finished)
                CHECK(seen < count && left[seen++] == i);
            CHECK(labels[i] == (chosen ? old_labels[i] : -100));
            CHECK(ids[i] == (chosen && finished && draw < r.masked_below ? 32 : old_ids[i]));
        }
        CHECK(seen == count);
    }
    return true;
}

/* At an odd or even address. */
static char *random_bytes(size_t size)
{
    char *data = before_guard(0, size + below(2));
    for (size_t i = 0; i < size; i++)
        data[i] = (char)below(256);
    return data;
}

static bool converts_and_fills(const trp_kernels *level)
{
    static const trp_dtype types[] = {TRP_U8, TRP_U16, TRP_I32, TRP_I64};
    for (int round = 0; round < 800; round++) {
        trp_dtype from_type = types[round % 4], to_type = types[round / 4 % 4];
        size_t n = below(100), bytes = n * trp_dtype_size(to_type);
        const char *from = random_bytes(n * trp_dtype_size(from_type));
        char *got = before_guard(1, bytes + below(2)), want[800];
        level->convert(got, to_type, from, from_type, n);
        trp_convert(want, to_type, from, from_type, n);
        CHECK(!memcmp(got, want, bytes));
        int64_t first = (int64_t)below(300) - 100, step = below(3);
        level->fill(got, to_type, first, step, n);
        trp_fill(want, to_type, first, step, n);
        CHECK(!memcmp(got, want, bytes));
    }
    return true;
}

static bool counts_within(const trp_kernels *level)
{
    static const int32_t edges[] = {INT32_MIN, -101, -100, -1, 0, 1, 65535, 65536, INT32_MAX};
    for (int round = 0; round < 800; round++) {
        size_t n = below(200), want = 0, a = below(TRP_COUNT(edges)), b = below(TRP_COUNT(edges));
        int32_t least = edges[TRP_MIN(a, b)], most = edges[TRP_MAX(a, b)];
        char *data = before_guard(0, 4 * n + below(2));
        for (size_t i = 0; i < n; i++) {
            int32_t value = edges[below(TRP_COUNT(edges))];
            memcpy(data + 4 * i, &value, 4);
            want += least <= value && value <= most;
        }
        CHECK(level->count_within(data, n, least, most) == want);
    }
    return true;
}

static uint32_t bitwise_crc32(uint32_t crc, const char *data, size_t size)
{
    crc = ~crc;
    for (size_t i = 0; i < size; i++) {
        crc ^= (uint8_t)data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static bool folds_crc32(const trp_kernels *level)
{
    for (int round = 0; round < 200; round++) {
        CHECK(bitwise_crc32(0, "123456789", 9) == 0xcbf43926);
        size_t size = below(2000);
        uint32_t crc = round % 4 ? below(UINT32_MAX) : 0;
        const char *data = random_bytes(size);
        char *folded = before_guard(1, TRP_CRC_FOLDED);
        size_t done = level->fold_crc32(crc, data, size, folded);
        CHECK(done <= size);
        CHECK(!done ||
              bitwise_crc32(UINT32_MAX, folded, TRP_CRC_FOLDED) == bitwise_crc32(crc, data, done));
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

/* Multiples of 1/8 from -2 to 2, whose products and sums are exact, before a guard page. */
static float *exact_floats(size_t area, size_t n)
{
    float *x = before_guard(area, n * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = (float)below(33) / 8 - 2;
    return x;
}

static bool normalizes(const trp_kernels *level)
{
    for (int round = 0; round < 200; round++) {
        size_t n = 1 + below(150);
        float *x = exact_floats(0, n), *weight = exact_floats(1, 2 * n), in[150], before[150];
        float *to = round & 4 ? x : exact_floats(2, n);
        trp_row_norm norm = {weight, weight + n, n, 0.01f, round & 1, round & 2};
        memcpy(in, x, n * sizeof *x);
        memcpy(before, to, n * sizeof *x);
        level->normalize(to, x, &norm);
        double mean = 0, variance = 0;
        for (size_t i = 0; !norm.rms && i < n; i++)
            mean += in[i] / (double)n;
        for (size_t i = 0; i < n; i++)
            variance += pow(in[i] - mean, 2) / (double)n;
        for (size_t i = 0; i < n; i++) {
            double want = (in[i] - mean) / sqrt(variance + 0.01) * weight[i] + norm.bias[i];
            CHECK(near(to[i], want + (norm.add ? before[i] : 0), 1e-5));
        }
    }
    return true;
}

/* Two tiles of keys, so that the second rescales what the first left. */
static bool softmax_columns(const trp_kernels *level)
{
    enum { KEYS = 20, HEAD_DIM = 3 };
    size_t width = level->panel_width;
    for (int round = 0; round < 60; round++) {
        trp_online_softmax s = {.head_dim = HEAD_DIM, .cols = 1 + below(width)};
        double sums[TRP_MAX_PANEL] = {0}; /* of exp(score) */
        for (size_t c = 0; c < width; c++)
            s.max[c] = -FLT_MAX;
        for (int tile = 0; tile < 2; tile++) {
            size_t keys = 1 + below(KEYS);
            float in[KEYS * TRP_MAX_PANEL], output[HEAD_DIM * TRP_MAX_PANEL];
            float *x = exact_floats(0, keys * width);
            s.output = exact_floats(1, HEAD_DIM * width);
            for (size_t c = 0; c < width; c++) {
                s.first[c] = (int32_t)below(keys + 1) * (round & 1);
                s.end[c] = s.first[c] + (int32_t)below(keys + 1 - (size_t)s.first[c]);
            }
            x[below(keys * width)] = round % 3 ? 3 : NAN;
            memcpy(in, x, keys * width * sizeof *x);
            memcpy(output, s.output, HEAD_DIM * width * sizeof *x);
            trp_online_softmax old = s;
            level->softmax_columns(&s, x, keys);
            for (size_t c = 0; c < s.cols; c++) {
                size_t first = (size_t)s.first[c], end = (size_t)s.end[c];
                double max = old.max[c];
                for (size_t k = first; k < end; k++) {
                    max = fmax(max, in[k * width + c]);
                    sums[c] += exp(in[k * width + c]);
                }
                CHECK(s.max[c] == max);
                CHECK(near(s.sum[c], sums[c] != 0 ? sums[c] / exp(max) : 0, 2e-5));
                for (size_t k = 0, i = c; k < keys; k++, i += width)
                    CHECK(k >= first && k < end ? near(x[i], exp(in[i] - max), 1e-6) : x[i] == 0);
                for (size_t i = c; i < HEAD_DIM * width; i += width)
                    CHECK(near(s.output[i], output[i] * exp(old.max[c] - max), 2e-6));
            }
        }
    }
    return true;
}

static bool multiplies(const trp_kernels *level)
{
    enum { ROWS = 20, GAP = 3 };
    size_t width = level->panel_width;
    for (int round = 0; round < 400; round++) {
        trp_panel_product p = {.rows = 1 + below(ROWS),
                               .cols = round % 5 ? 1 + below(width) : width,
                               .depth = 1 + below(30),
                               .add = round & 1};
        p.c_stride = p.cols + below(GAP);
        p.a_stride = round & 2 ? p.depth + below(GAP) : 1;
        p.a_step = round & 2 ? 1 : p.rows + below(GAP);
        size_t cells = (p.rows - 1) * p.c_stride + p.cols;
        p.a = exact_floats(0, (p.rows - 1) * p.a_stride + (p.depth - 1) * p.a_step + 1);
        p.b = exact_floats(1, (p.depth + 1) * width);
        p.bias = round & 4 ? p.b + p.depth * width : NULL;
        p.c = exact_floats(2, cells);
        /* Rows that would fault if they were read. */
        uintptr_t guard = (uintptr_t)before_guard(0, 0);
        trp_prefetch soon[2] = {{guard, guard + 400, 100, 200}};
        p.prefetch = round & 8 ? soon : NULL;
        float want[ROWS * (TRP_MAX_PANEL + GAP)];
        memcpy(want, p.c, cells * sizeof *want);
        for (size_t i = 0; i < p.rows * p.cols; i++) {
            size_t r = i / p.cols, c = i % p.cols;
            float *sum = &want[r * p.c_stride + c];
            *sum = (p.add ? *sum : 0) + (p.bias ? p.bias[c] : 0);
            for (size_t k = 0; k < p.depth; k++)
                *sum += p.a[r * p.a_stride + k * p.a_step] * p.b[k * width + c];
        }
        level->multiply(&p);
        for (size_t i = 0; i < cells; i++)
            CHECK(p.c[i] == want[i]);
    }
    return true;
}

static bool transposes(const trp_kernels *level)
{
    for (int round = 0; round < 100; round++) {
        size_t rows = 1 + below(50), cols = 1 + below(50);
        size_t from_stride = cols + below(3), to_stride = rows + below(3);
        size_t cells = (cols - 1) * to_stride + rows;
        const float *from = exact_floats(0, (rows - 1) * from_stride + cols);
        float *to = before_guard(1, cells * sizeof *to);
        for (size_t i = 0; i < cells; i++)
            to[i] = 77;
        level->transpose(to, to_stride, from, from_stride, rows, cols);
        for (size_t i = 0; i < cells; i++) {
            size_t r = i % to_stride, c = i / to_stride;
            CHECK(to[i] == (r < rows ? from[r * from_stride + c] : 77));
        }
    }
    return true;
}

/* Runs the check on each level of this name. Returns 1 if all pass, and -1 if the CPU has none. */
static int check_levels(const char *name, bool (*check)(const trp_kernels *))
{
#ifdef EMULATED
    extern const trp_kernels trp_kernels_avx512;
    (void)name;
    return trp_kernel_level(1) ? check(&trp_kernels_avx512) : -1;
#else
    int result = -1;
    for (size_t i = 0; result && trp_kernel_level(i); i++)
        if (trp_same(trp_kernel_level(i)->name, name))
            result = check(trp_kernel_level(i));
    return result;
#endif
}

/* The arguments name the levels to test. */
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool (*run)(const trp_kernels *);
    } checks[] = {{"scan_ints", scans_ints},
                  {"word_ends", ends_words},
                  {"lookup_bytes", looks_up_bytes},
                  {"mask", masks},
                  {"convert and fill", converts_and_fills},
                  {"count_within", counts_within},
                  {"fold_crc32", folds_crc32},
                  {"moments", sums_moments},
                  {"softmax", takes_softmax},
                  {"to_f32 and to_bf16", converts},
                  {"activate", activates},
                  {"softmax_step", softmax_steps},
                  {"normalize", normalizes},
                  {"softmax_columns", softmax_columns},
                  {"multiply", multiplies},
                  {"transpose", transposes}};
    int failed = 0, number = 0;
    plain = trp_kernel_level(0);
    for (int a = 1; a < argc; a++) {
        for (size_t c = 0; c < TRP_COUNT(checks); c++) {
            int result = check_levels(argv[a], checks[c].run);
            failed += !result;
            printf("%s %d %s %s%s\n", result ? "ok" : "not ok", ++number, argv[a], checks[c].name,
                   result < 0 ? " # skip this CPU lacks it" : "");
        }
    }
    return failed > 0;
}
