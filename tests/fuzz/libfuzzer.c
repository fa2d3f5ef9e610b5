/* libFuzzer's way in. FUZZ_TARGET names the target. */
#include <stdlib.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    fuzz_choose(getenv("FUZZ_TARGET"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trp_error err;
    fuzz_run(data, size, &err);
    return 0;
}
