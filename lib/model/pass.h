/* The state of one forward pass on one rank, and the steps that the modules of a model share. A
 * row is a token of this context-parallel rank. The hidden states and q, k and v are held for all
 * rows; everything else is computed a chunk of rows at a time. Once the model's last layer has its
 * keys and values, the pass drops the rows that no score needs. */
#pragma once

#include "model/zigzag.h"

typedef struct {
    const trp_model *model;
    const trp_micro_batch *batch;
    trp_zigzag zigzag;
    int64_t chunk; /* the rows of a chunk; the last may have fewer */
    trp_arena *arena;
    void *staging; /* a host copy of GPU memory, for MPI */
    size_t staging_bytes;
    /* A step that fails sets rc and err. Later steps then skip their communication. */
    int rc;
    trp_error *err;
    const int32_t *kept_at; /* NULL, or once rows are dropped, each kept row's place in x */

    /* On the device. */
    trp_view x;      /* the hidden states [rows, hidden_size] */
    trp_view normed; /* [chunk, hidden_size], in the activation_type */
} trp_pass;

/* Calls an operation of the backend. */
#define TRP_RUN(pass, operation, ...)                                                              \
    (pass)->model->backend->operation((pass)->model->device, __VA_ARGS__)

/* Frees the device memory of the previous pass. The batch and the arena must outlast the pass. */
trp_pass trp_pass_begin(const trp_model *model, const trp_micro_batch *batch, trp_arena *arena,
                        trp_error *err);

/* Dense matrices on the device: of F32, and of the activation_type for a chunk. */
trp_view trp_pass_floats(const trp_pass *pass, int64_t rows, int64_t cols);
trp_view trp_pass_activations(const trp_pass *pass, int64_t cols);
/* Returns the copy on the device. The host memory must outlast the pass. */
void *trp_pass_upload(const trp_pass *pass, const void *host, size_t bytes);
/* values has 4 bytes for each token of the micro-batch. Uploads those of this rank's rows. */
void *trp_pass_upload_rows(const trp_pass *pass, const void *values);
/* Waits for the device, also if bytes is 0 or a step has failed; every pass must end with this.
 * Returns rc. */
int trp_pass_download(trp_pass *pass, void *host, const void *from, size_t bytes);

/* The chunk of a matrix that begins at this row. */
trp_view trp_pass_chunk(const trp_pass *pass, trp_view matrix, int64_t row);
/* Moves count rows of a dense F32 matrix to its top, and returns them. rows is on the device, and
 * rises. */
trp_view trp_pass_compact(const trp_pass *pass, trp_view matrix, const int32_t *rows,
                          int64_t count);
/* norm(x) of a chunk, in pass->normed; x itself if the norm is absent. */
trp_view trp_pass_normed(const trp_pass *pass, trp_view x, const trp_norm *norm);

/* Communication of dense F32 matrices on the device, as in comm/group.h. */
void trp_pass_all_reduce(trp_pass *pass, const trp_group *group, trp_view matrix);
void trp_pass_all_gather(trp_pass *pass, const trp_group *group, trp_view matrix);
void trp_pass_send(trp_pass *pass, const trp_group *group, int peer, trp_view matrix);
void trp_pass_recv(trp_pass *pass, const trp_group *group, int peer, trp_view matrix);
