#include "dna/prep.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/pool.h"
#include "base/random.h"
#include "dna/strand.h"
#include "record/identity.h"
#include "record/vocab.h"

#define ASCII_ADVICE                                                                               \
    "dna-prep needs ids that are ASCII, as from tok-encode --tokenizer bytes or BioNeMo's "        \
    "nucleotide tokenizers"

enum { ASCII = 128, MAX_VOCAB = 512 }; /* BioNeMo pads its 256 ids to 512 */
enum { CONTROL_IDS = 4 };              /* BioNeMo's EOS, PAD, BOS and UNK */
enum { TASK_TOKENS = 1 << 20, SAMPLE_TOKENS = 4096 };

/* The work on one record. */
typedef struct {
    trp_dna_prep *prep;
    trp_dna_tokens dna;
    trp_record *out;
    int64_t tokens;
    uint8_t first_letter; /* all ids from this one to the end of ASCII are letters */
    _Atomic bool too_high;
} preparation;

static int read_vocab(preparation *p, trp_arena *arena, trp_error *err)
{
    trp_vocab vocab = TRP_NO_VOCAB;
    if (trp_vocab_complete(&vocab, &p->dna.in->meta, arena, err) < 0)
        return -1;
    if (vocab.size != TRP_UNSET && (vocab.size < ASCII || vocab.size > MAX_VOCAB))
        return trp_fail(err, "meta.vocab_size is %" PRId64 "; " ASCII_ADVICE, vocab.size);
    memset(p->dna.kinds, TRP_DNA_INVALID, ' ');
    memset(p->dna.kinds, TRP_DNA_SPECIAL, CONTROL_IDS);
    p->dna.kinds['\t'] = p->dna.kinds['\n'] = p->dna.kinds['\r'] = TRP_DNA_LETTER;
    /* Only a vocabulary of bytes shows that ids above ASCII are UTF-8, as in a species' name. */
    memset(p->dna.kinds + ASCII, vocab.size == TRP_UNSET ? TRP_DNA_INVALID : TRP_DNA_LETTER,
           256 - ASCII);
    p->first_letter = ' ';
    for (size_t i = 0; i <= vocab.special_ids.count; i++) {
        int64_t id = i < vocab.special_ids.count ? vocab.special_ids.at[i] : p->prep->eos_id;
        if (id < 0 || id > UINT8_MAX)
            continue;
        p->dna.kinds[id] = TRP_DNA_SPECIAL;
        if (id < ASCII)
            p->first_letter = (uint8_t)TRP_MAX(p->first_letter, id + 1);
    }
    return 0;
}

static trp_dna_range range_of(const preparation *p, size_t task)
{
    int64_t first = (int64_t)task * TASK_TOKENS;
    return (trp_dna_range){first, TRP_MIN(first + TASK_TOKENS, p->tokens)};
}

static void run_tasks(preparation *p, trp_task *work)
{
    trp_pool_run((size_t)trp_divide_up(p->tokens, TASK_TOKENS), work, p);
}

static void narrow_ids(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    preparation *p = context;
    const trp_tensor *ids = p->dna.in->tensors;
    trp_dna_range range = range_of(p, task);
    int32_t wide[2048], seen = 0;
    for (int64_t at = range.first, n; at < range.end; at += n) {
        n = TRP_MIN((int64_t)TRP_COUNT(wide), range.end - at);
        trp_convert(wide, TRP_I32,
                    (const char *)ids->data + (size_t)at * trp_dtype_size(ids->dtype), ids->dtype,
                    (size_t)n);
        uint8_t *text = p->dna.text + at;
        for (int64_t t = 0; t < n; t++) {
            text[t] = (uint8_t)wide[t];
            seen |= wide[t];
        }
    }
    if (seen >> 8)
        p->too_high = true;
}

static int refuse(const preparation *p, int64_t token, size_t *bad_index, trp_error *err)
{
    *bad_index = trp_document_of_token(&p->dna.in->docs, token);
    return trp_fail(err, "input_ids[%" PRId64 "] is %" PRId64 "; " ASCII_ADVICE,
                    token - p->dna.in->docs.offsets[*bad_index],
                    trp_int_at(p->dna.in->tensors->data, p->dna.in->tensors->dtype, (size_t)token));
}

