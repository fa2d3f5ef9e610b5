#include "model/layer.h"

/* Whether the output of attention or the MLP is normalized before it joins the residual stream. */
static bool normalizes_output(trp_norm_placement placement)
{
    return placement == TRP_OUTPUT_NORM || placement == TRP_SANDWICH_NORM;
}

trp_layer_buffers trp_layer_buffers_new(trp_pass *p)
{
    const trp_model *m = p->model;
    trp_layer_buffers buffers = {.attention = trp_attention_begin(p)};
    buffers.moe = trp_moe_begin(p);
    buffers.intermediate = trp_pass_activations(p, m->intermediate.count);
    for (int64_t i = 0; i < m->spec.num_layers && !buffers.branch.cols; i++)
        if (normalizes_output(m->spec.layers[i].norm_placement))
            buffers.branch = trp_pass_floats(p, p->x.rows, p->x.cols);
    return buffers;
}

/* The MLP of a chunk, up to but without down_proj. The norm may be absent. */
static trp_view mlp_chunk(const trp_pass *p, const trp_layer_buffers *buffers,
                          const trp_layer *layer, const trp_norm *norm, int64_t row)
{
    trp_view x = trp_pass_chunk(p, p->x, row),
             out = trp_view_rows(buffers->intermediate, 0, x.rows);
    if (out.cols)
        TRP_RUN(p, linear, out, trp_pass_normed(p, x, norm), &layer->mlp.gate_up_proj, false);
    return out;
}

/* Sets a chunk of out to this rank's partial sum of a row-parallel product, or adds that sum. */
static void row_parallel(const trp_pass *p, trp_view out, int64_t row, trp_view in,
                         const trp_fused_linear *linear, bool add)
{
    if (in.cols)
        TRP_RUN(p, linear, trp_pass_chunk(p, out, row), in, linear, add);
    else if (!add)
        TRP_RUN(p, zero, trp_pass_chunk(p, out, row));
}

/* All-reduces the partial sums, and applies the norm where it follows attention or the MLP. */
static void finish_branch(trp_pass *p, trp_view out, const trp_norm *norm,
                          const trp_norm *output_norm, trp_norm_placement placement)
{
    trp_pass_all_reduce(p, &p->model->parallel.tp, out);
    if (placement != TRP_PRE_NORM)
        TRP_RUN(p, norm, p->x, out, placement == TRP_SANDWICH_NORM ? output_norm : norm,
                normalizes_output(placement));
}

void trp_layer_forward(trp_pass *p, trp_layer_buffers *buffers, int64_t index)
{
    static const trp_norm no_norm;
    const trp_model *m = p->model;
    const trp_layer *layer = &m->layers[index];
    const trp_layer_spec *spec = &m->spec.layers[m->layer_range.first + index];
    trp_norm_placement placement = spec->norm_placement;
    bool pre_norm = placement == TRP_PRE_NORM || placement == TRP_SANDWICH_NORM;
    const trp_norm *before_attention = pre_norm ? &layer->attention_norm : &no_norm;
    const trp_norm *before_mlp = pre_norm ? &layer->mlp_norm : &no_norm;

    trp_attention_project(&buffers->attention, layer, spec, before_attention);
    /* Rank 0 adds its partial sum to x and the others overwrite x with theirs, so that the
     * all-reduce also adds the residual. */
    trp_view out =
        normalizes_output(placement) ? trp_view_rows(buffers->branch, 0, p->x.rows) : p->x;
    bool residual = !normalizes_output(placement) && m->parallel.tp.rank == 0;
    for (int64_t row = 0; row < out.rows; row += p->chunk) {
        trp_view mlp = {0}; /* reads x before o_proj changes it; an empty view adds nothing */
        if (spec->parallel_residual)
            mlp = mlp_chunk(p, buffers, layer, before_mlp, row);
        row_parallel(p, out, row, trp_attention_chunk(&buffers->attention, row), &layer->o_proj,
                     residual);
        row_parallel(p, out, row, mlp, &layer->mlp.down_proj, true);
    }
    finish_branch(p, out, &layer->attention_norm, &layer->attention_output_norm, placement);
    if (spec->parallel_residual)
        return;
    if (spec->sparse)
        trp_moe_forward(&buffers->moe, layer);
    for (int64_t row = 0; !spec->sparse && row < out.rows; row += p->chunk)
        row_parallel(p, out, row, mlp_chunk(p, buffers, layer, before_mlp, row),
                     &layer->mlp.down_proj, residual);
    finish_branch(p, out, &layer->mlp_norm, &layer->mlp_output_norm, placement);
}
