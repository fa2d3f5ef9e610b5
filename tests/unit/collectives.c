/* collectives host|gpu TP CP PP [BYTES]: a rank of an MPI job that checks comm/group.h against
 * formulas. gpu needs the emulation, whose GPU memory the host can read. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/cluster.h"

static trp_error err;
static trp_memory where;
static int (*gpu_malloc)(void **data, size_t bytes), (*gpu_free)(void *data);

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, err.message);               \
            trp_group_finalize_world(1);                                                           \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

/* A group whose rank r is first + r * stride in the world. */
typedef struct {
    const trp_group *group;
    int first, stride;
} members;

static unsigned char byte_of(members m, int rank, size_t i)
{
    return (unsigned char)((size_t)(m.first + rank * m.stride) * 31 + i % 251);
}

static void fill(unsigned char *data, members m, int rank, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        data[i] = byte_of(m, rank, i);
}

static void check_part(const unsigned char *data, members m, int rank, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        CHECK(data[i] == byte_of(m, rank, i));
}

static void check_all_reduce(members m, float *data, size_t count)
{
    int n = m.group->size, sum_of_ranks = n * m.first + m.stride * n * (n - 1) / 2;
    for (size_t i = 0; i < count; i++)
        data[i] = (float)(m.first + m.group->rank * m.stride + (int)(i % 1001));
    CHECK(trp_all_reduce(m.group, data, count, where, &err) == 0);
    for (size_t i = 0; i < count; i++)
        CHECK(data[i] == (float)(sum_of_ranks + n * (int)(i % 1001)));
}

static void check_all_gather(members m, unsigned char *data, size_t bytes)
{
    fill(data + (size_t)m.group->rank * bytes, m, m.group->rank, bytes);
    CHECK(trp_all_gather(m.group, data, bytes, where, &err) == 0);
    for (int rank = 0; rank < m.group->size; rank++)
        check_part(data + (size_t)rank * bytes, m, rank, bytes);
}

/* Passes rank 0's bytes along the group. */
static void check_send(members m, unsigned char *data, size_t bytes)
{
    int rank = m.group->rank;
    fill(data, m, rank, bytes);
    CHECK(rank == 0 || trp_recv(m.group, rank - 1, data, bytes, where, &err) == 0);
    CHECK(rank + 1 == m.group->size || trp_send(m.group, rank + 1, data, bytes, where, &err) == 0);
    check_part(data, m, 0, bytes);
}

/* Rank r gives 5 r bytes to the last rank. */
static void check_gatherv(members m)
{
    unsigned char own[5 * 16];
    size_t sizes[16], at = 0, bytes = 5 * (size_t)m.group->rank;
    int root = m.group->size - 1;
    trp_buf all = {0};
    CHECK(root < 16);
    fill(own, m, m.group->rank, bytes);
    CHECK(trp_gatherv(m.group, root, own, bytes, &all, sizes, &err) == 0);
    for (int rank = 1; m.group->rank == root && rank <= root; at += sizes[rank++]) {
        CHECK(sizes[rank] == 5 * (size_t)rank);
        check_part((unsigned char *)all.data + at, m, rank, sizes[rank]);
    }
    CHECK(all.size == at);
    trp_buf_free(&all);
}

static void check_group(const trp_cluster *c, const trp_group *group, int size, int stride,
                        size_t bytes)
{
    CHECK(group->size == size && group->rank == c->world.rank / stride % size);
    members m = {group, c->world.rank - group->rank * stride, stride};
    void *data = NULL;
    if (where == TRP_GPU_MEMORY)
        CHECK(gpu_malloc(&data, bytes * (size_t)size) == 0);
    else
        data = trp_alloc((size_t)size, bytes);
    for (size_t n = 0; n <= bytes; n += bytes) {
        check_all_reduce(m, data, n / sizeof(float));
        check_all_gather(m, data, n);
        check_send(m, data, n);
    }
    check_gatherv(m);
    CHECK(size == 1 || trp_all_reduce(group, data, (size_t)group->rank, where, &err) < 0);
    if (where == TRP_GPU_MEMORY)
        gpu_free(data);
    else
        free(data);
}

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 5);
    int tp = number(argv[2]), cp = number(argv[3]), pp = number(argv[4]);
    size_t bytes = argc > 5 ? strtoull(argv[5], NULL, 10) : 1100003;
    trp_grid_options grid = trp_grid_defaults();
    grid.tp_size = tp;
    grid.cp_size = cp;
    grid.pp_size = pp;
    trp_cluster c = trp_cluster_single();
    CHECK(trp_cluster_join(&c, &grid, &err) == 0);
    int dp = c.world.size / (tp * cp * pp);
    if (trp_same(argv[1], "gpu")) {
        where = TRP_GPU_MEMORY;
        CHECK(trp_cluster_init_nccl(&c, c.local_rank, true, &err) == 0);
        *(void **)&gpu_malloc = dlsym(RTLD_DEFAULT, "cudaMalloc");
        *(void **)&gpu_free = dlsym(RTLD_DEFAULT, "cudaFree");
        CHECK(gpu_malloc && gpu_free);
    }
    check_group(&c, &c.tp, tp, 1, bytes);
    check_group(&c, &c.cp, cp, tp, bytes);
    check_group(&c, &c.pp, pp, tp * cp * dp, bytes);
    CHECK(trp_cluster_destroy_nccl(&c, &err) == 0);
    CHECK(c.world.size == 1 || trp_all_reduce(&c.world, NULL, 0, TRP_GPU_MEMORY, &err) < 0);
    where = TRP_HOST_MEMORY;
    check_group(&c, &c.dp, dp, tp * cp, 1003);
    check_group(&c, &c.dp_cp, dp * cp, tp, 1003);
    check_group(&c, &c.world, c.world.size, 1, 1003);
    trp_group_finalize_world(0);
}
