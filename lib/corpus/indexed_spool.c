#include "corpus/indexed_spool.h"

#include <unistd.h>

#include "corpus/reader.h"
#include "format/writer.h"
#include "io/spool.h"

enum { WRITE_BYTES = 1 << 16 };

static int begin_range(int *spool, trp_file *range, trp_sink **sink, trp_error *err)
{
    if (*spool < 0 && (*spool = trp_temporary_file(err)) < 0)
        return -1;
    *range = (trp_file){.fd = *spool, .start = lseek(*spool, 0, SEEK_END)};
    return trp_sink_open_descriptor(sink, *spool, "a temporary file in TMPDIR", err);
}

static void end_range(trp_file *range)
{
    range->size = lseek(range->fd, 0, SEEK_END) - range->start;
}

int trp_spool_ends(int *spool, trp_token_file *tokens, trp_file *ends, trp_error *err)
{
    trp_sink *sink = NULL;
    trp_buf pending = {0};
    int64_t end;
    int rc = begin_range(spool, ends, &sink, err);
    while (rc >= 0 && (rc = trp_tokens_skip_document(tokens, &end, err)) > 0) {
        trp_buf_add(&pending, &end, sizeof end);
        if (pending.size == WRITE_BYTES) {
            rc = trp_sink_write(sink, &pending, err);
            pending.size = 0;
        }
    }
    if (rc == 0 && (rc = trp_sink_write(sink, &pending, err)) == 0)
        end_range(ends);
    trp_sink_free(sink);
    trp_buf_free(&pending);
    return rc;
}

int trp_spool_stream(int *spool, const char *path, const trp_read_options *options,
                     trp_file *stream, trp_error *err)
{
    trp_sink *sink = NULL;
    int rc = begin_range(spool, stream, &sink, err);
    trp_writer *writer = trp_writer_new_indexed(sink);
    trp_reader *reader = trp_reader_new((trp_strings){&path, 1}, *options);
    trp_record docs;
    while (rc >= 0 && (rc = trp_reader_next(reader, &docs, err)) > 0)
        rc = trp_writer_put(writer, &docs, err);
    if (rc == 0 && (rc = trp_writers_finish(&writer, 1, err)) == 0)
        end_range(stream);
    stream->path = path;
    trp_reader_free(reader);
    trp_writer_free(writer);
    return rc;
}
