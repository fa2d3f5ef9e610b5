/* What the tools do with a record that a reader has accepted. */
#include "batch/merge.h"
#include "batch/schedule.h"
#include "batch/shard.h"
#include "format/line.h"
#include "format/stream.h"
#include "fuzz.h"
#include "metric/summary.h"

static trp_arena arena;
static trp_error ignored;

static void touch(const trp_record *record)
{
    for (size_t i = 0; i < record->count; i++)
        fuzz_touch(record->tensors[i].data, trp_tensor_bytes(&record->tensors[i]));
}

static void shard_and_merge(const trp_record *batch, trp_sharding sharding)
{
    trp_unsharded whole;
    trp_merger merger = {0};
    if (trp_shard_prepare(&whole, batch, &sharding, &arena, &ignored) < 0)
        return;
    trp_shard_count(&(trp_token_counts){0}, &whole, 1, &arena);
    for (int64_t rank = 0; rank < sharding.cp_size; rank++) {
        trp_record shard = trp_shard_cut(&whole, rank, &arena);
        touch(&shard);
        if (trp_merger_add(&merger, &shard, &sharding, &arena, &ignored) < 0)
            return;
    }
    REQUIRE(trp_tensor_equal(trp_batch_tokens(&whole.batch),
                             trp_batch_tokens(&merger.unsharded.batch)));
}

/* A batch may ask for gigabytes of padding. */
static bool is_modest(const trp_record *batch)
{
    int64_t multiple;
    return trp_meta_int(&batch->meta, "pad_sequences_to", 0, 16, &multiple, &ignored) == 0 &&
           trp_meta_int(&batch->meta, "pad_to_multiple_of", 0, 64, &multiple, &ignored) == 0;
}

static void use(const trp_record *record)
{
    trp_record cut;
    trp_arena_reset(&arena);
    touch(record);
    if (trp_summary_add(&(trp_summary){0}, record, &arena, &ignored) < 0 ||
        trp_record_holds_documents(record) || !is_modest(record))
        return;
    for (int truncate = 0; truncate < 2; truncate++) {
        trp_scheduler scheduler = {{2, truncate ? TRP_UNSET : 16, 100, 1, 1, truncate}};
        if (trp_scheduler_cut(&scheduler, record, &cut, &arena, &ignored) == 0)
            touch(&cut);
    }
    shard_and_merge(record, (trp_sharding){2, TRP_ZIGZAG, TRP_UNSET});
    shard_and_merge(record, (trp_sharding){3, TRP_STRIPED, TRP_CAUSAL});
    shard_and_merge(record, (trp_sharding){2, TRP_CONTIGUOUS, TRP_MLM});
    trp_sharding two = {2, TRP_UNSET, TRP_UNSET};
    if (trp_merger_add(&(trp_merger){0}, record, &two, &arena, &ignored) == 0)
        touch(record);
}

/* Some thousands, which only take time. */
static bool has_empty_rows(const trp_record *record)
{
    for (const trp_tensor *t = record->tensors; t && t < record->tensors + record->count; t++)
        for (int64_t i = 0, rows = 1; !trp_tensor_count(t) && i < t->ndim; i++)
            if ((rows *= t->shape[i]) > 4096)
                return true;
    return false;
}

/* The writer refuses the others. */
static bool is_writable(const trp_record *record)
{
    for (size_t i = 0; i < record->count; i++)
        if (record->tensors[i].dtype == TRP_OPAQUE)
            return false;
    return true;
}

static int read_all(const char *path, const void *options, trp_buf *out, trp_error *err)
{
    trp_reader *reader = trp_reader_new((trp_strings){&path, 1}, *(trp_read_options *)options);
    trp_buf header = {0};
    trp_record record;
    int rc;
    while ((rc = trp_reader_next(reader, &record, err)) > 0) {
        if (has_empty_rows(&record))
            continue;
        if (!fuzz_piped)
            use(&record);
        if (is_writable(&record)) {
            trp_line_print(&record, true, out, &fuzz_arena);
            trp_stream_encode(&record, 0, true, &header, &fuzz_arena);
        }
    }
    trp_buf_free(&header);
    trp_reader_free(reader);
    return rc;
}

int fuzz_records(const char *path, trp_read_options options, trp_error *err)
{
    return fuzz_both_ways(read_all, path, &options, err);
}
