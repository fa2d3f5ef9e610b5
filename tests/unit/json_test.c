#include "unit.h"

#include <cjson/cJSON.h>

#include "format/array.h"
#include "simd/kernel.h"

static void random_array(trp_buf *text)
{
    static const char *const rare[] = {"2147483648", "-9007199254740991", "6.0",
                                       "7e0",        "-1.5E-3",           "-0"};
    static const char *const commas[] = {",", ", ", " ,\t"};
    const char *comma = commas[below(3)];
    trp_buf_puts(text, "        [");
    for (size_t i = 0, n = below(200); i < n; i++) {
        trp_buf_puts(text, !i ? "" : below(50) ? comma : commas[below(3)]);
        if (below(300))
            trp_buf_printf(text, "%d", (int32_t)draw() >> (4 + below(28)));
        else
            trp_buf_puts(text, rare[below(TRP_COUNT(rare))]);
    }
    trp_buf_puts(text, "]");
}

/* cJSON takes a few things that JSON forbids, such as 01, so a damaged array need not fail in both;
 * but whatever we accept, it must read alike. */
static void arrays_read_as_in_cjson(void **state)
{
    (void)state;
    trp_array array = {0};
    trp_buf text = {0};
    for (int round = 0; round < 20000; round++) {
        const trp_kernels *level = trp_kernel_level((size_t)round % 4);
        trp_kernel = level ? level : trp_kernel;
        text.size = 0;
        random_array(&text);
        bool damaged = below(2);
        if (damaged)
            text.data[9 + below(text.size - 9)] = " ,-0.e[]x\n"[below(10)];
        char *exact = memcpy(malloc(text.size), text.data, text.size);
        trp_array_set_text(&array, exact, text.size);
        trp_json json = trp_json_over(exact, text.size), walk = json;
        bool read = trp_array_read(&array, &json) && trp_json_finish(&json);
        assert_true(read || damaged);
        if (read && array.tensor.ndim == 1) {
            cJSON *tree = cJSON_ParseWithOpts(trp_buf_text(&text), NULL, true);
            assert_non_null(tree);
            assert_true(trp_json_skip(&walk, 0));
            assert_int_equal(array.tensor.shape[0], cJSON_GetArraySize(tree));
            size_t i = 0;
            for (const cJSON *item = tree->child; item; item = item->next)
                assert_true(trp_real_at(array.tensor.data, array.tensor.dtype, i++) ==
                            item->valuedouble);
            cJSON_Delete(tree);
        }
        free(exact);
    }
    trp_buf_free(&array.values);
    trp_buf_free(&text);
}

static bool is_json(const char *text)
{
    trp_json json = trp_json_over(text, strlen(text));
    return trp_json_skip(&json, 0) && trp_json_finish(&json);
}

static void the_grammar_is_that_of_rfc_8259(void **state)
{
    (void)state;
    static const char *const good[] = {
        "0", "-0.0e+0", "[]", "{\"a\":{\"\":[null,true]}}", " \"\\/\" ", "[NaN,-Infinity]"};
    static const char *const bad[] = {
        "",      "01",         "1.",    ".5",      "+1",     "1e",      "[1,]",        "[,1]",
        "[1 2]", "{\"a\":1,}", "{a:1}", "{\"a\"}", "\"\t\"", "\"\\x\"", "\"\\u12g4\"", "\"a",
        "nul",   "[1]]",       "-",     "-NaN",    "'a'",    "[1}"};
    for (size_t i = 0; i < TRP_COUNT(good); i++)
        assert_true(is_json(good[i]));
    for (size_t i = 0; i < TRP_COUNT(bad); i++)
        assert_false(is_json(bad[i]));
}

static void strings_read_as_in_cjson(void **state)
{
    (void)state;
    static const char *const parts[] = {
        "a",        "plain run ", "\\n",     "\\\"",           "\\\\",
        "\xc3\xa9", "\\u00E9",    "\\u20ac", "\\ud83d\\ude00", "!#[]"};
    trp_buf text = {0}, ours = {0};
    for (int round = 0; round < 5000; round++) {
        text.size = ours.size = 0;
        trp_buf_puts(&text, "\"");
        for (size_t n = below(12); n; n--)
            trp_buf_puts(&text, parts[below(TRP_COUNT(parts))]);
        trp_buf_puts(&text, "\"");
        cJSON *theirs = cJSON_Parse(trp_buf_text(&text));
        trp_json json = trp_json_over(text.data, text.size);
        assert_true(trp_json_string(&json, &ours) && trp_json_finish(&json));
        assert_string_equal(trp_buf_text(&ours), theirs->valuestring);
        cJSON_Delete(theirs);
    }
    trp_buf_free(&text);
    trp_buf_free(&ours);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrays_read_as_in_cjson),
        cmocka_unit_test(the_grammar_is_that_of_rfc_8259),
        cmocka_unit_test(strings_read_as_in_cjson),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
