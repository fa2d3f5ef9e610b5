#include "backend/cpu/operands.h"

/* Writes n values to operand[at] and on, rounded as the device's precision asks. */
static void convert(const trp_device *device, void *operand, int64_t at, const void *from,
                    trp_dtype dtype, int64_t n)
{
    float floats[TRP_MAX_OPERAND_ROW];
    uint16_t rounded[TRP_MAX_OPERAND_ROW];
    if (device->bf16 && dtype != TRP_BF16) {
        trp_kernel->to_f32(floats, from, dtype, (size_t)n);
        trp_kernel->to_bf16(rounded, floats, (size_t)n);
        from = rounded;
        dtype = TRP_BF16;
    }
    if (device->native_bf16)
        memcpy((uint16_t *)operand + at, from, (size_t)n * sizeof(uint16_t));
    else
        trp_kernel->to_f32((float *)operand + at, from, dtype, (size_t)n);
}

void trp_pack_inputs(const trp_device *device, void *operand, trp_view in)
{
    for (int64_t r = 0; r < in.rows; r++)
        convert(device, operand, r * in.cols, trp_cpu_row(in, r), TRP_F32, in.cols);
}

/* The part that computes this output of a fused layer. Makes *output an output of that part. */
static const trp_linear *part_of(const trp_fused_linear *linear, int64_t *output)
{
    const trp_linear *part = linear->parts;
    for (; *output >= part->weight.rows; part++)
        *output -= part->weight.rows;
    return part;
}

void trp_pack_weights(const trp_device *device, void *operand, int64_t stride, trp_weight_block b)
{
    for (int64_t i = 0, n; i < b.count; i += n) {
        int64_t row = b.first + i;
        const trp_weight *w = &part_of(b.linear, &row)->weight;
        size_t step = (size_t)w->col_step * trp_dtype_size(w->dtype);
        const char *from = trp_weight_row(w, row) + (size_t)b.k * step;
        n = w->col_step == 1 ? 1 : TRP_MIN(b.count - i, w->rows - row);
        if (w->col_step == 1) {
            size_t size = trp_dtype_size(w->dtype), bytes = (size_t)b.depth * size;
            uintptr_t soon = (uintptr_t)from + 2 * (size_t)w->row_step * size;
            trp_cpu_prefetch_now((trp_prefetch){soon, soon + bytes, bytes, bytes});
            convert(device, operand, i * stride, from, w->dtype, b.depth);
        }
        for (int64_t c = 0; w->col_step != 1 && c < b.depth; c++)
            convert(device, operand, c * stride + i, from + (size_t)c * step, w->dtype, n);
    }
}

void trp_pack_panels(const trp_device *device, float *panels, float *staging, trp_weight_block all)
{
    enum { STEP = 16 }; /* outputs, few enough for the first-level cache; it divides all widths */
    int64_t width = (int64_t)trp_kernel->panel_width;
    if (all.count % width)
        memset(panels + all.count / width * width * all.depth, 0,
               (size_t)(width * all.depth) * sizeof *panels);
    bool transposed = all.linear->parts->weight.col_step != 1;
    trp_weight_block b = all;
    for (int64_t i = 0; i < all.count; i += b.count) {
        float *to = panels + i / width * width * all.depth + i % width;
        b.first = all.first + i;
        b.count = TRP_MIN(transposed ? width : STEP, all.count - i);
        trp_pack_weights(device, transposed ? to : staging, transposed ? width : b.depth, b);
        if (!transposed)
            trp_kernel->transpose(to, (size_t)width, staging, (size_t)b.depth, (size_t)b.count,
                                  (size_t)b.depth);
    }
}

const float *trp_pack_biases(const trp_fused_linear *linear, int64_t first, int64_t count,
                             trp_arena *arena)
{
    float *all = NULL;
    for (int64_t i = 0, n; i < count; i += n) {
        int64_t row = first + i;
        const trp_linear *part = part_of(linear, &row);
        n = TRP_MIN(count - i, part->weight.rows - row);
        if (!part->bias.data)
            continue;
        all = all ? all : trp_arena_zeroed(arena, (size_t)count + TRP_MAX_PANEL, sizeof *all);
        memcpy(all + i, trp_cpu_vector(&part->bias, row, n, arena), (size_t)n * sizeof *all);
    }
    return all;
}
