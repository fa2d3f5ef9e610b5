#include "run/shard_reader.h"

#include <stdlib.h>

#include "base/path.h"
#include "checkpoint/hub.h"
#include "io/descriptor.h"

typedef struct {
    const char *path, *name;
    trp_reader *reader; /* NULL for a checkpoint */
    trp_checkpoint checkpoint;
    bool listed;
} input;

struct trp_shard_reader {
    trp_shard_reader_options options;
    input *inputs;
    size_t group_size; /* files in a group: N, or 1 */
    size_t file;       /* the first of the open group */
    size_t records;    /* read from it */
    const input *last;
    bool open;
};

int trp_shard_reader_open(trp_shard_reader **out, trp_shard_reader_options options, trp_error *err)
{
    trp_shard_reader *shards = *out = trp_alloc(1, sizeof *shards);
    shards->options = options;
    shards->group_size = options.files.count > 1 ? options.size : 1;
    shards->inputs = trp_alloc(shards->group_size, sizeof *shards->inputs);
    if (options.files.count % shards->group_size)
        return trp_misuse(err,
                          "%s %zu takes %zu files, or one input with the %zu shards of each "
                          "record in a row, but not %zu files",
                          options.flag, options.size, options.size, options.size,
                          options.files.count);
    if (shards->group_size > 1 && trp_descriptors_reserve(shards->group_size, err) < 0)
        return trp_fail_at(err, "the inputs of %zu ranks", shards->group_size);
    return 0;
}

static void open_group(trp_shard_reader *shards)
{
    const char *const *names = shards->options.names;
    for (size_t i = 0; i < shards->group_size; i++) {
        const char **path = shards->options.files.at + shards->file + i;
        shards->inputs[i] = (input){.path = *path, .name = names ? names[shards->file + i] : *path};
        if (!shards->options.checkpoints || !trp_is_checkpoint(*path))
            shards->inputs[i].reader = trp_reader_new(
                (trp_strings){path, 1}, (trp_read_options){.kind = shards->options.kind});
    }
    shards->records = 0;
    shards->open = true;
}

static void close_group(trp_shard_reader *shards)
{
    for (size_t i = 0; shards->open && i < shards->group_size; i++) {
        trp_reader_free(shards->inputs[i].reader);
        trp_checkpoint_close(&shards->inputs[i].checkpoint);
    }
    shards->file += shards->group_size;
    shards->open = false;
}

static int read_input(input *in, trp_record *record, trp_error *err)
{
    if (in->reader)
        return trp_reader_next(in->reader, record, err);
    if (in->listed)
        return 0;
    in->listed = true;
    int rc = trp_checkpoint_list(&in->checkpoint, in->path, err);
    *record = in->checkpoint.weights;
    return rc < 0 ? trp_hub_add_hint(in->name, err) : 1;
}

/* One input has ended, so all must have, after a complete set of N shards. */
static int check_end(trp_shard_reader *shards, trp_error *err)
{
    const trp_shard_reader_options *o = &shards->options;
    const char *name = trp_path_name(shards->last->path);
    int rc = shards->records % o->size != 0;
    if (rc && shards->group_size == 1)
        return trp_fail(err, "%s: its %zu records are not a multiple of %s %zu", name,
                        shards->records, o->flag, o->size);
    for (size_t i = 1; rc == 0 && i < shards->group_size; i++)
        rc = read_input(&shards->inputs[i], &(trp_record){0}, err);
    return rc > 0 ? trp_fail(err, "%s: it has fewer records than the other files", name) : rc;
}

int trp_shard_reader_next(trp_shard_reader *shards, trp_input_shard *shard, trp_error *err)
{
    while (shards->file < shards->options.files.count) {
        if (!shards->open)
            open_group(shards);
        input *in = &shards->inputs[shards->records % shards->group_size];
        shards->last = in;
        shard->index = shards->records % shards->options.size;
        shard->file = shards->file;
        shard->path = in->path;
        shard->name = in->name;
        shard->checkpoint = in->reader ? NULL : &in->checkpoint;
        int rc = read_input(in, &shard->record, err);
        if (rc != 0) {
            shards->records++;
            return rc < 0 ? -1 : TRP_SHARDS_NEXT;
        }
        if (check_end(shards, err) < 0)
            return -1;
        close_group(shards);
        if (!shards->records)
            return TRP_SHARDS_EMPTY;
    }
    return TRP_SHARDS_END;
}

int trp_shard_reader_add_location(const trp_shard_reader *shards, trp_error *err)
{
    if (shards->open && shards->last->reader)
        return trp_reader_add_location(shards->last->reader, 0, err);
    return trp_fail_at(err, "%s", trp_path_name(shards->last->path));
}

void trp_shard_reader_free(trp_shard_reader *shards)
{
    if (!shards)
        return;
    close_group(shards);
    free(shards->inputs);
    free(shards);
}