static int read_ids(preparation *p, size_t *bad_index, trp_arena *arena, trp_error *err)
{
    const trp_tensor *given = p->dna.in->tensors;
    p->out->tensors->dtype = TRP_U8;
    p->dna.text = trp_tensor_alloc(p->out->tensors, arena);
    run_tasks(p, narrow_ids);
    for (int64_t t = 0; p->too_high; t++)
        if (trp_int_at(given->data, given->dtype, (size_t)t) != p->dna.text[t])
            return refuse(p, t, bad_index, err);
    return 0;
}

/* Proteins, or bytes with an offset as in ByT5, have ids that are ASCII too. */
static void warn_unless_dna(const preparation *p)
{
    trp_dna_prep *prep = p->prep;
    for (int64_t t = 0; t < p->tokens && prep->sampled < SAMPLE_TOKENS; t++) {
        prep->sampled_bases += strchr("acgtun", p->dna.text[t] | 32) != NULL;
        prep->sampled_uracils += (p->dna.text[t] | 32) == 'u';
        if (++prep->sampled < SAMPLE_TOKENS)
            continue;
        if (prep->sampled_bases < SAMPLE_TOKENS / 2)
            trp_notice("most of the first %d tokens are not A, C, G, T, U or N in ASCII; is this "
                       "DNA, and one id for each letter?",
                       SAMPLE_TOKENS);
        else if (prep->sampled_uracils > SAMPLE_TOKENS / 16 &&
                 (p->dna.options->acgt_only || p->dna.options->reverse_complement > 0))
            trp_notice("this seems to be RNA, but --acgt-only takes no loss on U, and "
                       "--reverse-complement writes T; turn U into T first: sed '/^>/!y/Uu/Tt/'");
    }
}

/* The place of the next token that is no letter, else end. */
static int64_t skip_letters(const preparation *p, int64_t at, int64_t end)
{
    enum { BLOCK = 64 };
    const uint8_t *text = p->dna.text, first = p->first_letter;
    while (at < end) {
        uint8_t other = end - at < BLOCK;
        for (int i = 0; end - at >= BLOCK && i < BLOCK; i++)
            other |= (uint8_t)(text[at + i] - first) >= (uint8_t)(ASCII - first);
        int64_t next = TRP_MIN(at + BLOCK, end);
        for (; other && at < next; at++)
            if (p->dna.kinds[text[at]] != TRP_DNA_LETTER)
                return at;
        at = next;
    }
    return end;
}

static bool is_reversed(const trp_dna_options *o, int64_t place)
{
    uint64_t key = trp_splitmix((uint64_t)o->seed, TRP_SEED_REVERSE_COMPLEMENT);
    return (double)(trp_splitmix(key, (uint64_t)place) >> 11) < o->reverse_complement * 0x1p53;
}

/* Whether the segment has no bar, and is taken for part of a tag only for an odd letter. */
static bool is_tag_without_punctuation(const uint8_t *text, trp_dna_range segment,
                                       const trp_dna_range *tags, size_t count)
{
    size_t length = (size_t)(segment.end - segment.first);
    const uint8_t *from = text + segment.first;
    return count == 1 && tags->first == segment.first && tags->end == segment.end &&
           !memchr(from, '|', length) && !memchr(from, '_', length) && !memchr(from, ';', length);
}

/* A segment is what lies between a document's special tokens. */
static void prepare_segment(preparation *p, trp_dna_range segment, bool reversed)
{
    trp_buf *all = &p->prep->tags;
    size_t before = TRP_LENGTH(*all, trp_dna_range);
    if (segment.first == segment.end || !(reversed || p->dna.options->mask_tags))
        return;
    trp_find_tags(p->dna.text, segment, all);
    trp_buf_room(all, 0); /* so that the list is not NULL */
    const trp_dna_range *tags = TRP_ITEMS(*all, trp_dna_range) + before;
    size_t count = TRP_LENGTH(*all, trp_dna_range) - before;
    bool guessed = is_tag_without_punctuation(p->dna.text, segment, tags, count);
    if (guessed && p->dna.options->mask_tags)
        trp_notice_once("--mask-tags takes a short sequence with a character that is no IUPAC code "
                        "for a piece of a tag, as Evo 2 does, and masks all of it");
    if (reversed)
        trp_reverse_complement(p->out, segment, tags, guessed ? 0 : count);
}

