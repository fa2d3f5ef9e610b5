/* tok-encode: divides the entries of the inputs among threads, and writes their documents. */
#include <inttypes.h>

#include "base/notice.h"
#include "base/pool.h"
#include "corpus/folder.h"
#include "corpus/text_fields.h"
#include "record/doc_fields.h"
#include "record/identity.h"
#include "run/encode_chat.h"
#include "run/encode_job.h"
#include "run/outputs.h"

/* Bytes of input in a task. Short tasks wait more to write in order; long ones leave threads idle.
 */
enum { MIN_TASK_BYTES = 32 << 10, MAX_TASK_BYTES = 256 << 10, TASKS_PER_THREAD = 8 };

/* How many of the records that --on-error skip leaves out are named, and in how many bytes each. */
enum { NAMED_SKIPS = 3, SKIP_TEXT = 500, NAMED_FILES = 10 };

/* One thread's documents, on their way to the writer. */
typedef struct {
    _Alignas(64) trp_entry_encoder encoder; /* its losses are those of all tasks */
    trp_buf offsets, bytes;                 /* int64_t */
    trp_buf doc_ids;    /* int64_t: each document's index among the records of all inputs */
    trp_buf doc_fields; /* const char *; empty if the documents have none */
    int64_t good_records;
    trp_buf skips; /* trp_error: the task's first skipped records */
    trp_text_fields kept;
    trp_arena arena;
    bool failed;
    trp_error error;
} worker;

typedef struct {
    const trp_encode_job *job;
    const trp_tokenizer *tokenizer;
    trp_chat_encoder chat;
    trp_text_options text_options;
    trp_meta meta;
    trp_writer *writer;
    trp_text_file file;
    const trp_text_entry *entries;
    trp_buf task_starts; /* size_t: each task's first entry, then their count */
    worker *workers;
    int64_t records;      /* of the files before this one */
    int64_t good_records; /* whose documents are written */
    size_t named_skips;
    trp_buf skips;           /* the text that names them */
    size_t unreadable_files; /* in which every record was skipped */
    trp_buf unreadable_names;
    trp_error *err;
} encoder;

static const char *with_group_fields(const char *kept, int64_t group, int64_t choice,
                                     int64_t choice_chars, trp_arena *arena)
{
    trp_meta fields = trp_doc_fields_parse(kept ? kept : "{}", arena);
    const int64_t values[] = {
        [TRP_GROUP] = group, [TRP_CHOICE] = choice, [TRP_CHOICE_CHARS] = choice_chars};
    for (size_t i = 0; i < TRP_COUNT(values); i++)
        trp_meta_set(&fields, trp_choice_field_names[i],
                     trp_arena_printf(arena, "%" PRId64, values[i]), arena);
    return trp_doc_fields_text(&fields, arena);
}

/* Lists the documents that an entry has just given, with their fields. */
static void list_documents(const encoder *e, worker *w, const trp_text_entry *entry)
{
    const trp_encoded_document *documents = TRP_ITEMS(w->encoder.documents, trp_encoded_document);
    int64_t place = e->records + entry->number;
    const char *kept =
        e->job->keep.count ? TRP_ITEMS(w->kept.texts, const char *)[w->good_records] : NULL;
    for (size_t i = 0; i < TRP_LENGTH(w->encoder.documents, trp_encoded_document); i++) {
        const char *fields = kept;
        if (e->job->choices.count)
            fields =
                with_group_fields(kept, place, (int64_t)i, documents[i].choice_chars, &w->arena);
        if (fields)
            trp_buf_add(&w->doc_fields, &fields, sizeof fields);
        trp_buf_add(&w->offsets, &documents[i].stop, sizeof(int64_t));
        trp_buf_add(&w->bytes, &documents[i].bytes, sizeof(int64_t));
        trp_buf_add(&w->doc_ids, &place, sizeof place);
    }
    w->good_records++;
}

