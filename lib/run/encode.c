#include <inttypes.h>

#include "base/notice.h"
#include "base/pool.h"
#include "corpus/folder.h"
#include "corpus/text_fields.h"
#include "record/identity.h"
#include "run/outputs.h"

/* Bytes of input in a task. Short tasks wait more to write in order; long ones leave threads idle.
 */
enum { MIN_TASK_BYTES = 32 << 10, MAX_TASK_BYTES = 256 << 10, TASKS_PER_THREAD = 8 };

/* How many of the records that --on-error skip leaves out are named, and in how many bytes each. */
enum { NAMED_SKIPS = 3, SKIP_TEXT = 500, NAMED_FILES = 10 };

/* One thread's documents, on their way to the writer. */
typedef struct {
    _Alignas(64) trp_buf text;
    trp_buf scratch, ids, offsets, bytes, prompt_ids, completion_mask;
    trp_token_losses losses; /* of all its tasks */
    trp_buf doc_ids;         /* int64_t: each document's index among the records of all inputs */
    trp_buf skips;           /* trp_error: the task's first skipped records */
    trp_text_fields fields;
    bool failed;
    trp_error error;
} worker;

typedef struct {
    const trp_encode_job *job;
    const trp_tokenizer *tokenizer;
    trp_meta meta;
    trp_writer *writer;
    trp_text_file file;
    const trp_text_entry *entries;
    trp_buf task_starts; /* size_t: each task's first entry, then their count */
    worker *workers;
    int64_t records;   /* of the files before this one */
    int64_t documents; /* written */
    size_t named_skips;
    trp_buf skips;           /* the text that names them */
    size_t unreadable_files; /* in which every record was skipped */
    trp_buf unreadable_names;
    trp_error *err;
} encoder;

/* As in TRL, the completion starts at the first id that the prompt alone does not give. */
static int mask_prompt(const encoder *e, worker *w, size_t prompt_size, int thread_id)
{
    trp_specials specials = e->job->specials;
    specials.eos = false;
    w->prompt_ids.size = 0;
    if (trp_tokenize(e->tokenizer, specials, w->text.data, prompt_size, thread_id, &w->prompt_ids,
                     &(trp_token_losses){0}, &w->error) < 0)
        return -1;
    const int32_t *ids = TRP_ITEMS(w->ids, int32_t) + w->completion_mask.size;
    size_t count = TRP_LENGTH(w->ids, int32_t) - w->completion_mask.size, shared = 0;
    size_t closing = specials.no_template ? 0 : e->tokenizer->after.count;
    size_t prompt = TRP_LENGTH(w->prompt_ids, int32_t) - closing;
    while (shared < TRP_MIN(count, prompt) &&
           ids[shared] == TRP_ITEMS(w->prompt_ids, int32_t)[shared])
        shared++;
    if (shared < prompt)
        trp_notice_once("a token joins the end of a prompt to its completion, and takes loss; "
                        "let the space between them begin the completion");
    char *mask = trp_buf_push(&w->completion_mask, count);
    memset(mask, false, shared);
    memset(mask + shared, true, count - shared);
    return 0;
}

