#include "../fuzz.h"

int fuzz_gguf(char *data, size_t size, trp_error *err)
{
    return fuzz_weights(fuzz_unpack(data, size, "in.gguf"), err);
}
