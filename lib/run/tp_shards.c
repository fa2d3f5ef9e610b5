#include "run/tp_shards.h"

#include "base/notice.h"

/* Compares the keys of the first two records, or of the first records of two files. Returns 1
 * unless they can be shards of one record. */
static int is_unsharded(trp_shard_reader_options options, trp_shard_key *key, trp_error *err)
{
    trp_strings files = options.files;
    options.size = 1;
    trp_shard_reader *reader = NULL;
    uint64_t keys[2] = {0};
    int rc = TRP_SHARDS_NEXT;
    for (size_t i = 0; i < 2 && rc == TRP_SHARDS_NEXT; i++) {
        trp_input_shard shard;
        if (i < files.count) {
            trp_shard_reader_free(reader);
            options.files = (trp_strings){files.at + i, 1};
            options.names += options.names && i;
            rc = trp_shard_reader_open(&reader, options, err);
        }
        if (rc >= 0 && (rc = trp_shard_reader_next(reader, &shard, err)) == TRP_SHARDS_NEXT)
            keys[i] = key(&shard);
    }
    trp_shard_reader_free(reader);
    return rc < 0 ? -1 : rc == TRP_SHARDS_END || (keys[0] && keys[1] && keys[0] != keys[1]);
}

int trp_tp_shards_open(const trp_group *tp, trp_shard_reader_options options, trp_shard_key *key,
                       trp_shard_reader **reader, int64_t *shards, trp_error *err)
{
    *reader = NULL;
    int unsharded = tp->size > 1 ? is_unsharded(options, key, err) : 0;
    if (unsharded < 0)
        return -1;
    if (unsharded) {
        trp_notice("the input is not in %zu parts, so the tensor-parallel ranks divide each record",
                   options.size);
        options.size = 1;
    }
    *shards = (int64_t)options.size;
    return trp_shard_reader_open(reader, options, err);
}
