/* This process among the ranks of a job, and its process groups, as in Megatron's parallel_state.
 * A process without MPI is a job of one rank. */
#pragma once

#include "comm/grid.h"
#include "comm/group.h"

typedef struct {
    bool mpi;
    int local_rank, local_size; /* among the ranks of this node */
    trp_grid grid;
    /* A rank in tp, cp, pp or dp is the coordinate on that axis of the grid. A rank in dp_cp is
     * dp.rank * cp.size + cp.rank. */
    trp_group world, tp, cp, pp, dp, dp_cp;
    /* The ranks that hold one copy of the experts. A rank in it is ep * etp_size + etp, by its
     * coordinates in the experts' grid. */
    trp_group etp_ep;
    int etp_size;
} trp_cluster;

trp_cluster trp_cluster_single(void);
/* Turns a single process into a rank of the MPI job. Even if this fails, the process must end with
 * trp_group_finalize_world. */
TRP_CHECKED int trp_cluster_join(trp_cluster *cluster, const trp_grid_options *options,
                                 trp_error *err);

/* Gives the tp, cp and pp groups NCCL communicators on this GPU, and etp_ep too if there are
 * experts; and destroys them. All ranks call both. */
TRP_CHECKED int trp_cluster_init_nccl(const trp_cluster *cluster, int gpu, bool experts,
                                      trp_error *err);
TRP_CHECKED int trp_cluster_destroy_nccl(const trp_cluster *cluster, trp_error *err);

/* The rank in world of the process with these ranks in its groups. */
int trp_cluster_world_rank(const trp_cluster *cluster, int64_t dp_cp_rank, int64_t tp_rank,
                           int64_t pp_rank);
