#include "batch/epochs.h"

#include "base/random.h"

enum { VERIFIED_ONE_IN = 64 };

void trp_epochs_restart(trp_epochs *e, const trp_meta *meta)
{
    trp_mix_meta mix = trp_mix_meta_read(meta);
    e->mix.epoch = mix.epoch;
    e->mix.overlap = mix.overlap;
    if (mix.repeats == e->mix.repeats && mix.epoch_documents == e->mix.epoch_documents &&
        mix.epoch_tokens == e->mix.epoch_tokens)
        return;
    trp_epochs_free(e);
    *e = (trp_epochs){.mix = mix,
                      .epoch = TRP_MAX(mix.epoch, 0),
                      .counted = mix.epoch_documents != TRP_UNSET && mix.repeats == TRP_UNSET,
                      .no_epochs = mix.repeats == TRP_REPEATS_BLEND,
                      .copies.max_count = TRP_MAX_TRACKED};
}

/* In epoch n, each document has come n times before. TRP_UNSET if the document is not tracked. */
static int64_t epoch_of(trp_epochs *e, uint64_t fingerprint)
{
    if (e->mix.epoch != TRP_UNSET)
        return e->mix.epoch;
    int64_t place = e->documents++;
    if (e->counted && (e->mix.pieces || place >= e->mix.epoch_documents))
        return place / e->mix.epoch_documents;
    uint64_t *copies = fingerprint ? trp_hash_map_at(&e->copies, fingerprint) : NULL;
    if (copies && *copies)
        e->counted = false; /* an early copy: documents were removed after doc-mix */
    return copies ? (int64_t)(*copies)++ : TRP_UNSET;
}

bool trp_epochs_next(trp_epochs *e, uint64_t fingerprint)
{
    int64_t epoch = e->no_epochs ? TRP_UNSET : epoch_of(e, fingerprint);
    if (epoch == TRP_UNSET || epoch == e->epoch)
        return false;
    if (epoch < e->epoch && e->mix.epoch == TRP_UNSET) {
        e->no_epochs = true;
        trp_epochs_free(e);
        return false;
    }
    e->epoch = epoch;
    return true;
}

int64_t trp_epochs_originals_left(const trp_epochs *e)
{
    return e->counted ? TRP_MAX(e->mix.epoch_documents - e->documents, 0) : 0;
}

bool trp_epochs_verifies(const trp_epochs *e, int64_t doc_id)
{
    return !e->mix.pieces && (e->documents < TRP_MAX_TRACKED ||
                              trp_splitmix(0, (uint64_t)doc_id) % VERIFIED_ONE_IN == 0);
}

void trp_epochs_free(trp_epochs *e)
{
    trp_hash_map_free(&e->copies);
}
