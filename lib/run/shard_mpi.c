/* cp-shard --mpi. A shard travels as a frame of a stream, and an empty message is the end. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "corpus/reader.h"
#include "format/stream.h"
#include "run/outputs.h"

typedef struct {
    const trp_cluster *cluster;
    trp_writer *writer;
    trp_buf header, frame;
    trp_arena arena;
} scatter;

static int send_shard(scatter *s, const trp_unsharded *unsharded, int64_t rank, int64_t number,
                      trp_error *err)
{
    trp_arena_reset(&s->arena);
    trp_record shard = trp_shard_cut(unsharded, rank, &s->arena);
    if (rank == 0)
        return trp_writer_put(s->writer, &shard, err);
    trp_encoded encoded = trp_stream_encode(&shard, number, false, &s->header, &s->arena);
    s->frame.size = 0;
    for (size_t i = 0; i < encoded.count; i++)
        trp_buf_add(&s->frame, encoded.parts[i].iov_base, encoded.parts[i].iov_len);
    return trp_send(&s->cluster->cp, (int)rank, s->frame.data, s->frame.size, TRP_HOST_MEMORY, err);
}

static int scatter_batches(scatter *s, const trp_io *io, const trp_sharding *sharding,
                           trp_token_counts *counts, trp_error *err)
{
    trp_reader *reader = trp_reader_new(io->files, (trp_read_options){.kind = TRP_TENSORS});
    trp_arena arena = {0};
    trp_record batch;
    trp_unsharded unsharded;
    int rc;
    for (; (rc = trp_reader_next(reader, &batch, err)) > 0; trp_arena_reset(&arena)) {
        if (trp_shard_prepare(&unsharded, &batch, sharding, &arena, err) < 0)
            rc = trp_reader_add_location(reader, 0, err);
        /* Its own shard last: a trainer may take that only once the other ranks have theirs. */
        for (int64_t rank = sharding->cp_size; rc >= 0 && rank--;)
            rc = send_shard(s, &unsharded, rank, counts->batches, err);
        if (rc < 0)
            break;
        trp_shard_count(counts, &unsharded, TRP_UNSET, &arena);
    }
    for (int64_t rank = 1; rc == 0 && rank < sharding->cp_size; rank++)
        rc = trp_send(&s->cluster->cp, (int)rank, NULL, 0, TRP_HOST_MEMORY, err);
    trp_arena_free(&arena);
    trp_reader_free(reader);
    return rc;
}

static int receive_shards(scatter *s, trp_error *err)
{
    for (trp_stream stream = {0};; s->frame.size = 0) {
        if (trp_recv_append(&s->cluster->cp, 0, &s->frame, err) < 0)
            return -1;
        if (!s->frame.size)
            return 0;
        trp_source source = {"the group's first rank", s->frame.data, s->frame.size, .ended = true};
        trp_record shard;
        if (trp_stream_next(&stream, &source, &shard, &s->arena, err) < 0 ||
            trp_writer_put(s->writer, &shard, err) < 0)
            return -1;
    }
}

/* Whether all ranks may write to this name, as it is one of a process's own descriptors, or a
 * device. */
static bool is_per_process(const char *output)
{
    struct stat status;
    return trp_same(output, "-") || trp_path_descriptor(output) >= 0 ||
           (stat(output, &status) == 0 && S_ISCHR(status.st_mode));
}

/* Two groups on one pipe would each get some of its bytes, or wait for ever for a writer. */
static int check_pipes(const trp_io *io, trp_arena *arena, trp_error *err)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    const char *own = trp_arena_printf(arena, "%d", io->cluster.world.rank);
    for (size_t i = 0; i < io->files.count; i++) {
        struct stat status;
        if (stat(io->files.at[i], &status) == 0 && S_ISFIFO(status.st_mode)) {
            own = trp_arena_printf(arena, "%s (inode %ju on %s)", io->files.at[i],
                                   (uintmax_t)status.st_ino, host);
            break;
        }
    }
    if (trp_group_check_distinct(&io->cluster.world, own, err) < 0)
        return trp_fail_at(err, "context-parallel groups cannot share a pipe");
    return 0;
}

/* The inputs and outputs of this rank. */
static int resolve_rank_io(trp_io *io, trp_arena *arena, trp_error *err)
{
    const trp_cluster *cluster = &io->cluster;
    trp_strings given = io->files;
    bool input_per_group = cluster->dp.size == 1, is_root = cluster->cp.rank == 0;
    io->files = (trp_strings){0};
    for (size_t i = 0; i < given.count; i++) {
        input_per_group |= strstr(given.at[i], "{dp_rank}") != NULL;
        if (is_root)
            trp_strings_add(&io->files,
                            trp_name_with(given.at[i], "{dp_rank}", cluster->dp.rank, arena),
                            arena);
    }
    if (!input_per_group && cluster->world.rank == 0)
        trp_notice("each of the %d data-parallel groups reads its whole input; "
                   "{dp_rank} in its name gives each its own",
                   cluster->dp.size);
    io->stats = cluster->world.rank ? NULL : io->stats;
    const char *output =
        trp_name_with(io->output ? io->output : "-", "{rank}", cluster->world.rank, arena);
    /* A launcher mixes its ranks' standard outputs; Open MPI gives them terminals. */
    bool mixed = cluster->world.size > 1 &&
                 (!io->output || ((trp_same(output, "-") || trp_same(output, "/dev/stdout")) &&
                                  isatty(STDOUT_FILENO)));
    output = is_per_process(output) ? trp_arena_printf(arena, "%d", cluster->world.rank)
                                    : trp_path_full(output, arena);
    if ((mixed ? trp_misuse(err, "standard output is shared")
               : trp_group_check_distinct(&cluster->world, output, err)) < 0 ||
        trp_group_check_distinct(&cluster->world,
                                 io->stats ? trp_path_full(io->stats, arena) : output, err) < 0)
        return trp_fail_at(err,
                           "each rank needs an output of its own, such as -o 'shard{rank}.tps'");
    return check_pipes(io, arena, err);
}

int trp_run_shard_mpi(const trp_io *given, const trp_sharding *sharding, trp_error *err)
{
    trp_io io = *given;
    trp_arena arena = {0};
    trp_outputs outputs = {0};
    trp_token_counts counts = {0};
    scatter s = {.cluster = &io.cluster};
    int rc = resolve_rank_io(&io, &arena, err);
    if (rc == 0 && (rc = trp_outputs_open(&outputs, &io, io.cluster.world.rank, 1, err)) == 0) {
        s.writer = outputs.writers[0];
        rc = s.cluster->cp.rank ? receive_shards(&s, err)
                                : scatter_batches(&s, &io, sharding, &counts, err);
    }
    rc = trp_outputs_close(&outputs, rc, &counts, err);
    trp_buf_free(&s.header);
    trp_buf_free(&s.frame);
    trp_arena_free(&s.arena);
    trp_arena_free(&arena);
    return rc;
}
