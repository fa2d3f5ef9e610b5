#include "io/file_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/pool.h"

/* DESCRIPTORS is for all threads together, well within the usual limit of 1,024. */
enum { PAGE = 4096, DESCRIPTORS = 128 };

typedef struct trp_extent extent;

static int failed(const trp_file *file, trp_error *err)
{
    return trp_fail(err, "%s: %s", file->path, strerror(errno));
}

/* A newly opened file takes the place of the one that was opened first. */
static int descriptor_of(trp_file_cache *cache, const trp_file *file, trp_error *err)
{
    if (file->fd >= 0)
        return file->fd;
    size_t count = (size_t)TRP_MIN(DESCRIPTORS / trp_pool_threads() + 1, TRP_MAX_OPEN_FILES);
    for (size_t i = 0; i < count; i++)
        if (cache->open[i].file == file)
            return cache->open[i].fd;
    struct trp_open_file *slot = &cache->open[cache->next_open++ % count];
    if (slot->file)
        close(slot->fd);
    slot->file = NULL;
    if ((slot->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
        return failed(file, err);
    slot->file = file;
    posix_fadvise(slot->fd, 0, 0, POSIX_FADV_RANDOM);
    return slot->fd;
}

int trp_file_open(trp_file_cache *cache, trp_file *file, const char *path, trp_error *err)
{
    *file = (trp_file){.path = path, .fd = -1};
    struct stat status;
    int fd = descriptor_of(cache, file, err);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? -1 : failed(file, err);
    file->size = status.st_size;
    file->modified = status.st_mtime;
    return S_ISREG(status.st_mode);
}

/* A new time alone is no error: users touch their files to keep them from being purged. */
static int check_unchanged(const trp_file *file, int fd, trp_error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return failed(file, err);
    if (status.st_size != file->start + file->size)
        return trp_fail(err, "%s: the file has changed while it was being read", file->path);
    if (status.st_mtime != file->modified)
        trp_notice_once("%s: its time of modification has changed while it was being read",
                        file->path);
    return 0;
}

static int fill(trp_file_cache *cache, extent *to, const trp_file *file, int64_t start, int64_t end,
                trp_error *err)
{
    int fd = descriptor_of(cache, file, err);
    if (fd < 0 || (file->fd < 0 && check_unchanged(file, fd, err) < 0))
        return -1;
    size_t size = (size_t)(end - start);
    to->file = NULL;
    to->bytes.size = 0;
    char *data = trp_buf_push(&to->bytes, size);
    for (size_t done = 0; done < size;) {
        ssize_t n = pread(fd, data + done, size - done, start + (int64_t)done);
        if (n == 0)
            return trp_fail(err, "%s: the file has shrunk while it was being read", file->path);
        if (n < 0 && errno != EINTR)
            return failed(file, err);
        done += n < 0 ? 0 : (size_t)n;
    }
    to->file = file;
    to->start = start;
    return 0;
}

const char *trp_file_read(trp_file_cache *cache, const trp_file *file, int64_t offset, int64_t size,
                          trp_error *err)
{
    if (offset < 0 || size < 0 || offset > file->size - size) {
        trp_error_set(err, TRP_BAD_DATA,
                      "%s: cut short or damaged: it has no %" PRId64 " bytes at %" PRId64,
                      file->path, size, offset);
        return NULL;
    }
    if (!size)
        return "";
    int64_t start = file->start + offset, end = start + size;
    extent *found = NULL, *oldest = cache->extents;
    for (extent *e = cache->extents; e < cache->extents + TRP_CACHED_EXTENTS; e++) {
        if (e->file == file && e->start <= start && end <= e->start + (int64_t)e->bytes.size)
            found = e;
        if (e->last_used < oldest->last_used)
            oldest = e;
    }
    if (!found && fill(cache, found = oldest, file, start - start % PAGE,
                       TRP_MIN(trp_round_up(end, PAGE), file->start + file->size), err) < 0)
        return NULL;
    found->last_used = ++cache->reads;
    return found->bytes.data + (start - found->start);
}

void trp_file_cache_free(trp_file_cache *cache)
{
    for (size_t i = 0; i < TRP_MAX_OPEN_FILES; i++)
        if (cache->open[i].file)
            close(cache->open[i].fd);
    for (size_t i = 0; i < TRP_CACHED_EXTENTS; i++)
        trp_buf_free(&cache->extents[i].bytes);
    *cache = (trp_file_cache){0};
}