/* Adds all of an entry's documents to the worker's, or none. */
static int encode_entry(encoder *e, worker *w, const trp_text_entry *entry)
{
    trp_entry_encoder *to = &w->encoder;
    size_t ids_before = to->ids.size, mask_before = to->mask.size;
    trp_token_losses losses_before = to->losses;
    to->documents.size = 0;
    int rc = e->job->chat            ? trp_encode_chat(&e->chat, to, entry, &w->error)
             : e->job->choices.count ? trp_encode_choices(to, entry, &w->error)
                                     : trp_encode_text(to, entry, &w->error);
    if (rc < 0 ||
        (e->job->keep.count && trp_text_fields_add(&w->kept, &e->file, entry, &w->error) < 0)) {
        to->ids.size = ids_before;
        to->mask.size = mask_before;
        to->losses = losses_before;
        return -1;
    }
    list_documents(e, w, entry);
    return 0;
}

/* Completes the worker's error, and either notes it as a skip or fails the task with it. */
static void reject_entry(const encoder *e, worker *w, const trp_text_entry *entry)
{
    bool damaged = trp_text_is_damaged(&e->file, entry, &w->error);
    trp_text_add_location(&e->file, entry, &w->error);
    w->failed = damaged || e->job->on_error != TRP_ON_ERROR_SKIP;
    if (w->failed && !damaged) {
        trp_error cause = w->error;
        trp_error_set(&w->error, cause.status, "%s; --on-error skip leaves out such records",
                      cause.message);
    }
    if (!w->failed && TRP_LENGTH(w->skips, trp_error) < NAMED_SKIPS)
        trp_buf_add(&w->skips, &w->error, sizeof w->error);
}

static void encode_entries(void *context, size_t task, int thread_id)
{
    encoder *e = context;
    worker *w = &e->workers[thread_id];
    const trp_text_entry *first = e->entries + TRP_ITEMS(e->task_starts, size_t)[task];
    const trp_text_entry *stop = e->entries + TRP_ITEMS(e->task_starts, size_t)[task + 1];
    w->encoder.ids.size = w->encoder.mask.size = w->offsets.size = w->bytes.size = 0;
    w->doc_ids.size = w->doc_fields.size = w->skips.size = 0;
    w->good_records = 0;
    trp_text_fields_clear(&w->kept);
    trp_arena_reset(&w->arena);
    trp_buf_room(&w->encoder.ids, 0);
    trp_buf_add(&w->offsets, &(int64_t){0}, sizeof(int64_t));
    w->failed = e->job->chat && trp_encode_render(&e->chat, &w->encoder, first,
                                                  (size_t)(stop - first), &w->error) < 0;
    for (const trp_text_entry *entry = first; entry < stop && !w->failed; entry++)
        if (encode_entry(e, w, entry) < 0)
            reject_entry(e, w, entry);
}

/* A doc_id is implied by the document's position in the stream until a record has been skipped;
 * from then on it is written. In groups it stays implied, as the field group has the place. */
static int write_documents(encoder *e, const trp_record *docs, const int64_t *doc_ids)
{
    size_t count = docs->docs.count, implied = 0;
    while (implied < count && doc_ids[implied] == e->good_records + (int64_t)implied)
        implied++;
    if (implied == count || e->job->choices.count)
        return trp_writer_put(e->writer, docs, e->err);
    trp_arena arena = {0};
    trp_record before = trp_documents_slice(docs, 0, implied, &arena);
    trp_record after = trp_documents_slice(docs, implied, count - implied, &arena);
    after.docs.doc_id = doc_ids + implied;
    int rc = trp_writer_put(e->writer, &before, e->err);
    if (rc == 0)
        rc = trp_writer_put(e->writer, &after, e->err);
    trp_arena_free(&arena);
    return rc;
}

