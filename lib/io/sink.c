#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/util.h"
#include "io/source.h"

/* A temporary name. The list only grows, so a signal handler can walk it at any time. */
typedef struct draft {
    struct draft *next;
    atomic_bool exists, discarded;
    const char *target; /* the same for any spelling of it */
    char path[];
} draft;

static draft *_Atomic drafts;
static atomic_int naming; /* threads that are giving files names */
static atomic_bool dying;

struct trp_sink {
    const char *name;
    int fd;
    bool terminal, finished;
    const char *target, *folder; /* where the draft goes; NULL when writing in place */
    draft *draft;
    trp_codec *codec;
    trp_arena arena;
};

void trp_sink_abandon_all(void)
{
    for (dying = true; naming;)
        sched_yield();
    for (draft *d = drafts; d; d = d->next)
        if (d->exists)
            unlink(d->path);
}

/* Between these two, a signal waits, whichever thread it reaches. Allocate nothing there. */
static sigset_t begin_naming(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    naming++;
    if (dying)
        for (naming--;;)
            pause();
    return before;
}

static void end_naming(const sigset_t *before)
{
    naming--;
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

static int failed(const trp_sink *sink, trp_error *err)
{
    return trp_fail(err, "%s: %s", sink->name, strerror(errno));
}

static const char *folder_of(const char *path, trp_arena *arena)
{
    const char *slash = strrchr(path, '/');
    return slash ? trp_arena_copy(arena, path, (size_t)(slash - path) + 1) : "./";
}

/* Renaming onto a symbolic link would replace the link, not the file that it names. */
static char *follow_links(const char *path, trp_arena *arena)
{
    char *end = trp_arena_text(arena, path), link[PATH_MAX];
    ssize_t n;
    for (int i = 0; i < 40 && (n = readlink(end, link, sizeof link)) > 0; i++)
        end = trp_arena_printf(arena, "%s%.*s", *link == '/' ? "" : folder_of(end, arena), (int)n,
                               link);
    return end;
}

/* Never freed, like the draft that holds it. */
static const char *key_of(const char *path, const char *folder)
{
    char real[PATH_MAX];
    const char *slash = strrchr(path, '/');
    trp_buf key = {0};
    trp_buf_printf(&key, "%s/%s", realpath(folder, real) ? real : folder, slash ? slash + 1 : path);
    return key.data;
}

/* A file without a name leaves nothing behind even after SIGKILL. Network file systems do not have
 * those, so there it gets its temporary name at once. */
static int open_draft(trp_sink *sink, const char *path, trp_error *err)
{
    sink->target = follow_links(path, &sink->arena);
    const char *folder = sink->folder = folder_of(sink->target, &sink->arena);
    uint64_t unique = (uint64_t)getpid();
    if (getentropy(&unique, sizeof unique) < 0)
        unique ^= (uintptr_t)sink;
    const char *name =
        trp_arena_printf(&sink->arena, "%s.trainpipe-%016llx", folder, (unsigned long long)unique);
    draft *d = sink->draft = trp_alloc(1, sizeof *d + strlen(name) + 1);
    memcpy(d->path, name, strlen(name) + 1);
    d->target = key_of(sink->target, folder);
    for (d->next = drafts; !atomic_compare_exchange_weak(&drafts, &d->next, d);)
        ;
    for (const draft *other = d->next; other; other = other->next)
        if (!other->discarded && trp_same(other->target, d->target))
            return trp_misuse(err, "%s: two outputs would be this one file", path);
    if (access("/proc/self/fd", F_OK) == 0)
        sink->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (sink->fd < 0) {
        sigset_t signals = begin_naming();
        sink->fd = open(d->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        d->exists = sink->fd >= 0;
        end_naming(&signals);
    }
    return 0;
}

/* Such a name stands for a file that the shell has opened, perhaps to append to it. */
static bool names_descriptor(const char *path)
{
    return !strncmp(path, "/dev/std", 8) || !strncmp(path, "/dev/fd/", 8) ||
           !strncmp(path, "/proc/", 6);
}

int trp_sink_open(trp_sink **out, const char *path, trp_error *err)
{
    trp_sink *sink = *out = trp_alloc(1, sizeof *sink);
    bool named = path && !trp_same(path, "-");
    sink->name = trp_arena_text(&sink->arena, named ? path : "stdout");
    sink->fd = -1;
    struct stat status;
    bool exists = named && stat(path, &status) == 0;
    if (!named) {
        sink->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    } else if (names_descriptor(path) || (exists && !S_ISREG(status.st_mode))) {
        sink->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    } else if (exists ? access(path, W_OK) == 0 : errno == ENOENT && *path) {
        if (open_draft(sink, path, err) < 0)
            return -1;
        if (exists && sink->fd >= 0)
            fchmod(sink->fd, status.st_mode & 0777);
    }
    if (sink->fd < 0)
        return failed(sink, err);
    trp_widen_pipe(sink->fd);
    sink->terminal = isatty(sink->fd);
    sink->codec = named ? trp_encoder_for(path) : NULL;
    return 0;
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
        if (n < 0 && errno != EINTR)
            return failed(sink, err);
        done = n < 0 ? 0 : (size_t)n;
    }
}

static int compress(trp_sink *sink, const char *data, size_t size, trp_codec_goal goal,
                    trp_error *err)
{
    char packed[1 << 16];
    trp_codec_io io = {data, data + size, NULL, packed + sizeof packed};
    for (int reached = 0; goal == TRP_MORE ? io.in < io.in_end : !reached;) {
        io.out = packed;
        if ((reached = trp_codec_step(sink->codec, &io, goal, err)) < 0)
            return trp_fail_at(err, "%s", sink->name);
        if (write_all(sink, &(struct iovec){packed, (size_t)(io.out - packed)}, 1, err) < 0)
            return -1;
    }
    return 0;
}

int trp_sink_writev(trp_sink *sink, struct iovec *parts, size_t count, trp_error *err)
{
    if (sink->terminal)
        trp_progress(0, 0, NULL);
    if (!sink->codec)
        return write_all(sink, parts, count, err);
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len &&
            compress(sink, parts[i].iov_base, parts[i].iov_len, TRP_MORE, err) < 0)
            return -1;
    return sink->target ? 0 : compress(sink, "", 0, TRP_FLUSH, err);
}

