/* The CPU's operations against plain loops in double, at sizes that cross their tiles and blocks.
 */
#include <math.h>

#include "base/memory.h"
#include "base/pool.h"
#include "kernel/compute.h"
#include "unit.h"

static const trp_compute *const cpu = &trp_compute_cpu;
static trp_arena arena;

/* Multiples of 1/64 from -1 to 1, which bfloat16 holds exactly. */
static float *random_floats(int64_t n)
{
    float *x = trp_arena_alloc(&arena, (size_t)n, sizeof *x);
    for (int64_t i = 0; i < n; i++)
        x[i] = (float)below(129) / 64 - 1;
    return x;
}

static trp_linear random_linear(int64_t outputs, int64_t inputs, bool transposed)
{
    return (trp_linear){{random_floats(outputs * inputs), TRP_F32, outputs, inputs, outputs, 0,
                         transposed ? 1 : inputs, transposed ? outputs : 1},
                        {random_floats(outputs), TRP_F32, outputs, 1, outputs, 0, 1, 1}};
}

static double apply(const trp_linear *linear, const float *in, int64_t output)
{
    const trp_weight *w = &linear->weight;
    double sum = ((const float *)linear->bias.data)[output];
    for (int64_t i = 0; i < w->cols; i++)
        sum += (double)in[i] * ((const float *)w->data)[output * w->row_step + i * w->col_step];
    return sum;
}

static void check_near(double got, double want, double tolerance)
{
    if (!(fabs(got - want) <= tolerance))
        fail_msg("%.9g is not %.9g", got, want);
}

static trp_device *open_cpu(bool bf16)
{
    trp_device *device;
    assert_int_equal(cpu->open(&device, bf16, &(trp_error){0}), 0);
    return device;
}

static void close_cpu(trp_device *device)
{
    cpu->close(device);
    trp_arena_free(&arena);
}

static void linear_layers(void **state)
{
    (void)state;
    static const int64_t shapes[][3] = {{1, 1, 1}, {1030, 7, 5}, {3, 1601, 9}, {35, 50, 3100}};
    for (size_t i = 0; i < 4 * TRP_COUNT(shapes); i++) {
        int64_t n = shapes[i / 4][0], outputs = shapes[i / 4][1], inputs = shapes[i / 4][2];
        trp_device *device = open_cpu(i & 1);
        trp_linear gate = random_linear(outputs, inputs, i & 2),
                   up = random_linear(outputs, inputs, i & 2);
        float *in = random_floats(n * inputs), *before = random_floats(n * outputs);
        float *out = trp_arena_copy(&arena, before, (size_t)(n * outputs) * sizeof *out);
        cpu->linear(device, out, in, &gate, TRP_RELU, &up, true, n);
        for (int64_t at = 0; at < n * outputs; at++) {
            const float *row = in + at / outputs * inputs;
            double want = before[at] +
                          fmax(apply(&gate, row, at % outputs), 0) * apply(&up, row, at % outputs);
            check_near(out[at], want, 1e-6 * (1 + fabs(want)));
        }
        close_cpu(device);
    }
}

static void head_and_loss(void **state)
{
    (void)state;
    enum { N = 37, VOCABULARY = 2500, HIDDEN = 6, FIRST = 3, END = 2490 };
    trp_device *device = open_cpu(false);
    trp_linear head = random_linear(VOCABULARY, HIDDEN, false);
    float *in = random_floats((int64_t)N * HIDDEN);
    memset(in, 0, HIDDEN * sizeof *in); /* the bias alone has many ties */
    trp_score scores[N];
    for (int64_t i = 0; i < N; i++)
        scores[i] = trp_score_start(i, FIRST + i * 69);
    assert_int_equal(cpu->score(device, scores, in, &head, FIRST, END, N, &(trp_error){0}), 0);
    for (int64_t i = 0; i < N; i++) {
        const float *row = in + i * HIDDEN;
        int64_t best = FIRST;
        double sum = 0;
        for (int64_t id = FIRST; id < END; id++) {
            sum += exp(apply(&head, row, id));
            best = apply(&head, row, id) > apply(&head, row, best) ? id : best;
        }
        assert_int_equal(scores[i].softmax.argmax, best);
        check_near(trp_score_loss(&scores[i]), log(sum) - apply(&head, row, scores[i].target),
                   1e-5);
    }
    close_cpu(device);
}

/* One value of one head of one query, which lies in [start, end). */
static double attended(const trp_attention *a, int64_t query, int64_t start, int64_t end,
                       int64_t column)
{
    int64_t d = a->head_dim, head = column / d;
    const float *q = a->q + ((query - a->first) * a->heads + head) * d;
    double sum = 0, mixed = 0;
    for (int64_t key = start; key < (a->causal ? query + 1 : end); key++) {
        int64_t at = (key * a->kv_heads + head * a->kv_heads / a->heads) * d;
        double dot = 0;
        for (int64_t i = 0; i < d; i++)
            dot += (double)q[i] * a->k[at + i];
        double weight = a->window && query - key >= a->window ? 0 : exp(dot * a->scale);
        sum += weight;
        mixed += weight * a->v[at + column % d];
    }
    return mixed / sum;
}

static void attention(void **state)
{
    (void)state;
    enum { TOKENS = 1300, HEADS = 4, KV_HEADS = 2, D = 5, FIRST = 2, COUNT = 1290 };
    static const int32_t bounds[] = {0, 4, 5, 1180, TOKENS};
    static const int64_t windows[] = {0, 0, 1, 100, 600};
    for (size_t w = 0; w < TRP_COUNT(windows); w++) {
        trp_device *device = open_cpu(false);
        int64_t width = (int64_t)HEADS * D, keys = (int64_t)TOKENS * KV_HEADS * D;
        trp_attention a = {random_floats(COUNT * width),
                           random_floats(keys),
                           random_floats(keys),
                           bounds,
                           TRP_COUNT(bounds) - 1,
                           FIRST,
                           COUNT,
                           HEADS,
                           KV_HEADS,
                           D,
                           windows[w],
                           3,
                           w > 0};
        float *out = random_floats(COUNT * width);
        cpu->attend(device, out, &a);
        for (int64_t query = FIRST, s = 0; query < FIRST + COUNT; query++) {
            s += query == bounds[s + 1];
            check_near(out[(query - FIRST) * width + query % width],
                       attended(&a, query, bounds[s], bounds[s + 1], query % width), 1e-5);
        }
        close_cpu(device);
    }
}

int main(void)
{
    trp_pool_set_threads(3);
    if (trp_kernel_select(NULL, &(trp_error){0}) < 0)
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(linear_layers),
                                       cmocka_unit_test(head_and_loss),
                                       cmocka_unit_test(attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
