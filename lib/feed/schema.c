#include "feed/schema.h"

#include "base/notice.h"
#include "record/identity.h"
#include "record/vocab.h"

enum { MAX_NAMED = 8 };

static const char *const vocab_keys[] = {"vocab_size", "pad_id", "mask_id", "special_ids", NULL};

typedef enum { ZEROS, ONES, IDS } filling;
static const char *const filling_names[] = {"zeros", "ones", "their ids"};

static filling filling_of(const char *name)
{
    static const filling known[TRP_KNOWN_FIELDS] = {[TRP_LABELS] = IDS,
                                                    [TRP_LOSS_MASK] = ONES,
                                                    [TRP_COMPLETION_MASK] = ONES,
                                                    [TRP_ASSISTANT_MASKS] = ONES,
                                                    [TRP_LOSS_WEIGHTS] = ONES};
    int field = trp_choice(trp_field_names, name);
    return field < 0 ? ZEROS : known[field];
}

void trp_schema_fill(const trp_schema_field *field, void *to, const int32_t *ids, size_t n)
{
    filling how = filling_of(field->name);
    if (how == IDS)
        memcpy(to, ids, n * sizeof *ids);
    else if (how == ONES)
        trp_fill(to, field->dtype, 1, 0, n);
    else
        memset(to, 0, n * trp_dtype_size(field->dtype));
}

size_t trp_schema_find(const trp_schema *schema, const char *name)
{
    size_t f = 0;
    while (f < schema->count && !trp_same(schema->fields[f].name, name))
        f++;
    return f;
}

static trp_dtype common_type(trp_dtype a, trp_dtype b)
{
    if (a == b)
        return a;
    if (trp_dtype_is_int(a) && trp_dtype_is_int(b))
        return TRP_I64;
    return a == TRP_F64 || b == TRP_F64 ? TRP_F64 : TRP_F32;
}

int trp_schema_add_fields(trp_schema *schema, const trp_record *docs, trp_error *err)
{
    bool later = schema->count > 0;
    for (size_t f = 0; f < schema->count; f++)
        schema->fields[f].partial |= !trp_record_find(docs, schema->fields[f].name);
    for (const trp_tensor *t = docs->tensors; t < docs->tensors + docs->count; t++) {
        size_t f = trp_schema_find(schema, t->name);
        if (f == TRP_MAX_FIELDS)
            return trp_fail(err, "more per-token fields in all than the limit of %d",
                            TRP_MAX_FIELDS);
        if (f == schema->count)
            schema->fields[schema->count++] =
                (trp_schema_field){.name = trp_arena_text(&schema->arena, t->name),
                                   .dtype = t->dtype,
                                   .partial = later};
        schema->fields[f].dtype = f ? common_type(schema->fields[f].dtype, t->dtype) : TRP_I32;
    }
    schema->some_bytes |= docs->docs.bytes != NULL;
    schema->some_without_bytes |= !docs->docs.bytes;
    return 0;
}

static int add_vocab(trp_schema *schema, const trp_meta *meta, trp_error *err)
{
    trp_vocab vocab = TRP_NO_VOCAB;
    trp_arena_reset(&schema->scratch);
    if (trp_vocab_complete(&vocab, meta, &schema->scratch, err) < 0)
        return -1;
    /* Printed anew, so that the order of the special ids and the spelling of numbers do not count.
     */
    trp_meta plain = trp_vocab_to_meta(&vocab, &schema->scratch);
    for (const char *const *key = vocab_keys; *key; key++) {
        const char *old = trp_meta_get(&schema->vocab, *key), *now = trp_meta_get(&plain, *key);
        if (!trp_meta_get(meta, *key))
            continue;
        if (!old)
            trp_meta_set(&schema->vocab, *key, trp_arena_text(&schema->arena, now), &schema->arena);
        else if (!trp_same(old, now))
            return trp_fail(err,
                            "meta.%s is %.80s, but %.80s in earlier documents: different "
                            "vocabularies cannot be mixed; give tok-encode one --tokenizer for all",
                            *key, now, old);
    }
    return 0;
}

