#include "cli/cli.h"
#include "run/rank_map.h"

static void check_usage(const trp_rank_map_job *job, const trp_io *io)
{
    bool has_words = !trp_same(io->files.at[0], "-");
    if (!!job->groups + job->table + job->shell + job->exec > 1)
        trp_cli_misuse("give only one of --groups, --table, --shell and --exec");
    if (job->rank && (job->groups || job->table))
        trp_cli_misuse("--groups and --table show all ranks, so they take no --rank");
    if (job->shell && !job->rank)
        trp_cli_misuse("--shell needs --rank");
    if (job->experts && !job->groups)
        trp_cli_misuse("--experts needs --groups");
    if (job->exec && !has_words)
        trp_cli_misuse("--exec needs a command, after --");
    if (job->exec && io->output)
        trp_cli_misuse("--exec takes no -o; put the command after --");
    if (!job->exec && has_words)
        trp_cli_misuse("'%s' is no option, and only --exec takes a command", io->files.at[0]);
}

int main(int argc, char **argv)
{
    enum { MAX = TRP_MAX_WORLD_SIZE };
    trp_rank_map_job job = {
        .world_size = TRP_UNSET,
        .plan = {.grid = trp_grid_defaults(),
                 .vpp_size = 1,
                 .gpus_per_node = 8,
                 .seed = 42,
                 .layers = TRP_UNSET},
    };
    trp_rank_plan_options *plan = &job.plan;
    const trp_option options[] = {
        HEADING("The cluster"),
        INT("world-size", &job.world_size, 1, MAX, "the number of ranks"),
        INT("tp-size", &plan->grid.tp_size, 1, MAX, "tensor-parallel size"),
        INT("cp-size", &plan->grid.cp_size, 1, MAX, "context-parallel size"),
        INT("pp-size", &plan->grid.pp_size, 1, MAX, "pipeline stages"),
        INT("vpp-size", &plan->vpp_size, 1, TRP_MAX_PLAN_LAYERS, "virtual stages on each rank"),
        INT("ep-size", &plan->grid.ep_size, 1, MAX, "expert-parallel size"),
        INT("etp-size", &plan->grid.etp_size, 1, MAX, "tensor-parallel size of experts (tp-size)"),
        TEXT("order", "AXES", &plan->grid.order, "fastest axis first (tp-cp-ep-dp-pp)"),
        INT("gpus-per-node", &plan->gpus_per_node, 1, MAX, "ranks on each machine"),
        INT("seed", &plan->seed, 0, INT64_MAX / 2, "the seed that the ranks' seeds come from"),
        FLAG("stage-seeds", &plan->stage_seeds, "first add 100 x pp_rank to the seed"),
        INT("layers", &plan->layers, 1, TRP_MAX_PLAN_LAYERS, "assign N layers to the stages"),
        HEADING("What to do"),
        TEXT("rank", "R|env", &job.rank,
             "one rank, with its groups; env asks torchrun, MPI or Slurm for rank and world size"),
        FLAG("shell", &job.shell, "print that rank as variables, for eval"),
        TEXT("groups", "AXES", &job.groups, "print each group along these axes, such as dp-cp"),
        FLAG("experts", &job.experts, "take those groups from the experts' grid"),
        FLAG("table", &job.table, "draw the nodes, and say which groups cross one"),
        FLAG("exec", &job.exec, "run COMMAND once for each rank, on this machine"),
        {0},
    };
    const trp_command command = {
        .name = "rank-map",
        .operands = "[--exec -- COMMAND...]",
        .purpose = "Say who is who in a cluster that is laid out as Megatron-Core does it.",
        .example = "rank-map --world-size 32 --tp-size 4 --pp-size 2 --table",
        .options = options,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    check_usage(&job, &io);
    trp_error err;
    return trp_cli_status(trp_run_rank_map(&io, &job, &err), &err);
}