/* Adds a document to the worker's. A failure leaves the earlier documents as they were. */
static int encode_entry(const encoder *e, worker *w, const trp_text_entry *entry, int thread_id)
{
    size_t size_before = w->ids.size, mask_before = w->completion_mask.size;
    trp_token_losses losses = w->losses;
    int64_t prompt = trp_text_extract(&e->file, entry, &w->text, &w->scratch, &w->error);
    if (prompt < 0 ||
        trp_tokenize(e->tokenizer, e->job->specials, w->text.data, w->text.size, thread_id, &w->ids,
                     &losses, &w->error) < 0 ||
        (e->job->prompt_field && mask_prompt(e, w, (size_t)prompt, thread_id) < 0) ||
        (e->job->keep.count && trp_text_fields_add(&w->fields, &e->file, entry, &w->error) < 0)) {
        w->ids.size = size_before;
        w->completion_mask.size = mask_before;
        return -1;
    }
    w->losses = losses;
    trp_buf_add(&w->offsets, &(int64_t){(int64_t)TRP_LENGTH(w->ids, int32_t)}, sizeof(int64_t));
    trp_buf_add(&w->bytes, &(int64_t){(int64_t)w->text.size}, sizeof(int64_t));
    trp_buf_add(&w->doc_ids, &(int64_t){e->records + entry->number}, sizeof(int64_t));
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
    const size_t *task_starts = TRP_ITEMS(e->task_starts, size_t);
    w->ids.size = w->offsets.size = w->bytes.size = w->completion_mask.size = 0;
    w->doc_ids.size = w->skips.size = 0;
    trp_text_fields_clear(&w->fields);
    w->failed = false;
    trp_buf_room(&w->ids, 0);
    trp_buf_add(&w->offsets, &(int64_t){0}, sizeof(int64_t));
    for (size_t i = task_starts[task]; i < task_starts[task + 1] && !w->failed; i++)
        if (encode_entry(e, w, &e->entries[i], thread_id) < 0)
            reject_entry(e, w, &e->entries[i]);
}

/* A doc_id is implied by the document's position in the stream until a record has been skipped;
 * from then on it is written. */
static int write_documents(encoder *e, const trp_record *docs, const int64_t *doc_ids)
{
    size_t count = docs->docs.count, implied = 0;
    while (implied < count && doc_ids[implied] == e->documents + (int64_t)implied)
        implied++;
    e->documents += (int64_t)count;
    if (implied == count)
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
                           .fields = TRP_ITEMS(w->fields.texts, const char *)};
    int64_t tokens = index.offsets[index.count];
    trp_tensor fields[] = {{"input_ids", TRP_I32, 1, {tokens}, w->ids.data},
                           {"completion_mask", TRP_BOOL, 1, {tokens}, w->completion_mask.data}};
    trp_record docs = {
        .tensors = fields, .count = e->job->prompt_field ? 2 : 1, .meta = e->meta, .docs = index};
    if (write_documents(e, &docs, TRP_ITEMS(w->doc_ids, int64_t)) < 0)
        return -1;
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

/* The flag, if any, that only JSON and tables can answer. */
static const char *json_flag(const trp_encode_job *job)
{
    return job->field ? "--field" : job->prompt_field ? "--prompt-field" : NULL;
}

static const char *text_field(const trp_encode_job *job)
{
    return job->field ? job->field : job->prompt_field ? "completion" : "text";
}

static int encode_file(encoder *e, const char *path)
{
    const trp_encode_job *job = e->job;
    trp_text_options options = {.format = job->format,
                                .field = text_field(job),
                                .prompt_field = job->prompt_field,
                                .keep = job->keep,
                                .needs_fields = json_flag(job) != NULL,
                                .vocab_size = e->tokenizer->vocab.size,
                                .by_line = job->lines};
    size_t count;
    int64_t documents_before = e->documents;
    int rc = trp_text_open(&e->file, path, options, e->err);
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
    if (rc == 0 && e->file.count && e->documents == documents_before &&
        e->unreadable_files++ < NAMED_FILES)
        trp_buf_printf(&e->unreadable_names, "%s%s", e->unreadable_files > 1 ? ", " : "",
                       e->file.source.name);
    e->records += e->file.count;
    trp_text_close(&e->file);
    return rc;
}

static int check_job(const trp_encode_job *job, const trp_tokenizer *tokenizer, trp_error *err)
{
    if (job->specials.bos && tokenizer->bos_id == TRP_UNSET)
        return trp_misuse(err,
                          "--bos: %s has no opening token; bos_token in a folder's "
                          "tokenizer_config.json names one",
                          job->tokenizer);
    if (job->specials.eos && tokenizer->eos_id == TRP_UNSET)
        return trp_misuse(err,
                          "--eos: %s has no closing token; eos_token in a folder's "
                          "tokenizer_config.json names one",
                          job->tokenizer);
    if (job->lines && job->format != TRP_UNSET && job->format != TRP_PLAIN)
        return trp_misuse(err, "--lines is for plain text, not --format %s",
                          trp_text_format_names[job->format]);
    if (job->prompt_field && trp_same(job->prompt_field, text_field(job)))
        return trp_misuse(err, "--prompt-field and --field name one key");
    if (json_flag(job) && (job->lines || job->format == TRP_FASTA || job->format == TRP_FASTQ ||
                           job->format == TRP_PLAIN))
        return trp_misuse(err, "%s is for JSON lines and tables, not %s", json_flag(job),
                          job->lines ? "--lines" : "another --format");
    return trp_check_doc_field_names(job->keep, "--keep", err);
}