static void note_lost(trp_schema *schema, const char *key)
{
    for (size_t i = 0; i < schema->lost.count; i++)
        if (trp_same(schema->lost.at[i], key))
            return;
    if (schema->lost.count <= MAX_NAMED && trp_choice(vocab_keys, key) < 0 &&
        trp_choice(trp_mix_keys, key) < 0 && !trp_same(key, "splittable"))
        trp_strings_add(&schema->lost, trp_arena_text(&schema->arena, key), &schema->arena);
}

static bool agree(const trp_meta *a, const trp_meta *b, const char *key)
{
    return trp_same(trp_meta_get(a, key), trp_meta_get(b, key));
}

static void note_differences(trp_schema *schema, const trp_meta *keys, const trp_meta *other)
{
    for (size_t i = keys->count; i-- > 0;)
        if (!agree(keys, other, keys->members[i].key))
            note_lost(schema, keys->members[i].key);
}

/* In one pass, as removing each key by itself would take quadratic time. */
static void drop_differences(trp_meta *shared, const trp_meta *meta)
{
    size_t kept = 0;
    for (size_t i = 0; i < shared->count; i++) {
        struct trp_member member = shared->members[i];
        if (agree(&(trp_meta){&member, 1}, meta, member.key))
            shared->members[kept++] = member;
    }
    shared->count = kept;
}

int trp_schema_add(trp_schema *schema, const trp_record *docs, trp_error *err)
{
    bool first = !schema->count;
    if (first)
        schema->shared = trp_meta_copy(&docs->meta, &schema->arena);
    schema->some_splittable |= trp_meta_is_true(&docs->meta, "splittable");
    schema->some_prompts |= trp_documents_have_prompts(docs);
    if (first || !trp_meta_equal(&schema->shared, &docs->meta)) {
        if (add_vocab(schema, &docs->meta, err) < 0)
            return -1;
        note_differences(schema, &schema->shared, &docs->meta);
        note_differences(schema, &docs->meta, &schema->shared);
        drop_differences(&schema->shared, &docs->meta);
    }
    return trp_schema_add_fields(schema, docs, err);
}

void trp_schema_report_fields(const trp_schema *schema)
{
    for (const trp_schema_field *f = schema->fields; f < schema->fields + schema->count; f++) {
        filling how = filling_of(f->name);
        bool labels = how != ZEROS && !trp_same(f->name, trp_field_names[TRP_LOSS_WEIGHTS]);
        if (f->partial)
            trp_notice("documents without %s get %s for it%s", f->name, filling_names[how],
                       labels && !trp_schema_is_splittable(schema)
                           ? ", so pack-collate needs --overlong to split them"
                           : "");
    }
}

static void report(const trp_schema *schema, bool named)
{
    for (size_t i = 0; i < schema->lost.count; i++) {
        const char *key = schema->lost.at[i];
        bool dataset = trp_same(key, "dataset");
        if (i == MAX_NAMED)
            trp_notice("more keys of meta differ between documents, and are left out");
        else if (!dataset || !named)
            trp_notice("meta.%s differs between documents, and is left out%s", key,
                       dataset ? "; --dataset names the mix" : "");
    }
    trp_schema_report_fields(schema);
    if (schema->some_bytes && schema->some_without_bytes)
        trp_notice("only some documents have bytes, so it is left out");
}

trp_meta trp_schema_finish(trp_schema *schema, const char *dataset)
{
    report(schema, dataset != NULL);
    trp_meta meta = trp_meta_copy(&schema->shared, &schema->arena);
    for (const char *const *key = vocab_keys; *key; key++)
        if (!trp_meta_get(&meta, *key))
            trp_meta_set(&meta, *key, trp_meta_get(&schema->vocab, *key), &schema->arena);
    if (trp_schema_is_splittable(schema))
        trp_meta_set(&meta, "splittable", "true", &schema->arena);
    if (dataset)
        trp_meta_set_text(&meta, "dataset", dataset, &schema->arena);
    return meta;
}

void trp_schema_free(trp_schema *schema)
{
    trp_arena_free(&schema->arena);
    trp_arena_free(&schema->scratch);
}
