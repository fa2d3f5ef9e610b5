#include "comm/group.h"

#include <stdlib.h>

#include "base/module.h"
#include "comm/modules.h"

struct trp_communicators {
    trp_mpi_comm mpi;
    void *nccl; /* or NULL */
};

/* One of each for the process, like the MPI job. */
static const trp_mpi_module *mpi;
static const trp_nccl_module *nccl;
static trp_arena communicators;

static int mpi_result(const char *error, trp_error *err)
{
    return error ? trp_fail(err, "MPI: %s", error) : 0;
}

static int nccl_result(const char *error, trp_error *err)
{
    return error ? trp_fail(err, "NCCL: %s", error) : 0;
}

static trp_group group_new(int rank, int size, trp_mpi_comm comm)
{
    struct trp_communicators comms = {.mpi = comm};
    if (size == 1)
        return trp_group_self();
    return (trp_group){
        .rank = rank, .size = size, .comms = trp_arena_copy(&communicators, &comms, sizeof comms)};
}

int trp_group_init_world(trp_group *world, int *local_rank, int *local_size, trp_error *err)
{
    const void *table;
    trp_mpi_world job;
    if (trp_module_load("mpi", TRP_MPI_VERSION, "MPI (libopenmpi-dev)", &table, err) < 0 ||
        mpi_result(((const trp_mpi_module *)table)->init(&job), err) < 0)
        return -1;
    mpi = table;
    *world = group_new(job.rank, job.size, job.comm);
    *local_rank = job.local_rank;
    *local_size = job.local_size;
    return 0;
}

void trp_group_finalize_world(int status)
{
    if (mpi)
        mpi->finalize(status);
}

int trp_group_split(const trp_group *parent, int color, int rank, int size, trp_group *part,
                    trp_error *err)
{
    trp_mpi_comm comm = 0;
    if (size > 1 && mpi_result(mpi->split(parent->comms->mpi, color, rank, &comm), err) < 0)
        return -1;
    *part = group_new(rank, size, comm);
    return 0;
}

int trp_group_init_nccl(const trp_group *group, int gpu, trp_error *err)
{
    const void *table;
    if (group->size == 1 || trp_group_has_nccl(group))
        return 0;
    if (trp_module_load("nccl", TRP_NCCL_VERSION, "NCCL", &table, err) < 0)
        return -1;
    nccl = table;
    trp_nccl_id *ids = trp_alloc((size_t)group->size, sizeof *ids); /* only rank 0's is used */
    int rc = group->rank ? 0 : nccl_result(nccl->get_unique_id(ids), err);
    if (rc == 0)
        rc = trp_all_gather(group, ids, sizeof *ids, TRP_HOST_MEMORY, err);
    if (rc == 0 &&
        nccl_result(nccl->init_rank(&group->comms->nccl, ids, group->rank, group->size, gpu), err))
        rc = trp_fail_at(err, "the ranks could not connect (each needs a GPU of its own)");
    free(ids);
    return rc;
}

int trp_group_destroy_nccl(const trp_group *group, trp_error *err)
{
    if (!trp_group_has_nccl(group))
        return 0;
    void *comm = group->comms->nccl;
    group->comms->nccl = NULL;
    return nccl_result(nccl->destroy(comm), err);
}

bool trp_group_has_nccl(const trp_group *group)
{
    return group->comms && group->comms->nccl;
}

static int check_memory(const trp_group *group, trp_memory where, trp_error *err)
{
    if (where == TRP_GPU_MEMORY && !trp_group_has_nccl(group))
        return trp_fail(err, "GPU memory cannot be exchanged in a group without NCCL");
    return 0;
}

/* Sleeps until all ranks have reached a collective, and checks that their sizes agree. Waiting in
 * the collective itself would keep a core busy under MPI, and the GPU under NCCL. */
static int rendezvous(const trp_group *group, size_t size, trp_memory where, trp_error *err)
{
    uint64_t min, max;
    if (check_memory(group, where, err) < 0 ||
        mpi_result(mpi->size_range(group->comms->mpi, size, &min, &max), err) < 0)
        return -1;
    return min == max ? 0 : trp_fail(err, "another rank has read other input than this one");
}

int trp_barrier(const trp_group *group, trp_error *err)
{
    return group->size == 1 ? 0 : rendezvous(group, 0, TRP_HOST_MEMORY, err);
}

