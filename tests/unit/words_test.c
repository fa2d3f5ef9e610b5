/* The written-out splitters against PCRE2, and the word cache against the encoder that it spares.
 */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/pool.h"
#include "simd/kernel.h"
#include "tokenizer/word_cache.h"
#include "unit.h"

#define LLAMA3(numbers)                                                                            \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" numbers                          \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* GPT-2's pattern on the pieces that Digits leaves. */
#define STARCODER                                                                                  \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+|\\p{N}| "                                                   \
    "?[^\\s\\p{L}\\p{N}]+|\\s+(?=\\p{N})|\\s+(?!\\S)|\\s+"

static const char *const patterns[] = {
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+",
    LLAMA3("\\p{N}{1,3}"), LLAMA3("\\p{N}"), STARCODER};

/* Mostly plain words, so that whole blocks are judged at once. */
static void write_text(trp_buf *text)
{
    static const char *const plain[] = {" the", "A", "z", " ", ",", "7", " 42"};
    static const char *const odd[] = {
        "'s",  "'LL", "'",       "\n",     "\r\n",   "\t",     "  ",     "12345",  "...",
        "@",   "[",   "\x7f",    "\u00e9", "\u00a0", "\u2019", "\u0663", "\u4e2d", "'re",
        "'ll", "'v",  "'\u017f", "\u2010", "\u2027", "\u2028", "\u200a", "\u2110"};
    text->size = 0;
    trp_buf_room(text, 0);
    for (size_t n = below(1500), rarity = (size_t)1 << below(8); n; n--)
        trp_buf_puts(text,
                     below(rarity) ? plain[below(TRP_COUNT(plain))] : odd[below(TRP_COUNT(odd))]);
}

static void compare(const char *pattern, const pcre2_code *regex, trp_span text)
{
    trp_scanner *scan = trp_same(pattern, STARCODER)
                            ? trp_scan_starcoder
                            : trp_scanner_for((trp_span){pattern, strlen(pattern)});
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    const size_t *found = pcre2_get_ovector_pointer(match);
    size_t at = 0;
    for (const char *p = text.at, *end = trp_span_end(text); p < end;) {
        trp_word_bounds bounds;
        trp_words words = scan(&p, end, &bounds);
        for (size_t i = 0; i < words.count; at += trp_word_at(words, i++).size) {
            assert_true(pcre2_match(regex, (PCRE2_SPTR)text.at, text.size, at, PCRE2_NO_UTF_CHECK,
                                    match, NULL) > 0);
            assert_ptr_equal(words.starts[i], text.at + found[0]);
            assert_ptr_equal(words.ends[i], text.at + found[1]);
        }
    }
    assert_int_equal(at, text.size);
    pcre2_match_data_free(match);
}

static void splitters_match_their_patterns(void **state)
{
    (void)state;
    trp_buf text = {0};
    for (size_t p = 0; p < TRP_COUNT(patterns); p++) {
        pcre2_code *regex = pcre2_compile((PCRE2_SPTR)patterns[p], PCRE2_ZERO_TERMINATED,
                                          PCRE2_UTF | PCRE2_UCP, &(int){0}, &(size_t){0}, NULL);
        for (size_t level = 0; trp_kernel_level(level); level++) {
            trp_kernel = trp_kernel_level(level);
            for (int round = 0; round < 300; round++) {
                write_text(&text);
                compare(patterns[p], regex, trp_span_of(&text));
            }
        }
        pcre2_code_free(regex);
    }
    trp_buf_free(&text);
}

/* Any function of the word will do: this gives from none to six ids. */
static bool spell(void *calls, trp_span word, trp_buf *ids)
{
    uint64_t hash = trp_span_hash(word);
    for (uint64_t i = 0; i < hash % 7; i++)
        trp_buf_add(ids, &(int32_t){(int32_t)(hash >> i)}, sizeof(int32_t));
    ++*(size_t *)calls;
    return true;
}

static void spell_many(void *calls, trp_new_word *words, size_t count, trp_buf *ids)
{
    for (trp_new_word *w = words; w < words + count; w++) {
        w->first = TRP_LENGTH(*ids, int32_t);
        w->cacheable = spell(calls, w->text, ids) && w->text.size % 5;
        w->count = TRP_LENGTH(*ids, int32_t) - w->first;
    }
}

enum { TASKS = 200 };

typedef struct {
    trp_word_cache *cache;
    uint64_t seed, vocabulary;
    size_t calls[TASKS];
    bool same[TASKS];
} trial;

static void encode_batch(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    trial *t = context;
    trp_arena arena = {0};
    trp_buf got = {0}, want = {0};
    const char *starts[TRP_WORD_BATCH + 1];
    trp_words words = {starts, starts + 1, TRP_WORD_BATCH};
    char *text = trp_arena_zeroed(&arena, TRP_WORD_BATCH, 300), *p = text;
    starts[0] = p;
    for (size_t i = 0; i < TRP_WORD_BATCH; i++) {
        uint64_t n = trp_splitmix(t->seed, task * TRP_WORD_BATCH + i) % t->vocabulary;
        /* Words that differ only in how many NULs end them, around the sizes that matter. */
        size_t size = (size_t)sprintf(p, "%x", (unsigned)(n / 24)) + n % 24;
        starts[i + 1] = p += size + (n % 1000 ? 0 : 240);
        spell(&(size_t){0}, trp_word_at(words, i), &want);
    }
    t->calls[task] = 0;
    trp_word_cache_client client = {t->cache, spell, task % 2 ? spell_many : NULL, &t->calls[task]};
    trp_word_cache_encode(&client, words, p, &got);
    trp_word_cache_leave(&client);
    t->same[task] = trp_span_equal(trp_span_of(&got), trp_span_of(&want));
    trp_buf_free(&got);
    trp_buf_free(&want);
    trp_arena_free(&arena);
}

/* Returns the share of the words that the cache did not know. */
static double run_round(trial *t, uint64_t seed, uint64_t vocabulary)
{
    size_t calls = 0;
    t->seed = seed;
    t->vocabulary = vocabulary;
    trp_pool_run(TASKS, encode_batch, t);
    for (size_t i = 0; i < TASKS; calls += t->calls[i++])
        assert_true(t->same[i]);
    return (double)calls / (TASKS * TRP_WORD_BATCH);
}

static void the_cache_changes_no_id_and_recovers_when_full(void **state)
{
    (void)state;
    trp_pool_set_threads(4);
    trp_arena arena = {0};
    trial t = {trp_word_cache_new(&arena)};
    for (uint64_t seed = 0; seed < 5; seed++)
        assert_true(run_round(&t, seed, 1u << 31) > 0.9);
    assert_true(run_round(&t, 5, 500) < 0.05);
    trp_word_cache_free(t.cache);
    trp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splitters_match_their_patterns),
        cmocka_unit_test(the_cache_changes_no_id_and_recovers_when_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
