#include "batch/labels.h"

#include "base/notice.h"
#include "simd/kernel.h"

int trp_objective_read(const trp_meta *meta, int *objective, trp_error *err)
{
    int in_meta = TRP_UNSET;
    if (trp_meta_choice(meta, "objective", trp_objective_names, &in_meta, err) < 0 &&
        *objective == TRP_UNSET)
        return trp_fail_at(err, "meta");
    if (*objective == TRP_UNSET)
        *objective = in_meta;
    else if (in_meta != TRP_UNSET && in_meta != *objective)
        trp_notice_once("--objective overrides meta.objective, which is %s",
                        trp_objective_names[in_meta]);
    return 0;
}

int trp_labels_need_shift(const trp_record *batch, int objective, bool *needed, trp_error *err)
{
    *needed = trp_record_find(batch, "labels") && !trp_record_find(batch, "shift_labels");
    if (!*needed)
        return 0;
    if (trp_objective_read(&batch->meta, &objective, err) < 0)
        return -1;
    if (objective == TRP_UNSET)
        return trp_misuse(err, "there are labels but no meta.objective; say --objective causal "
                               "(to shift them) or --objective mlm (to leave them)");
    *needed = objective == TRP_CAUSAL;
    return 0;
}

static trp_tensor shift(const trp_tensor *tensor, int64_t fill, const trp_layout *layout,
                        trp_arena *arena)
{
    trp_tensor shifted = *tensor;
    size_t size = trp_dtype_size(tensor->dtype), at = 0;
    char *to = trp_tensor_alloc(&shifted, arena);
    for (const trp_sequence *s = layout->sequences; s < layout->sequences + layout->count; s++) {
        size_t moved = s->length ? (size_t)s->length - 1 : 0;
        if (moved)
            memcpy(to + at * size, (const char *)tensor->data + (at + 1) * size, moved * size);
        trp_fill(to + (at + moved) * size, tensor->dtype, fill, 0, (size_t)s->span - moved);
        at += (size_t)s->span;
    }
    return shifted;
}

trp_tensor trp_labels_shift(const trp_tensor *labels, const trp_layout *layout, trp_arena *arena)
{
    trp_tensor shifted = shift(labels, TRP_NO_LOSS, layout, arena);
    shifted.name = "shift_labels";
    return shifted;
}

trp_tensor trp_weights_shift(const trp_tensor *weights, const trp_layout *layout, trp_arena *arena)
{
    return shift(weights, 0, layout, arena);
}

trp_tensor *trp_batch_weights(const trp_record *batch)
{
    trp_tensor *weights = trp_record_find(batch, "loss_weights");
    const trp_tensor *labels = trp_batch_labels(batch);
    if (!weights || !labels)
        return NULL;
    if (weights->dtype != TRP_OPAQUE && trp_tensor_same_shape(weights, labels))
        return weights;
    trp_notice_once("loss_weights does not have a number for each label, so it is neither shifted "
                    "nor applied");
    return NULL;
}

const trp_tensor *trp_batch_labels(const trp_record *batch)
{
    const trp_tensor *shifted = trp_record_find(batch, "shift_labels");
    return shifted ? shifted : trp_record_find(batch, "labels");
}

int64_t trp_batch_loss_tokens(const trp_record *batch)
{
    const trp_tensor *labels = trp_batch_labels(batch);
    return labels ? trp_count_other_than(labels, TRP_NO_LOSS) : 0;
}

/* Compares 32-bit words, which every vector unit can. */
static int64_t count_wide(const char *data, size_t n, uint64_t value)
{
    uint32_t count = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t low, high;
        memcpy(&low, data + 8 * i, 4);
        memcpy(&high, data + 8 * i + 4, 4);
        count += ((low ^ (uint32_t)value) | (high ^ (uint32_t)(value >> 32))) != 0;
    }
    return count;
}

static int64_t count_true(const uint8_t *data, size_t n)
{
    uint32_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += data[i] != 0;
    return count;
}

int64_t trp_count_other_than(const trp_tensor *tensor, int64_t value)
{
    size_t n = trp_tensor_count(tensor), size = trp_dtype_size(tensor->dtype);
    if (tensor->dtype == TRP_I32)
        return (int64_t)(n -
                         trp_kernel->count_within(tensor->data, n, (int32_t)value, (int32_t)value));
    int64_t count = 0, wide[1024];
    for (size_t at = 0; at < n; at += TRP_COUNT(wide)) {
        size_t m = TRP_MIN(TRP_COUNT(wide), n - at);
        const void *data = (const char *)tensor->data + at * size;
        if (tensor->dtype == TRP_BOOL && value == 0) {
            count += count_true(data, m);
            continue;
        }
        if (tensor->dtype != TRP_I64) {
            trp_convert(wide, TRP_I64, data, tensor->dtype, m);
            data = wide;
        }
        count += count_wide(data, m, (uint64_t)value);
    }
    return count;
}
