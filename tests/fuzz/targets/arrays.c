/* NumPy's, llm.c's and raw token files, and OLMo's table beside them. */
#include "../fuzz.h"

int fuzz_arrays(char *data, size_t size, trp_error *err)
{
    static const trp_raw_flags flags[] = {{TRP_UNSET, TRP_UNSET}, {1, 70000}, {0, 0}};
    const char *path = fuzz_unpack(data, size, "in.npy");
    bool accepted = false;
    for (const trp_raw_flags *raw = flags; raw < flags + TRP_COUNT(flags); raw++)
        accepted |= fuzz_records(path, (trp_read_options){TRP_DOCUMENTS, .raw = raw}, err) == 0;
    return accepted ? 0 : -1;
}
