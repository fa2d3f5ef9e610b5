#include "io/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A multiple of every page size. */
enum { MIN_PART = 16 << 20 };

static const char *folder(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

static int failed(trp_error *err)
{
    return trp_fail(err, "a temporary file in %s: %s; TMPDIR names another folder", folder(),
                    strerror(errno));
}

/* Network file systems lack O_TMPFILE. */
int trp_temporary_file(trp_error *err)
{
    int fd = open(folder(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    trp_buf path = {0};
    trp_buf_printf(&path, "%s/.trainpipe-XXXXXX", folder());
    if ((fd = mkostemp(path.data, O_CLOEXEC)) >= 0)
        unlink(path.data);
    else
        failed(err);
    trp_buf_free(&path);
    return fd;
}

/* A part is mapped before it is written, so that no address ever changes. What is left of the part
 * before it stays a hole in the file. */
static int add_part(trp_spool *spool, size_t least, trp_error *err)
{
    if (!spool->size && (spool->fd = trp_temporary_file(err)) < 0)
        return -1;
    size_t size = (TRP_MAX(least, spool->size / 4) / MIN_PART + 1) * MIN_PART;
    trp_mapping part = {mmap(NULL, size, PROT_READ, MAP_SHARED, spool->fd, (off_t)spool->size),
                        size};
    if (part.data == MAP_FAILED) {
        failed(err);
        if (!spool->size)
            close(spool->fd);
        return -1;
    }
    trp_buf_add(&spool->maps, &part, sizeof part);
    spool->size += size;
    spool->room = size;
    return 0;
}

static int write_at(int fd, size_t offset, const char *data, size_t size, trp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pwrite(fd, data + done, size - done, (off_t)(offset + done));
        if (n < 0 && errno != EINTR)
            return failed(err);
        done += n < 0 ? 0 : (size_t)n;
    }
    return 0;
}

int trp_spool_put(trp_spool *spool, const void **data, size_t size, trp_error *err)
{
    if (size >= spool->room && add_part(spool, size, err) < 0)
        return -1;
    if (write_at(spool->fd, spool->size - spool->room, *data, size, err) < 0)
        return -1;
    trp_mapping last =
        TRP_ITEMS(spool->maps, trp_mapping)[TRP_LENGTH(spool->maps, trp_mapping) - 1];
    *data = last.data + last.size - spool->room;
    spool->room -= size;
    return 0;
}

void trp_spool_free(trp_spool *spool)
{
    if (spool->size)
        close(spool->fd);
    trp_mappings_free(&spool->maps);
    *spool = (trp_spool){0};
}

int trp_scratch_file_write(trp_scratch_file *file, size_t offset, const void *data, size_t size,
                           trp_error *err)
{
    if (!file->open && (file->fd = trp_temporary_file(err)) < 0)
        return -1;
    file->open = true;
    file->size = TRP_MAX(file->size, offset + size);
    return write_at(file->fd, offset, data, size, err);
}

int trp_scratch_file_read(const trp_scratch_file *file, size_t offset, void *data, size_t size,
                          trp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = pread(file->fd, (char *)data + done, size - done, (off_t)(offset + done));
        errno = n ? errno : EIO;
        if (n <= 0 && errno != EINTR)
            return failed(err);
        done += n < 0 ? 0 : (size_t)n;
    }
    return 0;
}

void trp_scratch_file_close(trp_scratch_file *file)
{
    if (file->open)
        close(file->fd);
    *file = (trp_scratch_file){0};
}
