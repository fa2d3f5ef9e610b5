#include "comm/cluster.h"

#include <inttypes.h>

trp_cluster trp_cluster_single(void)
{
    trp_cluster c = {.local_size = 1, .etp_size = 1, .grid = {.world_size = 1}};
    for (int axis = 0; axis < TRP_AXES; axis++)
        c.grid.size[axis] = c.grid.stride[axis] = 1;
    c.world = c.tp = c.cp = c.pp = c.dp = c.dp_cp = c.etp_ep = trp_group_self();
    return c;
}

/* Ranks that see different grids would each wait for, or leave the work to, the other. */
static int check_same_grid(const trp_cluster *cluster, const trp_grid *grid, trp_error *err)
{
    trp_buf text = {0};
    for (size_t i = 0; i < TRP_AXES; i++)
        if (grid->size[grid->order[i]] > 1)
            trp_buf_printf(&text, "%s%s %" PRId64, text.size ? " x " : "",
                           trp_axis_names[grid->order[i]], grid->size[grid->order[i]]);
    int rc = trp_group_check_same(&cluster->world, trp_buf_text(&text), err);
    trp_buf_free(&text);
    if (rc < 0)
        return trp_fail_at(err, "all ranks need the same sizes and order");
    return trp_barrier(&cluster->world, err);
}

/* The group of the ranks that differ from this one only on these axes. */
static int split(const trp_cluster *cluster, const trp_grid *grid, trp_axes axes, trp_group *group,
                 trp_error *err)
{
    int64_t rank = 0, size = 1;
    for (trp_axis axis = 0; axis < TRP_AXES; axis++)
        if (axes & TRP_AXIS(axis)) {
            rank += size * trp_grid_coordinate(grid, cluster->world.rank, axis);
            size *= grid->size[axis];
        }
    int color = (int)trp_grid_group_member(grid, axes, cluster->world.rank, 0);
    return trp_group_split(&cluster->world, color, (int)rank, (int)size, group, err);
}

int trp_cluster_join(trp_cluster *c, const trp_grid_options *options, trp_error *err)
{
    if (trp_group_init_world(&c->world, &c->local_rank, &c->local_size, err) < 0)
        return trp_fail_at(err, "--mpi");
    c->mpi = true;
    trp_grid experts;
    if (trp_grids_make(&c->grid, &experts, c->world.size, options, err) < 0 ||
        check_same_grid(c, &c->grid, err) < 0 || check_same_grid(c, &experts, err) < 0 ||
        split(c, &c->grid, TRP_AXIS(TRP_TP), &c->tp, err) < 0 ||
        split(c, &c->grid, TRP_AXIS(TRP_CP), &c->cp, err) < 0 ||
        split(c, &c->grid, TRP_AXIS(TRP_PP), &c->pp, err) < 0 ||
        split(c, &c->grid, TRP_AXIS(TRP_DP), &c->dp, err) < 0)
        return -1;
    c->etp_size = (int)experts.size[TRP_TP];
    if (split(c, &experts, TRP_AXIS(TRP_TP) | TRP_AXIS(TRP_EP), &c->etp_ep, err) < 0)
        return -1;
    return split(c, &c->grid, TRP_AXIS(TRP_DP) | TRP_AXIS(TRP_CP), &c->dp_cp, err);
}

int trp_cluster_init_nccl(const trp_cluster *c, int gpu, bool experts, trp_error *err)
{
    if (trp_group_init_nccl(&c->tp, gpu, err) < 0 || trp_group_init_nccl(&c->cp, gpu, err) < 0 ||
        (experts && trp_group_init_nccl(&c->etp_ep, gpu, err) < 0))
        return -1;
    return trp_group_init_nccl(&c->pp, gpu, err);
}

int trp_cluster_destroy_nccl(const trp_cluster *c, trp_error *err)
{
    if (trp_group_destroy_nccl(&c->tp, err) < 0 || trp_group_destroy_nccl(&c->cp, err) < 0 ||
        trp_group_destroy_nccl(&c->etp_ep, err) < 0)
        return -1;
    return trp_group_destroy_nccl(&c->pp, err);
}

int trp_cluster_world_rank(const trp_cluster *cluster, int64_t dp_cp_rank, int64_t tp_rank,
                           int64_t pp_rank)
{
    const int64_t *stride = cluster->grid.stride, cp_size = cluster->cp.size;
    return (int)(dp_cp_rank / cp_size * stride[TRP_DP] + dp_cp_rank % cp_size * stride[TRP_CP] +
                 tp_rank * stride[TRP_TP] + pp_rank * stride[TRP_PP]);
}
