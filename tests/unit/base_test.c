#include "unit.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

#include "base/dtype.h"
#include "base/pool.h"
#include "base/print.h"
#include "base/span.h"
#include "base/utf8.h"

/* sign, exponent and fraction, as IEEE 754 defines them. */
static double by_formula(unsigned bits, int exponent_bits, int fraction_bits)
{
    int bias = (1 << (exponent_bits - 1)) - 1;
    int exponent = (int)(bits >> fraction_bits) & ((1 << exponent_bits) - 1);
    double fraction = ldexp(bits & ((1u << fraction_bits) - 1), -fraction_bits);
    double size = exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
    return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

static void small_floats_follow_the_formula(void **state)
{
    (void)state;
    static const struct {
        trp_dtype dtype;
        int exponent_bits, fraction_bits;
        double largest;
    } types[] = {{TRP_F16, 5, 10, 65504},
                 {TRP_BF16, 8, 7, 0x1.fep127},
                 {TRP_F8_E4M3, 4, 3, 448},
                 {TRP_F8_E5M2, 5, 2, 57344}};
    for (size_t t = 0; t < TRP_COUNT(types); t++) {
        for (unsigned bits = 0; bits < 1u << 8 * trp_dtype_size(types[t].dtype); bits++) {
            double want = by_formula(bits, types[t].exponent_bits, types[t].fraction_bits);
            double got = trp_real_at(&bits, types[t].dtype, 0);
            assert_true(fabs(want) <= types[t].largest ? got == want : !isfinite(got));
        }
    }
}

static void integers_print_as_printf_does(void **state)
{
    (void)state;
    trp_buf out = {0};
    char want[32];
    for (int i = 0; i < 300000; i++) {
        int64_t value = i < 20000 ? i - 10000 : (int64_t)draw() >> below(64);
        snprintf(want, sizeof want, "%" PRId64, value);
        out.size = 0;
        trp_print_int(&out, value);
        assert_string_equal(trp_buf_text(&out), want);
    }
    trp_buf_free(&out);
}

static void floats_read_back(void **state)
{
    (void)state;
    trp_buf out = {0};
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = draw();
        bool single = i % 2;
        double value = trp_real_at(&bits, single ? TRP_F32 : TRP_F64, 0);
        out.size = 0;
        trp_print_real(&out, value, single);
        double back = strtod(trp_buf_text(&out), NULL);
        assert_true(isnan(value) ? isnan(back) : single ? (float)back == value : back == value);
    }
    trp_buf_free(&out);
}

static void utf8_is_strict(void **state)
{
    (void)state;
    char text[4];
    uint32_t back;
    for (uint32_t code = 0; code <= 0x110000; code++) {
        size_t n = trp_utf8_put(text, code);
        bool character = code < 0xd800 || (code > 0xdfff && code < 0x110000);
        assert_int_equal(trp_utf8_get(text, text + n, &back), character ? n : 0);
        assert_int_equal(back, code);
    }
    static const char *const bad[] = {"\xc0\x80", "\xe0\x9f\xbf", "\x80", "\xe2\x82", "\xff"};
    for (size_t i = 0; i < TRP_COUNT(bad); i++)
        assert_int_equal(trp_utf8_get(bad[i], bad[i] + strlen(bad[i]), &back), 0);
    assert_int_equal(trp_utf8_put(text, 0x20ac), 3);
    assert_memory_equal(text, "\xe2\x82\xac", 3);
}

/* The C++ standard fixes the 10,000th number for seed 5489; Vigna's code gives SplitMix64's. */
static void generators_give_the_published_numbers(void **state)
{
    (void)state;
    trp_twister twister;
    uint32_t number;
    trp_twister_seed(&twister, 5489);
    trp_twister_draw(&twister, NULL, 9999);
    trp_twister_draw(&twister, &number, 1);
    assert_int_equal(number, 4123659995u);
    assert_int_equal(trp_splitmix(0, 0), 0xe220a8397b1dcdaf);
}

typedef struct {
    atomic_int busy[8];
    atomic_bool clash;
    size_t done_on[8], turns, failing;
} pool_log;

static void work(void *context, size_t task, int thread_id)
{
    pool_log *log = context;
    if (log->busy[thread_id]++)
        log->clash = true;
    log->done_on[thread_id] = task;
    log->busy[thread_id]--;
}

static int turn(void *context, size_t task, int thread_id)
{
    pool_log *log = context;
    if (task != log->turns++ || log->done_on[thread_id] != task)
        log->clash = true;
    return task == log->failing ? -1 : 0;
}

static void turns_come_in_order_and_stop_at_a_failure(void **state)
{
    (void)state;
    for (int round = 0; round < 2000; round++) {
        size_t count = below(40);
        pool_log log = {.failing = below(80)};
        trp_pool_set_threads(1 + round % 8);
        assert_int_equal(trp_pool_ordered(count, work, turn, &log), log.failing < count ? -1 : 0);
        assert_int_equal(log.turns, TRP_MIN(count, log.failing + 1));
        assert_false(log.clash);
    }
}

static void long_texts_are_checked_as_one_character_at_a_time_is(void **state)
{
    (void)state;
    static const uint32_t codes[] = {'a',    0x7f,   0x80,   0x7ff,   0x800,
                                     0xd7ff, 0xe000, 0xffff, 0x10000, 0x10ffff};
    static const uint8_t edges[] = {'a',  0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0,
                                    0xc1, 0xc2, 0xe0, 0xed, 0xf0, 0xf4, 0xf5, 0xff};
    for (int round = 0; round < 100000; round++) {
        char text[160];
        size_t size = 0, valid = 0;
        for (size_t n = below(150), rarity = (size_t)1 << below(7); size <= n;)
            size += trp_utf8_put(text + size, below(rarity) ? 'a' : codes[below(TRP_COUNT(codes))]);
        if (round % 4)
            text[below(size)] = (char)edges[below(TRP_COUNT(edges))];
        size -= below(2);
        uint32_t code;
        for (int n = 1; n && valid < size; valid += (size_t)n)
            n = trp_utf8_get(text + valid, text + size, &code);
        assert_int_equal(trp_utf8_check((trp_span){text, size}), valid);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_floats_follow_the_formula),
        cmocka_unit_test(integers_print_as_printf_does),
        cmocka_unit_test(floats_read_back),
        cmocka_unit_test(utf8_is_strict),
        cmocka_unit_test(long_texts_are_checked_as_one_character_at_a_time_is),
        cmocka_unit_test(generators_give_the_published_numbers),
        cmocka_unit_test(turns_come_in_order_and_stop_at_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
