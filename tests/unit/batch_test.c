#include "unit.h"

#include <math.h>

#include "batch/bestfit.h"
#include "batch/mask.h"
#include "batch/piece_table.h"
#include "batch/schedule.h"

static void best_fit_equals_the_quadratic_one(void **state)
{
    (void)state;
    enum { MOST = 120 };
    trp_arena arena = {0};
    for (int round = 0; round < 2000; round++) {
        int64_t sizes[MOST], room[MOST], items[MOST];
        int64_t capacity = 1 + (int64_t)below(60), most = round % 2 ? MOST : 1 + (int64_t)below(5);
        size_t count = below(MOST), bin_of[MOST], bins = 0;
        uint32_t links[MOST];
        int64_t unit = round % 3 ? 1 : 30011; /* for sizes of more than 16 bits */
        for (size_t i = 0; i < count; i++) {
            int64_t before = i ? sizes[i - 1] : capacity, less = before - (int64_t)below(3) / 2;
            sizes[i] = TRP_MAX(less, 1);
            links[i] = (uint32_t)(sizes[i] * unit);
            bin_of[i] = SIZE_MAX;
        }
        trp_fit_bins fit =
            trp_best_fit(links, count, (trp_fit_limits){capacity * unit, most}, &arena);
        size_t got = TRP_LENGTH(fit.first, uint32_t);
        for (size_t b = 0; b < got; b++)
            for (uint32_t i = TRP_ITEMS(fit.first, uint32_t)[b]; i != TRP_NO_ITEM; i = fit.next[i])
                bin_of[i] = b;
        trp_buf_free(&fit.first);
        for (size_t i = 0; i < count; i++) {
            size_t best = bins;
            for (size_t b = 0; b < bins; b++)
                if (room[b] >= sizes[i] && items[b] < most &&
                    (best == bins || room[b] < room[best]))
                    best = b;
            if (best == bins)
                room[bins] = capacity, items[bins++] = 0;
            room[best] -= sizes[i];
            items[best]++;
            assert_int_equal(bin_of[i], best);
        }
        assert_int_equal(got, bins);
        trp_arena_reset(&arena);
    }
    trp_arena_free(&arena);
}

static void a_table_gives_its_pieces_back(void **state)
{
    (void)state;
    enum { MOST = 3 * TRP_TABLE_BLOCK, WORDS = sizeof(trp_piece) / sizeof(uint64_t) };
    static uint64_t words[MOST][WORDS];
    static trp_piece pieces[MOST];
    for (uint64_t round = 0; round < 200; round++) {
        size_t count = round < 3 ? round * TRP_TABLE_BLOCK + 1 : below(MOST);
        for (size_t w = 0; w < WORDS; w++) {
            uint64_t seed = round * WORDS + w, slope = trp_splitmix(seed, MOST) >> below(64);
            uint64_t noise = below(4) ? UINT64_MAX >> below(64) : 0;
            slope = below(2) ? slope : -slope;
            for (size_t i = 0; i < count; i++)
                words[i][w] = i * slope + (trp_splitmix(seed, i) & noise);
        }
        memcpy(pieces, words, sizeof pieces);
        trp_piece_table table = {0};
        size_t first = count > TRP_TABLE_BLOCK ? TRP_TABLE_BLOCK : 0;
        trp_piece_table_add(&table, pieces, first);
        trp_piece_table_add(&table, pieces + first, count - first);
        assert_int_equal(table.count, count);
        for (size_t i = 0; i < count; i++) {
            trp_piece got;
            trp_piece_table_get(&table, i, &got);
            assert_memory_equal(&got, words[i], sizeof got);
        }
        trp_piece_table_free(&table);
    }
}

static void assert_share(double count, double trials, double p)
{
    assert_true(fabs(count - trials * p) <= 5 * sqrt(trials * p * (1 - p)));
}

/* Each share is within five standard deviations, also that of pairs chosen together, which would
 * show a tie between neighbouring positions, documents or seeds. */
static void counter_masks_have_their_shares(void **state)
{
    (void)state;
    enum { LENGTH = 1000, DOCUMENTS = 2000, ID = 1 << 30, MASK = ID + 1 };
    static int32_t ids[LENGTH], labels[2][2][LENGTH];
    trp_pack_options options = trp_pack_defaults();
    trp_columns *from = calloc(1, sizeof *from + TRP_KNOWN_FIELDS * sizeof *from->columns);
    from->vocab = (trp_vocab){.size = 10, .mask_id = MASK};
    double chosen = 0, masked = 0, random[10] = {0}, pairs[3] = {0}, n = (double)LENGTH * DOCUMENTS;
    for (int d = 0; d <= DOCUMENTS; d++) {
        for (int seed = 0; seed < 2; seed++) {
            for (int t = 0; t < LENGTH; t++)
                ids[t] = labels[seed][d % 2][t] = ID;
            options.seed = seed;
            trp_piece piece = {.from = from, .doc_index = d, .length = LENGTH};
            trp_mask_counter(&options, &(trp_mask_row){ids, labels[seed][d % 2], &piece});
        }
        for (int t = 0; d && t < LENGTH; t++) {
            if (labels[1][d % 2][t] != ID) {
                assert_int_equal(ids[t], ID);
                continue;
            }
            chosen++;
            masked += ids[t] == MASK;
            if (ids[t] < 10)
                random[ids[t]]++;
            pairs[0] += labels[1][d % 2][(t + 1) % LENGTH] == ID;
            pairs[1] += labels[1][!(d % 2)][t] == ID;
            pairs[2] += labels[0][d % 2][t] == ID;
        }
    }
    assert_share(chosen, n, 0.15);
    assert_share(masked, chosen, 0.8);
    for (int id = 0; id < 10; id++)
        assert_share(random[id], chosen, 0.01);
    for (int i = 0; i < 3; i++)
        assert_share(pairs[i], chosen, 0.15);
    free(from);
}

static void the_plan_lists_every_change(void **state)
{
    (void)state;
    for (int round = 0; round < 500; round++) {
        trp_schedule s = {.min_length = 4 + (int64_t)below(9),
                          .warmup_steps = (int64_t)below(300),
                          .keep_multiple_of = 4,
                          .truncate = round % 2};
        s.max_length = s.min_length << (1 + below(6));
        int64_t due = trp_schedule_next_change(&s, 1);
        for (int64_t step = 2; step < 305; step++) {
            bool changes = trp_schedule_length(&s, step) != trp_schedule_length(&s, step - 1);
            assert_int_equal(step == due, changes);
            due = changes ? trp_schedule_next_change(&s, step) : due;
        }
        assert_int_equal(due, TRP_UNSET);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(best_fit_equals_the_quadratic_one),
        cmocka_unit_test(a_table_gives_its_pieces_back),
        cmocka_unit_test(counter_masks_have_their_shares),
        cmocka_unit_test(the_plan_lists_every_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