static void warn_of_lost_text(const worker *workers, size_t threads)
{
    int64_t unknown = 0, dropped = 0;
    for (const worker *w = workers; w < workers + threads; w++) {
        unknown += w->losses.unknown;
        dropped += w->losses.dropped;
    }
    if (unknown)
        trp_notice("tokens that the tokenizer does not know: %" PRId64, unknown);
    if (dropped)
        trp_notice("characters dropped, as the tokenizer has no id for them: %" PRId64, dropped);
}

static int report_lacking_fields(const encoder *e, size_t threads)
{
    int64_t lacking[TRP_MAX_KEPT] = {0};
    for (const worker *w = e->workers; w < e->workers + threads; w++)
        for (size_t i = 0; i < e->job->keep.count; i++)
            lacking[i] += w->fields.lacking[i];
    return trp_text_fields_report(e->job->keep, lacking, e->documents, e->err);
}

static int report_skips(encoder *e)
{
    if (!e->documents)
        return trp_fail(e->err,
                        "every record is bad: %" PRId64 " of %" PRId64 ", beginning with %s",
                        e->records, e->records, trp_buf_text(&e->skips));
    trp_notice("bad records skipped: %" PRId64 " of %" PRId64 ", beginning with %s",
               e->records - e->documents, e->records, trp_buf_text(&e->skips));
    if (e->unreadable_files)
        trp_notice("files in which every record is bad: %zu (%s%s)", e->unreadable_files,
                   trp_buf_text(&e->unreadable_names),
                   e->unreadable_files > NAMED_FILES ? ", ..." : "");
    return 0;
}

static int encode_all(const trp_io *io, const trp_encode_job *job, const trp_tokenizer *tokenizer,
                      trp_error *err)
{
    encoder e = {.job = job, .tokenizer = tokenizer, .err = err};
    trp_arena arena = {0};
    trp_vocab vocab = e.tokenizer->vocab;
    vocab.dataset = job->dataset;
    e.meta = trp_vocab_to_meta(&vocab, &arena);
    size_t threads = (size_t)trp_pool_threads();
    e.workers = trp_arena_zeroed(&arena, threads, sizeof *e.workers);

    trp_outputs outputs;
    int rc = trp_outputs_open(&outputs, io, 0, 0, err);
    e.writer = outputs.writers[0];
    if (rc >= 0) {
        trp_tokenizer_warn_of_settings(tokenizer, job->specials);
        trp_warn_if_named_twice(io->files);
    }
    trp_inputs inputs = trp_inputs_new(io->files, 0);
    for (const char *path; rc >= 0 && (rc = trp_inputs_next(&inputs, &path, err)) > 0;)
        rc = encode_file(&e, path);
    trp_inputs_free(&inputs);
    if (rc >= 0)
        warn_of_lost_text(e.workers, threads);
    if (rc >= 0 && e.named_skips)
        rc = report_skips(&e);
    if (rc >= 0)
        rc = report_lacking_fields(&e, threads);

    for (worker *w = e.workers; w < e.workers + threads; w++) {
        trp_buf *buffers[] = {
            &w->text,       &w->scratch,         &w->ids,     &w->offsets, &w->bytes,
            &w->prompt_ids, &w->completion_mask, &w->doc_ids, &w->skips};
        for (size_t i = 0; i < TRP_COUNT(buffers); i++)
            trp_buf_free(buffers[i]);
        trp_text_fields_free(&w->fields);
    }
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
    int rc = check_job(job, tokenizer, err) < 0 ? -1 : encode_all(io, job, tokenizer, err);
    trp_tokenizer_close(tokenizer);
    return rc;
}