/* The documents before a bad one are written too, or the division into tasks would show. */
static int write_entries(void *context, size_t task, int thread_id)
{
    (void)task;
    encoder *e = context;
    worker *w = &e->workers[thread_id];
    trp_doc_table index = {.count = TRP_LENGTH(w->bytes, int64_t),
                           .offsets = TRP_ITEMS(w->offsets, int64_t),
                           .bytes = TRP_ITEMS(w->bytes, int64_t),
                           .fields = TRP_ITEMS(w->doc_fields, const char *)};
    int64_t tokens = index.offsets[index.count];
    const char *mask_name = trp_encode_mask_name(e->job);
    trp_tensor fields[] = {{"input_ids", TRP_I32, 1, {tokens}, w->encoder.ids.data},
                           {mask_name, TRP_BOOL, 1, {tokens}, w->encoder.mask.data}};
    trp_record docs = {
        .tensors = fields, .count = mask_name ? 2 : 1, .meta = e->meta, .docs = index};
    if (e->job->chat)
        trp_chat_encoder_warn(&e->chat, thread_id);
    if (write_documents(e, &docs, TRP_ITEMS(w->doc_ids, int64_t)) < 0)
        return -1;
    e->good_records += w->good_records;
    for (size_t i = 0; i < TRP_LENGTH(w->skips, trp_error) && e->named_skips < NAMED_SKIPS; i++)
        trp_buf_printf(&e->skips, "%s[%.*s]", e->named_skips++ ? " " : "", SKIP_TEXT,
                       TRP_ITEMS(w->skips, trp_error)[i].message);
    if (w->failed)
        *e->err = w->error;
    return w->failed ? -1 : 0;
}

static void split_into_tasks(encoder *e, size_t count)
{
    size_t share = e->entries[count - 1].stop / (TASKS_PER_THREAD * (size_t)trp_pool_threads());
    size_t bytes = TRP_MIN(TRP_MAX(share, MIN_TASK_BYTES), MAX_TASK_BYTES);
    e->task_starts.size = 0;
    for (size_t i = 0, first = 0; i <= count; i++) {
        if (i && i < count && e->entries[i].start - e->entries[first].start < bytes)
            continue;
        first = i;
        trp_buf_add(&e->task_starts, &first, sizeof first);
    }
}

static int encode_file(encoder *e, const char *path)
{
    size_t count;
    int64_t good_before = e->good_records;
    int rc = trp_text_open(&e->file, path, e->text_options, e->err);
    if (rc == 0)
        rc = trp_text_fields_check(&e->file, e->err);
    bool empty = e->file.format != TRP_ROWS && !e->file.source.size; /* opening has warned */
    while (rc >= 0 && (rc = trp_text_next(&e->file, &e->entries, &count, e->err)) > 0) {
        split_into_tasks(e, count);
        rc = trp_pool_ordered(TRP_LENGTH(e->task_starts, size_t) - 1, encode_entries, write_entries,
                              e);
    }
    if (rc == 0 && !e->file.count && !empty)
        trp_notice("%s: the file holds no documents", e->file.source.name);
    if (rc == 0 && e->file.count && e->good_records == good_before &&
        e->unreadable_files++ < NAMED_FILES)
        trp_buf_printf(&e->unreadable_names, "%s%s", e->unreadable_files > 1 ? ", " : "",
                       e->file.source.name);
    e->records += e->file.count;
    trp_text_close(&e->file);
    return rc;
}

static bool knows_letter(const trp_tokenizer *tokenizer, char letter)
{
    trp_buf ids = {0};
    trp_token_losses losses = {0};
    trp_error err;
    int rc = trp_tokenize(tokenizer, (trp_specials){0}, &letter, 1, 0, &ids, &losses, &err);
    trp_buf_free(&ids);
    return rc >= 0 && !losses.unknown;
}

static void warn_of_lost_text(const trp_tokenizer *tokenizer, const worker *workers, size_t threads)
{
    int64_t unknown = 0, dropped = 0;
    for (const worker *w = workers; w < workers + threads; w++) {
        unknown += w->encoder.losses.unknown;
        dropped += w->encoder.losses.dropped;
    }
    if (unknown)
        trp_notice("tokens that the tokenizer does not know: %" PRId64 "%s", unknown,
                   knows_letter(tokenizer, 'A') && !knows_letter(tokenizer, 'a')
                       ? "; it has no lower case, so upper-case any such sequences"
                       : "");
    if (dropped)
        trp_notice("characters dropped, as the tokenizer has no id for them: %" PRId64, dropped);
}

static int report_lacking_fields(const encoder *e, size_t threads)
{
    int64_t lacking[TRP_MAX_KEPT] = {0};
    for (const worker *w = e->workers; w < e->workers + threads; w++)
        for (size_t i = 0; i < e->job->keep.count; i++)
            lacking[i] += w->kept.lacking[i];
    return trp_text_fields_report(e->job->keep, lacking, e->good_records, e->err);
}

