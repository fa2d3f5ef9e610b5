#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "io/atomic_file.h"
#include "io/codec.h"
#include "io/descriptor.h"

struct trp_sink {
    const char *name;
    int fd;                       /* the atomic file's, if there is one */
    trp_atomic_file *atomic_file; /* NULL when writing in place */
    bool terminal, finished;
    trp_codec *codec;
    trp_arena arena;
};

static int failed(const trp_sink *sink, trp_error *err)
{
    return trp_fail(err, "%s: %s", sink->name, strerror(errno));
}

int trp_sink_open(trp_sink **out, const char *path, trp_error *err)
{
    trp_sink *sink = *out = trp_alloc(1, sizeof *sink);
    bool named = path && !trp_same(path, "-");
    sink->name = trp_arena_text(&sink->arena, named ? path : "stdout");
    /* What the shell has opened keeps its place in the file, for whatever writes there next. */
    int given = named ? trp_path_descriptor(path) : STDOUT_FILENO;
    struct stat status;
    /* Only our own descriptors close on exec. */
    if (given >= 0 && fcntl(given, F_GETFD) != 0)
        return trp_fail(err, "%s: %s", sink->name, strerror(EBADF));
    if (given >= 0)
        sink->fd = fcntl(given, F_DUPFD_CLOEXEC, 3);
    else if (!strncmp(path, "/proc/", 6) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        sink->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    else if ((sink->fd = trp_atomic_file_open(&sink->atomic_file, path, err)) < 0)
        return -1;
    if (sink->fd < 0)
        return failed(sink, err);
    trp_widen_pipe(sink->fd);
    sink->terminal = isatty(sink->fd);
    sink->codec = named ? trp_encoder_for(path) : NULL;
    return 0;
}

int trp_sink_open_descriptor(trp_sink **out, int fd, const char *name, trp_error *err)
{
    trp_sink *sink = *out = trp_alloc(1, sizeof *sink);
    sink->name = trp_arena_text(&sink->arena, name);
    sink->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return sink->fd < 0 ? failed(sink, err) : 0;
}

bool trp_sink_is_plain_file(const trp_sink *sink)
{
    struct stat status;
    return !sink->codec && fstat(sink->fd, &status) == 0 && S_ISREG(status.st_mode);
}

bool trp_sink_is_terminal(const trp_sink *sink)
{
    return sink->terminal;
}

static int write_all(trp_sink *sink, struct iovec *parts, size_t count, trp_error *err)
{
    for (size_t done = 0;;) {
        for (; count && done >= parts->iov_len; parts++, count--)
            done -= parts->iov_len;
        if (!count)
            return 0;
        parts->iov_base = (char *)parts->iov_base + done;
        parts->iov_len -= done;
        ssize_t n = writev(sink->fd, parts, (int)TRP_MIN(count, IOV_MAX));
        if (n < 0 && !trp_may_retry(sink->fd, POLLOUT))
            return failed(sink, err);
        done = n < 0 ? 0 : (size_t)n;
    }
}

static int compress(trp_sink *sink, const char *data, size_t size, trp_codec_goal goal,
                    trp_error *err)
{
    char compressed[1 << 16];
    trp_codec_io io = {data, data + size, NULL, compressed + sizeof compressed};
    for (int reached = 0; goal == TRP_MORE ? io.in < io.in_end : !reached;) {
        io.out = compressed;
        if ((reached = trp_codec_step(sink->codec, &io, goal, err)) < 0)
            return trp_fail_at(err, "%s", sink->name);
        if (write_all(sink, &(struct iovec){compressed, (size_t)(io.out - compressed)}, 1, err) < 0)
            return -1;
    }
    return 0;
}

int trp_sink_writev(trp_sink *sink, struct iovec *parts, size_t count, trp_error *err)
{
    if (sink->terminal)
        trp_progress_clear();
    if (!sink->codec)
        return write_all(sink, parts, count, err);
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len &&
            compress(sink, parts[i].iov_base, parts[i].iov_len, TRP_MORE, err) < 0)
            return -1;
    return sink->atomic_file ? 0 : compress(sink, "", 0, TRP_FLUSH, err);
}

int trp_sink_write(trp_sink *sink, const trp_buf *bytes, trp_error *err)
{
    return trp_sink_writev(sink, &(struct iovec){bytes->data, bytes->size}, 1, err);
}

int trp_sink_finish(trp_sink *sink, trp_error *err)
{
    if (sink->finished)
        return 0;
    if (sink->codec && compress(sink, "", 0, TRP_FINISH, err) < 0)
        return -1;
    sink->finished = true;
    if (sink->atomic_file)
        return trp_atomic_file_finish(sink->atomic_file, err);
    return close(sink->fd) < 0 ? failed(sink, err) : 0;
}

int trp_sinks_commit(trp_sink *const *sinks, size_t count, trp_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (sinks[i] && trp_sink_finish(sinks[i], err) < 0)
            return -1;
    trp_atomic_file **atomic_files = trp_alloc(count, sizeof(trp_atomic_file *));
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (sinks[i] && sinks[i]->atomic_file)
            atomic_files[found++] = sinks[i]->atomic_file;
    int rc = trp_atomic_files_commit(atomic_files, found, err);
    free(atomic_files);
    return rc;
}

void trp_sink_free(trp_sink *sink)
{
    if (!sink)
        return;
    if (sink->atomic_file)
        trp_atomic_file_discard(sink->atomic_file);
    else if (sink->fd >= 0 && !sink->finished)
        close(sink->fd);
    trp_codec_free(sink->codec);
    trp_arena_free(&sink->arena);
    free(sink);
}
