/* The work of finding a chart's lines, counted in comparisons of names. */
#include "run/dashboard.h"
#include "unit.h"

static size_t comparisons;

/* The Makefile links this in place of strcmp. NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_strcmp(const char *a, const char *b);
int __wrap_strcmp(const char *a, const char *b);

int __wrap_strcmp(const char *a, const char *b)
{
    comparisons++;
    return __real_strcmp(a, b);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void a_point_finds_its_line_without_a_search_of_all(void **state)
{
    (void)state;
    enum { LINES = 2000, POINTS = 3 * LINES };
    trp_dashboard board;
    trp_error err;
    trp_io io = {.plot = "/dev/null"};
    assert_int_equal(
        trp_dashboard_open(&board, &io, (trp_strings){(const char *[]){"loss"}, 1}, &err), 0);
    comparisons = 0;
    for (size_t i = 0; i < POINTS; i++) {
        char name[32];
        snprintf(name, sizeof name, "set %zu", i % LINES);
        trp_dashboard_draw(&board, name, (double)i, &(double){1});
        assert_int_equal(board.chart.points[i].line, i % LINES);
    }
    assert_in_range(comparisons, 1, 2 * POINTS);
    assert_int_equal(trp_dashboard_close(&board, NULL, &io, -1, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_point_finds_its_line_without_a_search_of_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