static int prepare_segments(preparation *p, size_t *bad_index, trp_error *err)
{
    const trp_doc_table *docs = &p->dna.in->docs;
    p->prep->tags.size = 0;
    for (size_t d = 0; d < docs->count; d++) {
        bool reversed = is_reversed(p->dna.options, p->prep->documents++);
        for (int64_t at = docs->offsets[d], end = docs->offsets[d + 1]; at < end;) {
            int64_t stop = skip_letters(p, at, end);
            if (stop < end && p->dna.kinds[p->dna.text[stop]] == TRP_DNA_INVALID)
                return refuse(p, stop, bad_index, err);
            prepare_segment(p, (trp_dna_range){at, stop}, reversed);
            at = stop + 1;
        }
    }
    return 0;
}

/* A field's data, for writing: a copy of the documents' own, or else new and unwritten. */
static void *writable(preparation *p, const char *name, trp_dtype dtype, trp_arena *arena)
{
    trp_tensor *field = trp_record_find(p->out, name);
    if (!field) {
        trp_tensor added = {name, dtype, 1, {p->tokens}};
        void *data = trp_tensor_alloc(&added, arena);
        trp_record_append(p->out, added, arena);
        return data;
    }
    if (field->data == trp_record_find(p->dna.in, name)->data)
        field->data = trp_arena_copy(arena, field->data, trp_tensor_bytes(field));
    return (void *)field->data;
}

static void add_fields(preparation *p, trp_arena *arena)
{
    const trp_dna_options *o = p->dna.options;
    if (trp_record_find(p->dna.in, "labels"))
        p->dna.labels = writable(p, "labels", TRP_I32, arena);
    else if (o->uppercase == TRP_UPPERCASE_LABELS || o->uppercase == TRP_UPPERCASE_INPUTS)
        p->dna.new_labels = writable(p, "labels", TRP_U8, arena);
    if (o->mask_tags || o->acgt_only)
        p->dna.mask = writable(p, "loss_mask", TRP_BOOL, arena);
    if (o->weighs_lowercase)
        p->dna.weights = writable(p, "loss_weights", TRP_F32, arena);
}

static void write_targets(void *context, size_t task, int thread_id)
{
    (void)thread_id;
    const preparation *p = context;
    trp_dna_write_targets(&p->dna, range_of(p, task));
}

static void mask_tags(const preparation *p)
{
    const trp_dna_range *tags = TRP_ITEMS(p->prep->tags, trp_dna_range);
    for (size_t i = 0; i < TRP_LENGTH(p->prep->tags, trp_dna_range); i++)
        memset(p->dna.mask + tags[i].first, 0, (size_t)(tags[i].end - tags[i].first));
}

static void put_meta(const preparation *p, trp_arena *arena)
{
    trp_meta *meta = &p->out->meta;
    double chance = p->dna.options->reverse_complement;
    if (trp_documents_labelled(p->out) && !trp_documents_have_prompts(p->dna.in))
        trp_meta_set(meta, "splittable", "true", arena);
    if (chance > 0 && chance < 1 && trp_mix_meta_read(meta).repeats != TRP_UNSET)
        trp_meta_set(meta, "augmented", "true", arena);
}

int trp_dna_prepare(trp_dna_prep *prep, const trp_record *docs, trp_record *prepared,
                    size_t *bad_index, trp_arena *arena, trp_error *err)
{
    *prepared = trp_record_view(docs, arena);
    *bad_index = 0;
    preparation p = {.prep = prep,
                     .dna = {.options = prep->options, .in = docs},
                     .out = prepared,
                     .tokens = docs->tensors->shape[0]};
    if (read_vocab(&p, arena, err) < 0 || read_ids(&p, bad_index, arena, err) < 0)
        return -1;
    warn_unless_dna(&p);
    for (size_t f = 1; p.dna.options->reverse_complement > 0 && f < docs->count; f++)
        writable(&p, docs->tensors[f].name, docs->tensors[f].dtype, arena);
    if (prepare_segments(&p, bad_index, err) < 0)
        return -1;
    add_fields(&p, arena);
    if (prepared->count > TRP_MAX_FIELDS)
        return trp_fail(err, "more per-token fields than the limit of %d", TRP_MAX_FIELDS);
    run_tasks(&p, write_targets);
    if (p.dna.options->mask_tags)
        mask_tags(&p);
    put_meta(&p, arena);
    return 0;
}

void trp_dna_prep_free(trp_dna_prep *prep)
{
    trp_buf_free(&prep->tags);
}
