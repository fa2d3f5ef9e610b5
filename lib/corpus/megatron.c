#include "corpus/megatron.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "corpus/sidecar.h"
#include "corpus/tokens.h"

enum { RELEASE_EVERY = 1 << 18 }; /* documents, which take 5 MB of an index */

size_t trp_megatron_stem(const char *path)
{
    return strlen(path) - (trp_ends_with(path, ".bin") || trp_ends_with(path, ".idx") ? 4 : 0);
}

const char *trp_megatron_name(const char *path, const char *ending, trp_arena *arena)
{
    return trp_arena_printf(arena, "%.*s%s", (int)trp_megatron_stem(path), path, ending);
}

bool trp_megatron_is_prefix(const char *path)
{
    char index[PATH_MAX];
    struct stat status;
    return !trp_same(path, "-") && (stat(path, &status) < 0 || S_ISDIR(status.st_mode)) &&
           snprintf(index, sizeof index, "%s.idx", path) < PATH_MAX && stat(index, &status) == 0;
}

const char *trp_megatron_follow_link(const char *path, trp_arena *arena)
{
    for (const char *name = path; name; name = trp_path_link_target(name, arena))
        if (name[trp_megatron_stem(name)] &&
            access(trp_megatron_name(name, ".bin", arena), F_OK) == 0 &&
            access(trp_megatron_name(name, ".idx", arena), F_OK) == 0)
            return name;
    return path;
}

static int64_t entry(const trp_token_file *file, int64_t byte, trp_dtype dtype)
{
    int32_t narrow;
    int64_t wide;
    const char *p = file->index.data + byte;
    return dtype == TRP_I32 ? (memcpy(&narrow, p, 4), narrow) : (memcpy(&wide, p, 8), wide);
}

static int64_t length_of(const trp_token_file *file, int64_t sequence)
{
    return entry(file, trp_megatron_length_at(sequence), TRP_I32);
}

static int64_t offset_of(const trp_token_file *file, int64_t sequence)
{
    return entry(file, trp_megatron_pointer_at(&file->megatron, sequence), TRP_I64);
}

static int64_t first_sequence_of(const trp_token_file *file, int64_t document)
{
    const trp_megatron_index *index = &file->megatron;
    return index->ungrouped ? document
                            : entry(file, trp_megatron_document_at(index, document), TRP_I64);
}

static int find_stop(trp_token_file *file, trp_error *err)
{
    if (file->document == file->documents)
        return 0;
    if ((file->document + 1) % RELEASE_EVERY == 0)
        trp_source_release(&file->index);
    int64_t first = first_sequence_of(file, file->document),
            end = first_sequence_of(file, file->document + 1);
    int64_t width = (int64_t)trp_dtype_size(file->dtype), at = file->start;
    if (end < first || end > file->megatron.sequences)
        return trp_fail(err,
                        "the index is damaged: document %" PRId64 " runs from sequence %" PRId64
                        " to %" PRId64 " of %" PRId64,
                        file->document, first, end, file->megatron.sequences);
    for (int64_t s = first; s < end; s++) {
        int64_t length = length_of(file, s);
        if (offset_of(file, s) != at * width)
            return trp_fail(err,
                            "the index is damaged: sequence %" PRId64 " starts at byte %" PRId64
                            ", but those before it end at %" PRId64,
                            s, offset_of(file, s), at * width);
        if (length < 0 || length > file->total - at)
            return trp_fail(
                err, "the index is damaged: sequence %" PRId64 " cannot have %" PRId64 " tokens", s,
                length);
        at += length;
    }
    file->stop = at;
    return 1;
}

static const char *read_at_hand(void *index, int64_t byte, int64_t size, trp_error *err)
{
    (void)size, (void)err;
    return ((const trp_source *)index)->data + byte;
}

static int read_index(trp_token_file *file, trp_error *err)
{
    trp_megatron_index *index = &file->megatron;
    if (trp_megatron_index_read(index, file->index.size, read_at_hand, &file->index, err) < 0)
        return -1;
    file->index_kind = TRP_MEGATRON_INDEX;
    file->dtype = index->dtype;
    file->documents = index->documents;
    file->total = index->tokens;
    return 0;
}

static int open_pair(trp_token_file *file, const char *path, trp_error *err)
{
    const char *pair = trp_megatron_follow_link(path, &file->arena);
    const char *index = trp_megatron_name(pair, ".idx", &file->arena);
    const char *ids = trp_megatron_name(pair, ".bin", &file->arena), *failed = index;
    file->find_stop = find_stop;
    trp_source_close(file->source);
    int rc = -1;
    if (trp_source_attach(&file->index, index, err) == 0 &&
        trp_source_need(&file->index, SIZE_MAX, err) >= 0 && read_index(file, err) == 0) {
        failed = ids;
        if (trp_source_attach(file->source, ids, err) == 0)
            rc = trp_tokens_check_size(file, err);
    }
    file->source->name = path;
    return rc < 0 && !trp_same(failed, path) ? trp_fail_at(err, "%s", failed) : rc;
}

static bool same_lengths(const trp_token_file *a, const trp_token_file *b)
{
    bool same = a->megatron.sequences == b->megatron.sequences;
    for (int64_t s = 0; same && s < a->megatron.sequences; s++)
        same = length_of(a, s) == length_of(b, s);
    return same;
}

/* GPT-NeoX keeps labels in a second pair: each token's id, not shifted, or -100 for no loss. */
static int open_labels(trp_token_file *file, const char *path, trp_error *err)
{
    trp_token_file labels = {.source = &file->mask.source};
    int rc = open_pair(&labels, path, err);
    if (rc == 0 && !same_lengths(file, &labels))
        rc = trp_fail(err, "these labels do not have the lengths of the sequences in %s",
                      file->index.name);
    file->mask.path = path;
    file->mask.field = "labels";
    file->mask.dtype = labels.dtype;
    trp_tokens_close(&labels);
    return rc < 0 ? trp_fail_at(err, "%s", path) : 0;
}

int trp_megatron_open(trp_token_file *file, const char *path, const trp_raw_flags *flags,
                      trp_error *err)
{
    (void)flags;
    const char *labels = trp_sidecar_find(trp_megatron_name(path, ".bin", &file->arena),
                                          TRP_NEOX_LABELS, &file->arena);
    if (open_pair(file, path, err) < 0)
        return -1;
    return labels ? open_labels(file, labels, err) : 0;
}
