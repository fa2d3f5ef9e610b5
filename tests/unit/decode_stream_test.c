/* The work of decoding in pieces, counted in ids. */
#include "run/decode_stream.h"
#include "unit.h"

static size_t ids_decoded, longest_call;

static int counting_decode(const trp_tokenizer *tokenizer, const int32_t *ids, size_t count,
                           int thread_id, trp_buf *text, trp_error *err)
{
    ids_decoded += count;
    longest_call = TRP_MAX(longest_call, count);
    return trp_tokenizer_builtin("bytes")->decode(tokenizer, ids, count, thread_id, text, err);
}

/* Writes the text that takes loss in upper case. */
static int collect(void *out, trp_span text, bool takes_loss, trp_error *err)
{
    (void)err;
    for (size_t i = 0; i < text.size; i++)
        *(char *)trp_buf_push(out, 1) = (char)(text.at[i] - (takes_loss ? 'a' - 'A' : 0));
    return 0;
}

static void work_is_linear_and_memory_bounded_however_often_the_loss_changes(void **state)
{
    (void)state;
    enum { COUNT = 50000 };
    trp_tokenizer tokenizer = *trp_tokenizer_builtin("bytes");
    tokenizer.decode = counting_decode;
    for (size_t span = 1; span < 10 * COUNT; span *= 7) {
        trp_buf got = {0}, want = {0};
        trp_error err;
        trp_decode_stream stream = {&tokenizer, collect, &got};
        ids_decoded = longest_call = 0;
        for (size_t i = 0; i < COUNT; i++) {
            int32_t letter = (int32_t)below(26);
            bool takes_loss = i / span % 2;
            *(char *)trp_buf_push(&want, 1) = (char)(letter + (takes_loss ? 'A' : 'a'));
            assert_int_equal(trp_decode_stream_add(&stream, 'a' + letter, takes_loss, &err), 0);
        }
        assert_int_equal(trp_decode_stream_finish(&stream, &err), 0);
        assert_true(trp_span_equal(trp_span_of(&got), trp_span_of(&want)));
        assert_in_range(ids_decoded, COUNT, 5 * COUNT);
        assert_in_range(longest_call, 1, COUNT / 10);
        trp_decode_stream_free(&stream);
        trp_buf_free(&got);
        trp_buf_free(&want);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_is_linear_and_memory_bounded_however_often_the_loss_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
