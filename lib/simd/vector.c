/* The kernels on vectors. Compiled once for each instruction set; see simd.h. */
#include "simd/loops.h"
#include "simd/vector_layer.h"
#include "simd/vector_mask.h"
#include "simd/vector_product.h"
#include "simd/vector_reduce.h"
#include "simd/vector_text.h"

const trp_kernels ISA_TABLE = {
    ISA_NAME,     scan_ints,    word_ends,       lookup_bytes, mask,     convert,  fill,
    count_within, fold_crc32,   moments,         softmax,      to_f32,   to_bf16,  activate,
    normalize,    softmax_step, softmax_columns, PANEL,        multiply, transpose};
