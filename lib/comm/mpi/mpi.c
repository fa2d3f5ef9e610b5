/* The MPI module. */
#include <mpi.h>
#include <time.h>

#include "comm/modules.h"

enum { SIZE_TAG, DATA_TAG };

/* MPI counts in int, so larger transfers go in chunks. Those of an all-reduce are small enough that
 * MPI's temporary buffer stays in the cache. */
enum { CHUNK_BYTES = 1 << 30, REDUCE_CHUNK_FLOATS = 1 << 18 };

static const char *error_text(int code)
{
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "unknown MPI error";
}

static MPI_Comm handle(trp_mpi_comm comm)
{
    return MPI_Comm_f2c((MPI_Fint)comm);
}

static int chunk(size_t remaining, int limit)
{
    return remaining < (size_t)limit ? (int)remaining : limit;
}

static const char *init(trp_mpi_world *world)
{
    int level;
    MPI_Comm node;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    if (code)
        return "MPI could not start";
    world->comm = MPI_Comm_c2f(MPI_COMM_WORLD);
    /* Communicators that are split off inherit the error handler. */
    if ((code = MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)) ||
        (code = MPI_Comm_rank(MPI_COMM_WORLD, &world->rank)) ||
        (code = MPI_Comm_size(MPI_COMM_WORLD, &world->size)) ||
        (code = MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world->rank,
                                    MPI_INFO_NULL, &node)) ||
        (code = MPI_Comm_rank(node, &world->local_rank)) ||
        (code = MPI_Comm_size(node, &world->local_size)))
        return error_text(code);
    return error_text(MPI_Comm_free(&node));
}

static const char *split(trp_mpi_comm comm, int color, int key, trp_mpi_comm *part)
{
    MPI_Comm made;
    int code = MPI_Comm_split(handle(comm), color, key, &made);
    if (!code)
        *part = MPI_Comm_c2f(made);
    return error_text(code);
}

/* Completes the request of a call that returned this code. Spins briefly, then sleeps between
 * tests, for intervals that grow to a millisecond. */
static const char *wait_asleep(int code, MPI_Request *request)
{
    int done = 0;
    for (long tries = -200; !code && !(code = MPI_Test(request, &done, MPI_STATUS_IGNORE)) && !done;
         tries += tries < 100)
        if (tries > 0)
            nanosleep(&(struct timespec){.tv_nsec = tries * 10000}, NULL);
    return error_text(code);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it misses that MPI_Test ends a request */
static const char *send_size(trp_mpi_comm comm, int peer, uint64_t size)
{
    MPI_Request request;
    return wait_asleep(MPI_Issend(&size, 1, MPI_UINT64_T, peer, SIZE_TAG, handle(comm), &request),
                       &request);
}

static const char *recv_size(trp_mpi_comm comm, int peer, uint64_t *size)
{
    MPI_Request request;
    return wait_asleep(MPI_Irecv(size, 1, MPI_UINT64_T, peer, SIZE_TAG, handle(comm), &request),
                       &request);
}

static const char *size_range(trp_mpi_comm comm, uint64_t size, uint64_t *min, uint64_t *max)
{
    int64_t own[2] = {-(int64_t)size, (int64_t)size}, largest[2] = {0};
    MPI_Request request;
    const char *error = wait_asleep(
        MPI_Iallreduce(own, largest, 2, MPI_INT64_T, MPI_MAX, handle(comm), &request), &request);
    *min = (uint64_t)-largest[0];
    *max = (uint64_t)largest[1];
    return error;
}

static void finalize(int status)
{
    MPI_Request request;
    if (status || wait_asleep(MPI_Ibarrier(MPI_COMM_WORLD, &request), &request))
        MPI_Abort(MPI_COMM_WORLD, status ? status : 1);
    MPI_Finalize();
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static const char *send_bytes(trp_mpi_comm comm, int peer, const void *data, size_t bytes)
{
    int code = 0;
    for (size_t at = 0; !code && at < bytes; at += CHUNK_BYTES)
        code = MPI_Send((const char *)data + at, chunk(bytes - at, CHUNK_BYTES), MPI_BYTE, peer,
                        DATA_TAG, handle(comm));
    return error_text(code);
}

static const char *recv_bytes(trp_mpi_comm comm, int peer, void *data, size_t bytes)
{
    int code = 0;
    for (size_t at = 0; !code && at < bytes; at += CHUNK_BYTES)
        code = MPI_Recv((char *)data + at, chunk(bytes - at, CHUNK_BYTES), MPI_BYTE, peer, DATA_TAG,
                        handle(comm), MPI_STATUS_IGNORE);
    return error_text(code);
}

/* The MPI standard requires that all ranks receive identical results. */
static const char *all_reduce(trp_mpi_comm comm, float *data, size_t count)
{
    int code = 0;
    for (size_t at = 0; !code && at < count; at += REDUCE_CHUNK_FLOATS)
        code = MPI_Allreduce(MPI_IN_PLACE, data + at, chunk(count - at, REDUCE_CHUNK_FLOATS),
                             MPI_FLOAT, MPI_SUM, handle(comm));
    return error_text(code);
}

/* Where the total may overflow the int counts of MPI_Allgather, each rank broadcasts its part. */
static const char *all_gather(trp_mpi_comm comm, void *data, size_t bytes_each)
{
    int size, code = MPI_Comm_size(handle(comm), &size);
    if (!code && bytes_each * (size_t)size <= CHUNK_BYTES)
        return error_text(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, (int)bytes_each,
                                        MPI_BYTE, handle(comm)));
    for (int root = 0; !code && root < size; root++)
        for (size_t at = 0; !code && at < bytes_each; at += CHUNK_BYTES)
            code = MPI_Bcast((char *)data + (size_t)root * bytes_each + at,
                             chunk(bytes_each - at, CHUNK_BYTES), MPI_BYTE, root, handle(comm));
    return error_text(code);
}

const trp_mpi_module trp_mpi = {
    .version = TRP_MPI_VERSION,
    .init = init,
    .split = split,
    .send_size = send_size,
    .recv_size = recv_size,
    .size_range = size_range,
    .send = send_bytes,
    .recv = recv_bytes,
    .all_reduce = all_reduce,
    .all_gather = all_gather,
    .finalize = finalize,
};
