/* PyTorch files, folders of distributed and Megatron checkpoints, and bare pickles. */
#include "checkpoint/torch.h"
#include "../fuzz.h"

/* Outside an archive a pickle can change its length. It gets one storage. */
static int read_pickle(trp_bytes pickle, trp_error *err)
{
    enum { HEADER = 30, STORAGE = 384 };
    static const char file[HEADER + STORAGE] = "PK\3\4";
    trp_zip_member storage = {"data/0", 0, STORAGE};
    trp_torch torch = {{{file, sizeof file}, &storage, 1}, NULL, pickle.size, &fuzz_arena};
    trp_buf list = {0};
    int rc = trp_pickle_read(pickle, &torch.root, &fuzz_arena, err);
    if (rc == 0 && (rc = trp_torch_list(&torch, &list, err)) == 0)
        REQUIRE(trp_torch_step(&torch) >= TRP_UNSET);
    for (size_t i = 0; i < TRP_LENGTH(list, trp_stored); i++)
        fuzz_touch_stored(&TRP_ITEMS(list, trp_stored)[i]);
    trp_buf_free(&list);
    return rc;
}

/* A checksum of 0 is not checked. */
static void clear_checksums(char *data, size_t size)
{
    for (char *p = data, *end = data + size;
         (p = memmem(p, (size_t)(end - p), "PK\1\2", 4)) && end - p >= 20; p += 20)
        memset(p + 16, 0, 4);
}

int fuzz_torch(char *data, size_t size, trp_error *err)
{
    if (size && *data == '\x80')
        return read_pickle((trp_bytes){data, size}, err);
    clear_checksums(data, size);
    fuzz_unpack(data, size, "pytorch_model.bin");
    return fuzz_weights(fuzz_folder, err);
}
