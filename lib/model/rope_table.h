/* The cosines and sines by which RoPE rotates each row of a pass. */
#pragma once

#include "model/pass.h"

/* [rows, 2 * pairs] on the device; empty if there are no pairs. inv_freq, in host memory, stands in
 * for that of the spec. */
trp_view trp_rope_table(const trp_pass *pass, const trp_rope_spec *rope, const float *inv_freq);
