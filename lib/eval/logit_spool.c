#include "eval/logit_spool.h"

typedef struct {
    size_t offset, row_bytes;
} slice;

void trp_logit_spool_clear(trp_logit_spool *spool)
{
    spool->file.size = spool->slices.size = spool->rows_read = 0;
}

void trp_logit_spool_add_slice(trp_logit_spool *spool, size_t ids)
{
    trp_buf_add(&spool->slices, &(slice){spool->file.size, ids * sizeof(float)}, sizeof(slice));
}

int trp_logit_spool_put(trp_logit_spool *spool, size_t row, const float *logits, trp_error *err)
{
    slice last = TRP_ITEMS(spool->slices, slice)[TRP_LENGTH(spool->slices, slice) - 1];
    return trp_scratch_file_write(&spool->file, last.offset + row * last.row_bytes, logits,
                                  last.row_bytes, err);
}

int trp_logit_spool_get(trp_logit_spool *spool, size_t row, trp_error *err)
{
    spool->row.size = 0;
    for (size_t i = 0; i < TRP_LENGTH(spool->slices, slice); i++) {
        slice s = TRP_ITEMS(spool->slices, slice)[i];
        if (trp_scratch_file_read(&spool->file, s.offset + row * s.row_bytes,
                                  trp_buf_push(&spool->row, s.row_bytes), s.row_bytes, err) < 0)
            return -1;
    }
    return 0;
}

void trp_logit_spool_free(trp_logit_spool *spool)
{
    trp_scratch_file_close(&spool->file);
    trp_buf_free(&spool->slices);
    trp_buf_free(&spool->row);
}
