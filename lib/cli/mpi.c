#include "cli/mpi.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/pool.h"
#include "cli/console.h"
#include "comm/warnings.h"

static const trp_grid_options FLAT = {1, 1, 1, 1, TRP_UNSET};
static trp_grid_options grid = {1, 1, 1, 1, TRP_UNSET};
static bool use_mpi;

const trp_option *trp_mpi_options(const trp_command *command)
{
    static const trp_option tp =
        INT("tp-size", &grid.tp_size, 1, INT32_MAX, "with --mpi: tensor-parallel ranks");
    static const trp_option cp =
        INT("cp-size", &grid.cp_size, 1, INT32_MAX, "with --mpi: context-parallel ranks");
    static trp_option options[] = {
        HEADING("Clusters"),
        FLAG("mpi", &use_mpi, "work as a rank of an mpirun or srun job"),
        {0}, /* whichever of tp and cp the command lacks */
        INT("pp-size", &grid.pp_size, 1, INT32_MAX, "with --mpi: pipeline stages"),
        INT("ep-size", &grid.ep_size, 1, INT32_MAX, "with --mpi: ranks that divide the experts"),
        INT("etp-size", &grid.etp_size, 1, INT32_MAX,
            "with --mpi: ranks that divide each expert (--tp-size)"),
        TEXT("order", "AXES", &grid.order, "with --mpi: the axes, fastest first (tp-cp-ep-dp-pp)"),
        {0},
    };
    options[2] = command->tp_size ? cp : tp;
    return command->tp_size || command->cp_size ? options : &options[TRP_COUNT(options) - 1];
}

/* Appends a flag, integer, text or choice that is set. Other kinds, such as the list of --keep, are
 * left out. */
static void format_option(trp_buf *text, const trp_option *option)
{
    const void *value = option->target;
    if (option->kind == TRP_OPT_FLAG && *(const bool *)value)
        trp_buf_printf(text, " --%s", option->name);
    else if (option->kind == TRP_OPT_INT && *(const int64_t *)value != TRP_UNSET)
        trp_buf_printf(text, " --%s %" PRId64, option->name, *(const int64_t *)value);
    else if (option->kind == TRP_OPT_TEXT && *(const char *const *)value)
        trp_buf_printf(text, " --%s %s", option->name, *(const char *const *)value);
    else if (option->kind == TRP_OPT_CHOICE && *(const int *)value != TRP_UNSET)
        trp_buf_printf(text, " --%s %s", option->name, option->choices[*(const int *)value]);
}

/* Ranks with different options would silently merge sums that do not belong together. Threads,
 * outputs and the GPU index may differ between ranks, and cp-shard's groups merge nothing. */
static int check_options(const trp_command *command, const trp_io *io, trp_error *err)
{
    trp_buf text = {0};
    trp_buf_puts(&text, command->name);
    for (const trp_option *option = command->options; command->tp_size && option->name; option++)
        format_option(&text, option);
    if (io->raw.dtype != TRP_UNSET)
        trp_buf_printf(&text, " --raw-dtype uint%d", 16 << io->raw.dtype);
    if (io->raw.eos_id != TRP_UNSET)
        trp_buf_printf(&text, " --eos-id %" PRId64, io->raw.eos_id);
    if (io->held_out)
        trp_buf_puts(&text, " --held-out");
    if (io->device.kind == TRP_DEVICE_CUDA)
        trp_buf_puts(&text, " --device cuda");
    for (size_t i = 0; i < io->files.count; i++)
        if (io->names[i])
            trp_buf_printf(&text, " --input %s=%s", io->names[i], io->files.at[i]);
    int rc = trp_group_check_same(&io->cluster.world, trp_buf_text(&text), err);
    trp_buf_free(&text);
    return rc < 0 ? trp_fail_at(err, "all ranks need the same options") : 0;
}

/* The CPUs that this process could use if its launcher had not bound it. The kernel cuts a mask of
 * all CPUs down to those of the job's allocation. */
static int unbound_cpus(void)
{
    cpu_set_t bound[8], all[8];
    memset(all, 0xff, sizeof all);
    if (sched_getaffinity(0, sizeof bound, bound) < 0 || sched_setaffinity(0, sizeof all, all) < 0)
        return 0;
    int cpus = trp_pool_usable_cpus();
    sched_setaffinity(0, sizeof bound, bound);
    return cpus;
}

/* Open MPI's mpirun binds each rank to one core unless there are more than two ranks. */
static void check_binding(const trp_cluster *cluster, int64_t threads)
{
    if (!getenv("OMPI_COMM_WORLD_SIZE"))
        return;
    int bound = trp_pool_usable_cpus(), cpus = unbound_cpus(), share = cpus / cluster->local_size;
    if (bound < (threads ? TRP_MIN(threads, share) : share))
        trp_notice("a rank is bound to %d of its machine's %d CPUs, so others stay idle; "
                   "mpirun --bind-to none lets it use them",
                   bound, cpus);
}

int trp_mpi_start(const trp_command *command, trp_io *io, int64_t *threads, trp_error *err)
{
    io->cluster = trp_cluster_single();
    if (!use_mpi && memcmp(&grid, &FLAT, sizeof grid) != 0)
        return trp_misuse(err, "the sizes and order of the ranks are for --mpi; see %s --help",
                          command->name);
    if (!use_mpi)
        return 0;
    for (size_t i = 0; i < io->files.count; i++)
        if (trp_same(io->files.at[i], "-"))
            return trp_misuse(err, "--mpi reads named files, not standard input; see %s --help",
                              command->name);
    grid.tp_size = command->tp_size ? *command->tp_size : grid.tp_size;
    grid.cp_size = command->cp_size ? TRP_MAX(*command->cp_size, 1) : grid.cp_size;
    if (trp_cluster_join(&io->cluster, &grid, err) < 0 || check_options(command, io, err) < 0)
        return -1;
    /* cp-shard's groups never wait for each other, and so each shows its own warnings. */
    if (command->tp_size) {
        trp_warnings_hold(&io->cluster);
        check_binding(&io->cluster, *threads);
    }
    if (io->cluster.world.rank)
        trp_hooks.progress = NULL;
    /* Ranks that the launcher has not bound to cores would each take the whole machine. */
    int64_t share = TRP_MAX(sysconf(_SC_NPROCESSORS_ONLN) / io->cluster.local_size, 1);
    if (!*threads)
        *threads = TRP_MIN(trp_pool_threads(), share);
    return 0;
}

void trp_mpi_finish(const trp_cluster *cluster, const trp_error *err)
{
    trp_error own;
    if (!err && trp_warnings_gather(cluster, &own) < 0)
        err = &own;
    if (err) {
        own = *err;
        if (cluster->world.rank) {
            /* Most errors strike all ranks. Wait, so that rank 0 reports the error once. */
            usleep(500000);
            trp_error_prefix(&own, "rank %d", cluster->world.rank);
        }
        trp_warnings_flush();
        trp_console_say(own.message);
    }
    trp_group_finalize_world(err ? err->status : 0);
}
