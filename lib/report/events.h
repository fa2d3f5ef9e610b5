/* TensorBoard's event files: Event messages of protocol buffers, each in a TFRecord. */
#pragma once

#include "base/memory.h"

/* These append one record. time is in seconds since 1970. */

/* The first of a file. */
void trp_event_version(trp_buf *out, double time);
void trp_event_scalar(trp_buf *out, double time, int64_t step, const char *tag, float value);
