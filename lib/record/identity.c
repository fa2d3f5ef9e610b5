#include "record/identity.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/notice.h"
#include "base/random.h"
#include "record/doc_fields.h"

enum { HASHED_IDS = 32 };       /* at each end of a document */
enum { MAX_CHECKED = 1 << 18 }; /* of more documents, a sample is checked for collisions */

const char *const trp_repeats_names[] = {"epochs", "blend", NULL};
const char *const trp_mix_keys[] = {
    "repeats", "pieces", "epoch_documents", "epoch_tokens", "mix_epoch", "overlap", NULL};

/* The NH hash of n ids, padded with zeros. Its products are independent, so it vectorises. */
static uint64_t hash_ids(const trp_tensor *ids, int64_t at, size_t n)
{
    uint32_t words[HASHED_IDS] = {0};
    const char *from = (const char *)ids->data + (size_t)at * trp_dtype_size(ids->dtype);
    if (ids->dtype == TRP_I32 && at + HASHED_IDS <= ids->shape[0])
        memcpy(words, from, sizeof words);
    else if (n)
        trp_convert(words, TRP_I32, from, ids->dtype, n);
    for (uint32_t i = 0; i < HASHED_IDS; i++)
        words[i] = (i < (uint32_t)n ? words[i] : 0) + (i + 1) * 0x9e3779b9;
    uint64_t sum = 0;
    for (size_t i = 0; i < HASHED_IDS / 2; i++)
        sum += (uint64_t)words[i] * words[i + HASHED_IDS / 2];
    return sum;
}

uint64_t trp_fingerprint(int64_t doc_id, const trp_tensor *ids, int64_t start, int64_t length)
{
    int64_t n = TRP_MIN(length, HASHED_IDS);
    uint64_t hash = trp_splitmix(trp_splitmix(0, (uint64_t)doc_id), (uint64_t)length);
    hash = trp_splitmix(hash, hash_ids(ids, start, (size_t)n));
    if (length > n)
        hash = trp_splitmix(hash, hash_ids(ids, start + length - n, (size_t)n));
    return hash + !hash;
}

bool trp_is_gap_window(const trp_record *docs, size_t d)
{
    const int64_t *at = docs->docs.offsets + d;
    size_t size = trp_dtype_size(docs->tensors->dtype), length = (size_t)(at[1] - at[0]);
    const char *ids = (const char *)docs->tensors->data + (size_t)at[0] * size;
    return length > HASHED_IDS && !memcmp(ids + size, ids + 2 * size, (length - 3) * size);
}

static int64_t int_or_unset(const trp_meta *meta, const char *key, int64_t min)
{
    int64_t value = TRP_UNSET;
    trp_error ignored;
    return trp_meta_int(meta, key, min, INT64_MAX, &value, &ignored) < 0 ? TRP_UNSET : value;
}

trp_mix_meta trp_mix_meta_read(const trp_meta *meta)
{
    trp_mix_meta mix = {.repeats = TRP_UNSET,
                        .epoch_documents = int_or_unset(meta, "epoch_documents", 1),
                        .epoch_tokens = int_or_unset(meta, "epoch_tokens", 0),
                        .epoch = int_or_unset(meta, "mix_epoch", 0),
                        .overlap = int_or_unset(meta, "overlap", 0),
                        .pieces = trp_meta_is_true(meta, "pieces")};
    trp_error ignored;
    if (trp_meta_choice(meta, "repeats", trp_repeats_names, &mix.repeats, &ignored) < 0)
        mix.repeats = TRP_UNSET;
    return mix;
}

/* A hash of the document's source and doc_id; never 0. */
static uint64_t key_of(const trp_doc_table *docs, size_t d, int64_t doc_id)
{
    size_t size = 0;
    const char *source = docs->fields ? trp_doc_fields_source(docs->fields[d], &size) : NULL;
    uint64_t key = 0;
    for (size_t i = 0; i < size; i++)
        key = trp_splitmix(key, (uint8_t)source[i]);
    key = trp_splitmix(key, (uint64_t)doc_id);
    return key + !key;
}

/* A document that has only its place as doc_id is a copy of no other, so its ids are not read.
 * The pieces of one document differ in their ids, so pieces are compared by mix_id instead, which
 * stands for the run of doc-mix that split them, and is 0 for whole documents. So are the
 * copies that dna-prep has given different strands. */
static bool collides(trp_collision_check *check, const trp_record *docs, size_t d, uint64_t key,
                     uint64_t mix_id)
{
    uint64_t *known = trp_hash_map_at(&check->fingerprints, key);
    if (!known)
        return false;
    uint64_t earlier = *known;
    *known = mix_id ? mix_id : docs->docs.doc_id ? trp_document_fingerprint(docs, d) : 1;
    check->found_copies |= !mix_id && earlier == *known;
    return earlier && earlier != *known;
}

void trp_collision_check_add(trp_collision_check *check, const trp_record *docs)
{
    const trp_doc_table *index = &docs->docs;
    int64_t first = check->documents;
    check->documents += (int64_t)index->count;
    check->fingerprints.max_count = MAX_CHECKED;
    if (!index->doc_id && check->numbered == first) {
        check->numbered = check->documents;
        return;
    }
    trp_mix_meta mix = trp_mix_meta_read(&docs->meta);
    bool ids_differ = mix.pieces || trp_meta_is_true(&docs->meta, "augmented");
    uint64_t mix_id =
        ids_differ ? trp_splitmix((uint64_t)mix.epoch_tokens, (uint64_t)mix.epoch_documents) : 0;
    for (size_t d = 0; d < index->count; d++) {
        int64_t doc_id = index->doc_id ? index->doc_id[d] : first + (int64_t)d;
        uint64_t key = key_of(index, d, doc_id);
        bool same_row =
            check->accepts_packed_rows && index->from_packed_rows && key == check->last_key;
        check->last_key = key;
        if (!same_row && (doc_id < check->numbered || collides(check, docs, d, key, mix_id)))
            trp_notice_once("different documents have the same doc_id, such as %" PRId64
                            ", as in files that were numbered one by one, or in a stream made of "
                            "packed rows; to have the documents numbered anew, pass the input "
                            "through tensor-cat --json | jq -c 'del(.doc_id)'",
                            doc_id);
    }
}

void trp_collision_check_free(trp_collision_check *check)
{
    trp_hash_map_free(&check->fingerprints);
}

void trp_warn_if_named_twice(trp_strings paths)
{
    trp_hash_map seen = {0};
    struct stat file;
    for (size_t i = 0; i < paths.count; i++) {
        if (stat(paths.at[i], &file) < 0)
            continue;
        uint64_t key = trp_splitmix(trp_splitmix(0, file.st_dev), file.st_ino);
        if ((*trp_hash_map_at(&seen, key + !key))++)
            trp_notice_once(
                "%s is named more than once, so copies of a document may share a batch; "
                "doc-mix --epochs or --weights repeats documents and keeps them apart",
                paths.at[i]);
    }
    trp_hash_map_free(&seen);
}