static int report_skips(encoder *e)
{
    if (!e->good_records)
        return trp_fail(e->err,
                        "every record is bad: %" PRId64 " of %" PRId64 ", beginning with %s",
                        e->records, e->records, trp_buf_text(&e->skips));
    trp_notice("bad records skipped: %" PRId64 " of %" PRId64 ", beginning with %s",
               e->records - e->good_records, e->records, trp_buf_text(&e->skips));
    if (e->unreadable_files)
        trp_notice("files in which every record is bad: %zu (%s%s)", e->unreadable_files,
                   trp_buf_text(&e->unreadable_names),
                   e->unreadable_files > NAMED_FILES ? ", ..." : "");
    return 0;
}

static int encode_inputs(encoder *e, trp_strings files)
{
    const trp_encode_job *job = e->job;
    size_t threads = (size_t)trp_pool_threads();
    if (!job->chat)
        trp_tokenizer_warn_of_settings(e->tokenizer, job->specials);
    else if (trp_chat_encoder_open(&e->chat, job, e->tokenizer, e->err) < 0)
        return -1;
    trp_warn_if_named_twice(files);
    trp_inputs inputs = trp_inputs_new(files, 0);
    int rc = 0;
    for (const char *path; rc >= 0 && (rc = trp_inputs_next(&inputs, &path, e->err)) > 0;)
        rc = encode_file(e, path);
    trp_inputs_free(&inputs);
    if (rc < 0)
        return -1;
    warn_of_lost_text(e->tokenizer, e->workers, threads);
    if (job->chat)
        trp_chat_encoder_report(&e->chat, job->specials.split || e->tokenizer->split_special);
    return e->named_skips && report_skips(e) < 0 ? -1 : report_lacking_fields(e, threads);
}

static void free_worker(worker *w)
{
    trp_buf *buffers[] = {&w->offsets, &w->bytes, &w->doc_ids, &w->doc_fields, &w->skips};
    for (size_t i = 0; i < TRP_COUNT(buffers); i++)
        trp_buf_free(buffers[i]);
    trp_entry_encoder_free(&w->encoder);
    trp_text_fields_free(&w->kept);
    trp_arena_free(&w->arena);
}

static int encode_all(const trp_io *io, const trp_encode_job *job, const trp_tokenizer *tokenizer,
                      trp_error *err)
{
    encoder e = {.job = job, .tokenizer = tokenizer, .err = err};
    trp_arena arena = {0};
    trp_vocab vocab = e.tokenizer->vocab;
    vocab.dataset = job->dataset;
    e.meta = trp_vocab_to_meta(&vocab, &arena);
    e.text_options = trp_encode_text_options(job, tokenizer, &arena);
    e.workers = trp_arena_zeroed(&arena, (size_t)trp_pool_threads(), sizeof *e.workers);
    for (int i = 0; i < trp_pool_threads(); i++)
        e.workers[i].encoder = (trp_entry_encoder){job, tokenizer, &e.file, .thread_id = i};

    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    e.writer = outputs.writers[0];
    if (rc >= 0)
        rc = encode_inputs(&e, io->files);

    trp_chat_encoder_close(&e.chat);
    for (int i = 0; i < trp_pool_threads(); i++)
        free_worker(&e.workers[i]);
    trp_buf_free(&e.task_starts);
    trp_buf_free(&e.skips);
    trp_buf_free(&e.unreadable_names);
    trp_arena_free(&arena);
    return trp_outputs_close(&outputs, rc, NULL, err);
}

int trp_run_encode(const trp_io *io, const trp_encode_job *job, trp_error *err)
{
    const trp_tokenizer *tokenizer;
    if (trp_tokenizer_open(&tokenizer, job->tokenizer, false, err) < 0)
        return -1;
    int rc = trp_encode_check_job(job, tokenizer, err);
    if (rc == 0)
        rc = encode_all(io, job, tokenizer, err);
    trp_tokenizer_close(tokenizer);
    return rc;
}
