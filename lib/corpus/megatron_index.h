/* The layout of Megatron's PREFIX.idx. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

#define TRP_MEGATRON_MAGIC "MMIDIDX"

/* After it come I32 lengths [sequences], I64 byte offsets [sequences], and I64 [document_indices]:
 * the first sequence of each document, and then the number of sequences. */
typedef struct __attribute__((packed)) {
    char magic[9];
    uint64_t version;
    uint8_t type;
    uint64_t sequences, document_indices;
} trp_megatron_header;

/* What an index says of itself. */
typedef struct {
    trp_dtype dtype;
    int64_t sequences, documents, tokens;
    bool ungrouped; /* each sequence is a document */
} trp_megatron_index;

/* Where an item of each array lies in the index, in bytes. */
static inline int64_t trp_megatron_length_at(int64_t sequence)
{
    return (int64_t)sizeof(trp_megatron_header) + 4 * sequence;
}

static inline int64_t trp_megatron_pointer_at(const trp_megatron_index *index, int64_t sequence)
{
    return trp_megatron_length_at(index->sequences) + 8 * sequence;
}

static inline int64_t trp_megatron_document_at(const trp_megatron_index *index, int64_t document)
{
    return trp_megatron_pointer_at(index, index->sequences) + 8 * document;
}

/* Returns so many bytes of an index, or NULL. */
typedef const char *trp_megatron_reader(void *context, int64_t byte, int64_t size, trp_error *err);

/* Checks the header and the last entries of an index of size bytes. The other entries are left for
 * whoever reads them. */
TRP_CHECKED int trp_megatron_index_read(trp_megatron_index *index, size_t size,
                                        trp_megatron_reader *read, void *context, trp_error *err);

/* Megatron's DType code, for a dtype that has one. */
uint8_t trp_megatron_type(trp_dtype dtype);
