#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "base/util.h"
#include "io/descriptor.h"

trp_limits trp_max = {.line = (size_t)1 << 30, .frame = (size_t)16 << 30};

enum { MEBIBYTE = 1 << 20 };

static int fill(trp_source *source, size_t wanted, trp_error *err);

/* read_some and decode_some return how many bytes they wrote, and 0 only at the end of the input.
 */
static ssize_t read_some(trp_source *source, char *to, size_t room, trp_error *err)
{
    if (source->child.name)
        return trp_child_read(&source->child, to, room, err);
    ssize_t n;
    while ((n = read(source->fd, to, room)) < 0)
        if (!trp_may_retry(source->fd, POLLIN))
            return trp_fail(err, "%s", strerror(errno));
    return n;
}

static ssize_t decode_some(trp_source *source, char *to, size_t room, trp_error *err)
{
    for (trp_source *compressed = source->compressed;;) {
        trp_codec_io io = {compressed->data, compressed->data + compressed->size, to, to + room};
        int at_end = trp_codec_step(source->codec, &io, TRP_MORE, err);
        trp_source_skip(compressed, (size_t)(io.in - compressed->data));
        if (at_end < 0 || io.out > to)
            return at_end < 0 ? -1 : io.out - to;
        if (!compressed->size && compressed->ended)
            return at_end ? 0 : trp_fail(err, "the compressed data is cut short");
        if (!compressed->size && fill(compressed, MEBIBYTE / 4, err) < 0)
            return -1;
    }
}

/* One read of at most wanted bytes. */
static int fill(trp_source *source, size_t wanted, trp_error *err)
{
    trp_buf *buffer = &source->buffer;
    trp_buf_shift(buffer, buffer->size - source->size);
    char *to = trp_buf_room(buffer, wanted);
    source->data = buffer->data;
    ssize_t n = (source->codec ? decode_some : read_some)(source, to, wanted, err);
    if (n < 0)
        return -1;
    source->size = buffer->size += (size_t)n;
    source->ended = n == 0;
    return 0;
}

int trp_source_more(trp_source *source, trp_error *err)
{
    return fill(source, MEBIBYTE / 4, err);
}

int trp_source_need(trp_source *source, size_t size, trp_error *err)
{
    /* Little more than is needed, so that little has to move when the window does. */
    while (source->size < size && !source->ended)
        if (fill(source, TRP_MIN(size - source->size, MEBIBYTE) + 16384, err) < 0)
            return -1;
    return source->size >= size;
}

int trp_source_line(trp_source *source, size_t from, bool wait, size_t *stop, trp_error *err)
{
    for (size_t searched = from;;) {
        size_t end = TRP_MIN(source->size, from + trp_max.line + 1);
        const char *newline = memchr(source->data + searched, '\n', end - searched);
        *stop = newline ? (size_t)(newline - source->data) + 1 : end;
        if (!newline && end - from > trp_max.line)
            return trp_fail(err,
                            "the line is longer than the limit of %zu bytes, which "
                            "TRAINPIPE_MAX_RECORD raises",
                            trp_max.line);
        if (newline || source->ended || !wait)
            return newline || (source->ended && end > from);
        /* The lines before this one are still held, and blank ones count towards no other limit. */
        if (from / 2 > trp_max.line)
            return trp_fail(err,
                            "a document and the lines before it are over twice the limit of %zu "
                            "bytes, which TRAINPIPE_MAX_RECORD raises",
                            trp_max.line);
        searched = end;
        if (fill(source, MEBIBYTE, err) < 0)
            return -1;
    }
}

double trp_source_share_read(const trp_source *source)
{
    if (source->compressed)
        return trp_source_share_read(source->compressed);
    double done = (double)source->consumed;
    return source->mapped ? done / (done + (double)source->size) : NAN;
}

void trp_source_skip(trp_source *source, size_t size)
{
    if (source->mapped)
        trp_mapping_release(&source->map, source->data);
    if (!source->codec)
        trp_progress(source->consumed,
                     source->mapped ? source->consumed + (int64_t)source->size : 0, "bytes");
    source->data += size;
    source->size -= size;
    source->consumed += (int64_t)size;
}

void trp_source_release(const trp_source *source)
{
    if (source->mapped)
        madvise(source->map.data, source->map.size, MADV_DONTNEED);
}

static void try_to_map(trp_source *source, size_t size)
{
    /* Standard input may have been read in part already. */
    off_t start = lseek(source->fd, 0, SEEK_CUR);
    if (start < 0 || (size_t)start >= size)
        return;
    char *map = mmap(NULL, size, PROT_READ, MAP_SHARED, source->fd, 0);
    if (map == MAP_FAILED)
        return;
    lseek(source->fd, 0, SEEK_END);
    source->map = trp_mapping_watch(map, size);
    source->data = map + start;
    source->size = size - (size_t)start;
    source->ended = source->mapped = true;
}

int trp_source_attach(trp_source *source, const char *path, trp_error *err)
{
    bool named = !trp_same(path, "-");
    *source = (trp_source){.name = trp_path_name(path), .data = ""};
    source->fd = named ? open(path, O_RDONLY | O_CLOEXEC) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    struct stat status;
    if (source->fd < 0 || fstat(source->fd, &status) < 0)
        return trp_fail(err, "%s", strerror(errno));
    source->named_file = named && S_ISREG(status.st_mode);
    if (S_ISREG(status.st_mode))
        try_to_map(source, (size_t)status.st_size);
    else if (S_ISFIFO(status.st_mode))
        trp_widen_pipe(source->fd);
    return 0;
}

bool trp_source_decompress(trp_source *source)
{
    trp_codec *codec = trp_decoder_for(source->data, source->size);
    if (!codec)
        return false;
    trp_source *compressed = trp_alloc(1, sizeof *compressed);
    *compressed = *source;
    *source = (trp_source){.name = compressed->name,
                           .data = "",
                           .named_file = compressed->named_file,
                           .fd = -1,
                           .codec = codec,
                           .compressed = compressed};
    return true;
}

int trp_source_spawn(trp_source *source, const char *name, const char *const *argv,
                     const char *extra, trp_error *err)
{
    *source = (trp_source){.name = name, .data = "", .fd = -1};
    if (!trp_child_reuse(&source->child, argv) &&
        trp_child_start(&source->child, argv, extra, err) < 0)
        return -1;
    trp_widen_pipe(source->child.output);
    return 0;
}

void trp_source_pin(trp_source *source, trp_buf *maps)
{
    if (!source->pinned)
        trp_buf_add(maps, &source->map, sizeof source->map);
    source->pinned = true;
}

void trp_source_close(trp_source *source)
{
    trp_child_release(&source->child);
    if (source->compressed)
        trp_source_close(source->compressed);
    free(source->compressed);
    trp_codec_free(source->codec);
    trp_buf_free(&source->buffer);
    if (source->mapped && !source->pinned)
        trp_mapping_close(&source->map);
    if (source->name && source->fd >= 0)
        close(source->fd);
    *source = (trp_source){0};
}
