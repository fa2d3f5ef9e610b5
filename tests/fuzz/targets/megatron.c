/* Megatron's index and the ids beside it. */
#include "../fuzz.h"

int fuzz_megatron(char *data, size_t size, trp_error *err)
{
    const trp_raw_flags none = {TRP_UNSET, TRP_UNSET};
    const char *path = fuzz_unpack(data, size, "in.idx");
    return fuzz_records(path, (trp_read_options){TRP_DOCUMENTS, .raw = &none}, err);
}