int trp_sink_write(trp_sink *sink, const trp_buf *bytes, trp_error *err)
{
    return trp_sink_writev(sink, &(struct iovec){bytes->data, bytes->size}, 1, err);
}

/* NFS may report a full disk only here. */
static int close_file(trp_sink *sink, trp_error *err)
{
    int fd = sink->fd;
    sink->fd = -1;
    return close(fd) < 0 ? failed(sink, err) : 0;
}

int trp_sink_finish(trp_sink *sink, trp_error *err)
{
    if (sink->finished)
        return 0;
    if (sink->codec && compress(sink, "", 0, TRP_FINISH, err) < 0)
        return -1;
    /* The bytes reach the disk before the name does. Not every file system can say when. */
    if (sink->draft && fdatasync(sink->fd) < 0 && errno != EINVAL && errno != ENOSYS)
        return failed(sink, err);
    sink->finished = true;
    return sink->draft && !sink->draft->exists ? 0 : close_file(sink, err);
}

/* Makes changes of names last, where the folders allow that. */
static void sync_folders(trp_sink *const *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i && trp_same(files[i]->folder, files[i - 1]->folder))
            continue;
        int fd = open(files[i]->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0) {
            fsync(fd);
            close(fd);
        }
    }
}

static int link_draft(trp_sink *sink, trp_error *err)
{
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", sink->fd);
    if (linkat(AT_FDCWD, self, AT_FDCWD, sink->draft->path, AT_SYMLINK_FOLLOW) < 0)
        return failed(sink, err);
    sink->draft->exists = true;
    return close_file(sink, err);
}

/* Files are renamed one at a time, so the old ones go first, but for the one that the first rename
 * replaces. Whenever this is cut off, no old file stands beside a new one. */
static int name_files(trp_sink *const *files, size_t count, trp_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!files[i]->draft->exists && link_draft(files[i], err) < 0)
            return -1;
    for (size_t i = 1; i < count; i++)
        if (unlink(files[i]->target) < 0 && errno != ENOENT)
            return failed(files[i], err);
    if (count > 1)
        sync_folders(files + 1, count - 1);
    for (size_t i = 0; i < count; i++) {
        if (rename(files[i]->draft->path, files[i]->target) < 0)
            return failed(files[i], err);
        files[i]->draft->exists = false;
    }
    sync_folders(files, count);
    return 0;
}

int trp_sinks_commit(trp_sink *const *sinks, size_t count, trp_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (sinks[i] && trp_sink_finish(sinks[i], err) < 0)
            return -1;
    trp_sink **files = trp_alloc(count, sizeof(trp_sink *));
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (sinks[i] && sinks[i]->draft)
            files[found++] = sinks[i];
    sigset_t signals = begin_naming();
    int rc = name_files(files, found, err);
    end_naming(&signals);
    free(files);
    return rc;
}

int trp_sink_commit(trp_sink *sink, trp_error *err)
{
    return trp_sinks_commit(&sink, 1, err);
}

void trp_sink_free(trp_sink *sink)
{
    if (!sink)
        return;
    if (sink->fd >= 0)
        close(sink->fd);
    if (sink->draft && sink->draft->exists) {
        unlink(sink->draft->path);
        sink->draft->exists = false;
    }
    if (sink->draft)
        sink->draft->discarded = true;
    trp_codec_free(sink->codec);
    trp_arena_free(&sink->arena);
    free(sink);
}
