#include "run/card.h"

#include <dlfcn.h>

#include "base/module.h"

static int open_module(trp_card *card, trp_device_options *options, trp_error *err)
{
    const void *table;
    if (trp_module_load("cuda", TRP_COMPUTE_VERSION, "the CUDA toolkit", &table, err) < 0)
        return -1;
    card->compute = table;
    return card->compute->open(&card->device, options, err);
}

int trp_card_open(trp_card *card, const trp_io *io, bool bf16, trp_error *err)
{
    *card = (trp_card){0};
    if (io->device.kind != TRP_DEVICE_CUDA)
        return 0;
    trp_device_options options = {bf16, io->device.card, io->cluster.place.local_rank};
    if (open_module(card, &options, err) < 0)
        return trp_fail_at(err, "--device cuda");
    return trp_cluster_carry(&io->cluster, options.card, err);
}

void trp_card_try(trp_card *card, const trp_io *io, bool bf16)
{
    *card = (trp_card){0};
    trp_device_options options = {bf16, TRP_UNSET, io->cluster.place.local_rank};
    /* Without the driver's library there is no card, and loading cuBLAS to learn that is slow. */
    if (dlopen("libcuda.so.1", RTLD_LAZY) && open_module(card, &options, &(trp_error){0}) < 0)
        trp_card_close(card);
}

void trp_card_close(trp_card *card)
{
    if (card->device)
        card->compute->close(card->device);
    *card = (trp_card){0};
}
