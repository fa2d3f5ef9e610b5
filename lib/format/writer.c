#include "format/writer.h"

#include <stdlib.h>

#include "base/pool.h"
#include "format/line.h"
#include "format/stream.h"
#include "io/async_writer.h"

/* A frame with fewer tokens and documents than this is as quickly read whole as in part. */
enum { MIN_SEEKABLE = 4096 };

/* One thread's memory for one record. */
typedef struct {
    _Alignas(64) trp_arena arena;
    trp_buf text;
    trp_record record;
    trp_encoded encoded;
    bool failed; /* to make the record */
    trp_error error;
} thread_buffers;

struct trp_writer {
    trp_sink *sink;                 /* borrowed from the async writer, if there is one */
    trp_async_writer *async_writer; /* or NULL */
    bool json, printed_meta;
    bool to_file, needs_index; /* a file needs one once it has a seekable frame */
    trp_stream_index index;
    int64_t frames;
    trp_collector documents;
    thread_buffers *per_thread;
    size_t threads;
    trp_arena arena;
};

bool trp_writes_json(trp_write_options options)
{
    size_t stem = options.path ? trp_codec_stem(options.path) : 0;
    return options.json || (stem >= 6 && !memcmp(options.path + stem - 6, ".jsonl", 6));
}

static trp_writer *new_writer(void)
{
    trp_writer *writer = trp_alloc(1, sizeof *writer);
    writer->threads = (size_t)trp_pool_threads();
    writer->per_thread = trp_arena_zeroed(&writer->arena, writer->threads, sizeof(thread_buffers));
    return writer;
}

trp_writer *trp_writer_new_indexed(trp_sink *sink)
{
    trp_writer *writer = new_writer();
    writer->sink = sink;
    writer->to_file = writer->needs_index = true;
    return writer;
}

int trp_writer_open(trp_writer **out, trp_write_options options, trp_error *err)
{
    trp_writer *writer = *out = new_writer();
    writer->json = trp_writes_json(options);
    if (options.backlog)
        return trp_async_writer_open(&writer->async_writer, options.path, options.backlog,
                                     options.opened, err);
    if (trp_sink_open(&writer->sink, options.path, err) < 0)
        return -1;
    writer->json |= trp_sink_is_terminal(writer->sink);
    /* Standard output gets the same bytes wherever it leads. */
    writer->to_file = !writer->json && options.path && !trp_same(options.path, "-") &&
                      trp_sink_is_plain_file(writer->sink);
    return 0;
}

static bool is_seekable(const trp_writer *writer, const trp_record *record)
{
    return writer->to_file && trp_record_holds_documents(record) &&
           TRP_MAX(record->tensors[0].shape[0], (int64_t)record->docs.count) >= MIN_SEEKABLE;
}

static void encode(const trp_writer *writer, thread_buffers *buffers, int64_t number)
{
    const trp_record *record = &buffers->record;
    if (!writer->json) {
        buffers->encoded = trp_stream_encode(record, number, is_seekable(writer, record),
                                             &buffers->text, &buffers->arena);
        return;
    }
    buffers->text.size = 0;
    trp_line_print(record, writer->printed_meta && trp_record_holds_documents(record),
                   &buffers->text, &buffers->arena);
    buffers->encoded = (trp_encoded){trp_arena_alloc(&buffers->arena, 1, sizeof(struct iovec)), 1};
    buffers->encoded.parts[0] = (struct iovec){buffers->text.data, buffers->text.size};
}

static int send(trp_writer *writer, thread_buffers *buffers, trp_error *err)
{
    trp_encoded bytes = buffers->encoded;
    int rc = writer->async_writer
                 ? trp_async_writer_writev(writer->async_writer, bytes.parts, bytes.count, err)
                 : trp_sink_writev(writer->sink, bytes.parts, bytes.count, err);
    trp_arena_reset(&buffers->arena);
    return rc;
}

static int send_record(trp_writer *writer, thread_buffers *buffers, trp_error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < buffers->encoded.count; i++)
        bytes += buffers->encoded.parts[i].iov_len;
    if (writer->to_file)
        trp_stream_index_add(&writer->index, &buffers->record, bytes);
    writer->needs_index |= is_seekable(writer, &buffers->record);
    return send(writer, buffers, err);
}

static int write_record(trp_writer *writer, const trp_record *record, trp_error *err)
{
    writer->per_thread->record = *record;
    encode(writer, writer->per_thread, writer->frames++);
    return send_record(writer, writer->per_thread, err);
}

static int write_end_frame(trp_writer *writer, trp_error *err)
{
    if (writer->json)
        return 0;
    thread_buffers *buffers = writer->per_thread;
    bool indexed = writer->needs_index && !writer->index.impossible;
    buffers->encoded = trp_stream_encode_end(indexed ? &writer->index : NULL, writer->frames++,
                                             &buffers->text, &buffers->arena);
    return send(writer, buffers, err);
}