int trp_all_reduce(const trp_group *group, float *data, size_t count, trp_memory where,
                   trp_error *err)
{
    if (group->size == 1)
        return 0;
    if (rendezvous(group, count, where, err) < 0)
        return -1;
    if (where == TRP_GPU_MEMORY)
        return nccl_result(nccl->all_reduce(group->comms->nccl, data, count), err);
    return mpi_result(mpi->all_reduce(group->comms->mpi, data, count), err);
}

int trp_all_gather(const trp_group *group, void *data, size_t bytes_each, trp_memory where,
                   trp_error *err)
{
    if (group->size == 1)
        return 0;
    if (rendezvous(group, bytes_each, where, err) < 0)
        return -1;
    if (!bytes_each)
        return 0;
    if (where == TRP_GPU_MEMORY)
        return nccl_result(nccl->all_gather(group->comms->nccl, group->rank, data, bytes_each),
                           err);
    return mpi_result(mpi->all_gather(group->comms->mpi, data, bytes_each), err);
}

int trp_send(const trp_group *group, int peer, const void *data, size_t bytes, trp_memory where,
             trp_error *err)
{
    if (check_memory(group, where, err) < 0 ||
        mpi_result(mpi->send_size(group->comms->mpi, peer, bytes), err) < 0)
        return -1;
    if (where == TRP_GPU_MEMORY && bytes)
        return nccl_result(nccl->send(group->comms->nccl, peer, data, bytes), err);
    return mpi_result(mpi->send(group->comms->mpi, peer, data, bytes), err);
}

int trp_recv(const trp_group *group, int peer, void *data, size_t bytes, trp_memory where,
             trp_error *err)
{
    uint64_t sent;
    if (check_memory(group, where, err) < 0 ||
        mpi_result(mpi->recv_size(group->comms->mpi, peer, &sent), err) < 0)
        return -1;
    if (sent != bytes)
        return trp_fail(err, "another rank has read other input than this one");
    if (where == TRP_GPU_MEMORY && bytes)
        return nccl_result(nccl->recv(group->comms->nccl, peer, data, bytes), err);
    return mpi_result(mpi->recv(group->comms->mpi, peer, data, bytes), err);
}

int trp_recv_append(const trp_group *group, int peer, trp_buf *message, trp_error *err)
{
    uint64_t bytes;
    if (mpi_result(mpi->recv_size(group->comms->mpi, peer, &bytes), err) < 0)
        return -1;
    return mpi_result(mpi->recv(group->comms->mpi, peer, trp_buf_push(message, bytes), bytes), err);
}

/* Point to point, as the displacements of MPI_Gatherv end at 2 GiB. */
int trp_gatherv(const trp_group *group, int root, const void *data, size_t bytes, trp_buf *gathered,
                size_t *sizes, trp_error *err)
{
    if (group->rank != root)
        return trp_send(group, root, data, bytes, TRP_HOST_MEMORY, err);
    for (int rank = 0; rank < group->size; rank++) {
        size_t start = gathered->size;
        if (rank == root)
            trp_buf_add(gathered, data, bytes);
        else if (trp_recv_append(group, rank, gathered, err) < 0)
            return -1;
        if (sizes)
            sizes[rank] = gathered->size - start;
    }
    return 0;
}

static int compare_texts(const trp_group *group, const char *text, bool same, trp_error *err)
{
    trp_buf all = {0};
    int rc = trp_gatherv(group, 0, text, strlen(text) + 1, &all, NULL, err);
    const char *other = all.data;
    for (int rank = 1; rc == 0 && group->rank == 0 && rank < group->size; rank++) {
        other += strlen(other) + 1;
        if (trp_same(other, text) != same)
            rc = same ? trp_misuse(err, "rank 0 has \"%.500s\", but rank %d \"%.500s\"", text, rank,
                                   other)
                      : trp_misuse(err, "ranks 0 and %d both have \"%.500s\"", rank, text);
    }
    trp_buf_free(&all);
    return rc;
}

int trp_group_check_same(const trp_group *group, const char *text, trp_error *err)
{
    return compare_texts(group, text, true, err);
}

int trp_group_check_distinct(const trp_group *group, const char *text, trp_error *err)
{
    return compare_texts(group, text, false, err);
}