static int flush_documents(trp_writer *writer, trp_error *err)
{
    if (!writer->documents.all.docs.count)
        return 0;
    int rc = write_record(writer, &writer->documents.all, err);
    trp_collector_clear(&writer->documents);
    return rc;
}

static int frame_documents(trp_writer *writer, const trp_record *docs, trp_error *err)
{
    const trp_doc_table *pending = &writer->documents.all.docs;
    const int64_t *offsets = docs->docs.offsets;
    if (!trp_collector_accepts(&writer->documents, docs) && flush_documents(writer, err) < 0)
        return -1;
    for (size_t first = 0, next = 0; first < docs->docs.count; first = next) {
        int64_t tokens = pending->count ? pending->offsets[pending->count] : 0;
        bool full = false;
        while (!full && next < docs->docs.count) {
            next++;
            full = trp_frame_full(tokens + offsets[next] - offsets[first],
                                  pending->count + next - first);
        }
        if (full && !pending->count) { /* a whole frame needs no copy */
            trp_record slice =
                trp_documents_slice(docs, first, next - first, &writer->per_thread->arena);
            if (write_record(writer, &slice, err) < 0)
                return -1;
        } else {
            trp_collector_add(&writer->documents, docs, first, next - first);
            if (full && flush_documents(writer, err) < 0)
                return -1;
        }
    }
    return 0;
}

int trp_writer_put(trp_writer *writer, const trp_record *record, trp_error *err)
{
    for (size_t i = 0; i < record->count; i++) {
        const trp_tensor *tensor = &record->tensors[i];
        if (tensor->dtype == TRP_OPAQUE)
            return trp_fail(err, "tensor \"%s\" has an unsupported type", tensor->name);
        if (writer->json && trp_same(tensor->name, "meta"))
            return trp_fail(err, "a tensor named \"meta\" cannot be written as JSON");
    }
    if (!trp_record_holds_documents(record))
        return flush_documents(writer, err) < 0 ? -1 : write_record(writer, record, err);
    if (!record->docs.count)
        return 0;
    writer->printed_meta |= record->meta.count > 0;
    return (writer->json ? write_record : frame_documents)(writer, record, err);
}

typedef struct {
    trp_writer *writer;
    trp_record_maker *make;
    void *context;
    trp_error *err;
} parallel_job;

static void make_one(void *context, size_t i, int thread_id)
{
    parallel_job *job = context;
    thread_buffers *buffers = &job->writer->per_thread[thread_id];
    buffers->failed = job->make(job->context, i, thread_id, &buffers->record, &buffers->arena,
                                &buffers->error) < 0;
    if (!buffers->failed)
        encode(job->writer, buffers, job->writer->frames + (int64_t)i);
}

static int send_one(void *context, size_t i, int thread_id)
{
    (void)i;
    parallel_job *job = context;
    thread_buffers *buffers = &job->writer->per_thread[thread_id];
    if (buffers->failed)
        *job->err = buffers->error;
    return buffers->failed ? -1 : send_record(job->writer, buffers, job->err);
}

int trp_writer_put_many(trp_writer *writer, size_t count, trp_record_maker *make, void *context,
                        trp_error *err)
{
    if (flush_documents(writer, err) < 0 ||
        trp_pool_ordered(count, make_one, send_one, &(parallel_job){writer, make, context, err}) <
            0)
        return -1;
    writer->frames += (int64_t)count;
    return 0;
}

int trp_writers_finish(trp_writer *const *writers, size_t count, trp_error *err)
{
    /* Every async writer learns of the end before any is waited for: their readers may come in any
     * order. */
    for (size_t i = 0; i < count; i++) {
        if (flush_documents(writers[i], err) < 0 || write_end_frame(writers[i], err) < 0)
            return -1;
        if (writers[i]->async_writer)
            trp_async_writer_end(writers[i]->async_writer);
    }
    for (size_t i = 0; i < count; i++) {
        trp_writer *w = writers[i];
        if ((w->async_writer ? trp_async_writer_wait(w->async_writer, &w->sink, err)
                             : trp_sink_finish(w->sink, err)) < 0)
            return -1;
    }
    return 0;
}

int trp_writers_commit(trp_writer *const *writers, size_t count, trp_sink *also, trp_error *err)
{
    trp_sink **sinks = trp_alloc(count + 1, sizeof(trp_sink *));
    for (size_t i = 0; i < count; i++)
        sinks[i] = writers[i]->sink;
    sinks[count] = also;
    int rc = trp_sinks_commit(sinks, count + 1, err);
    free(sinks);
    return rc;
}

void trp_writer_free(trp_writer *writer)
{
    if (!writer)
        return;
    if (writer->async_writer)
        trp_async_writer_free(writer->async_writer);
    else
        trp_sink_free(writer->sink);
    for (size_t i = 0; i < writer->threads; i++) {
        trp_arena_free(&writer->per_thread[i].arena);
        trp_buf_free(&writer->per_thread[i].text);
    }
    trp_collector_free(&writer->documents);
    trp_stream_index_free(&writer->index);
    trp_arena_free(&writer->arena);
    free(writer);
}
