#include "checkpoint/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int by_name(const void *a, const void *b)
{
    return strcmp(((const trp_stored *)a)->tensor.name, ((const trp_stored *)b)->tensor.name);
}

void trp_checkpoint_sort(trp_checkpoint *checkpoint)
{
    if (checkpoint->stored.size)
        qsort(checkpoint->stored.data, TRP_LENGTH(checkpoint->stored, trp_stored),
              sizeof(trp_stored), by_name);
}

typedef struct {
    const char *path;
    trp_bytes bytes;
    trp_torch torch;           /* root is NULL until the file is unpickled */
    const trp_stored *tensors; /* NULL until they are listed */
    size_t tensors_size;       /* in bytes */
} mapped_file;

static mapped_file *find_file(const trp_checkpoint *checkpoint, const char *path)
{
    for (size_t i = TRP_LENGTH(checkpoint->files, mapped_file); i--;)
        if (trp_same(TRP_ITEMS(checkpoint->files, mapped_file)[i].path, path))
            return &TRP_ITEMS(checkpoint->files, mapped_file)[i];
    return NULL;
}

int trp_checkpoint_map(trp_checkpoint *checkpoint, const char *path, trp_bytes *file,
                       trp_error *err)
{
    const mapped_file *known = find_file(checkpoint, path);
    if (known) {
        *file = known->bytes;
        return 0;
    }
    struct stat status;
    if (stat(path, &status) < 0)
        return trp_fail(err, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode) || !status.st_size)
        return trp_fail(err, "it is empty, or not a regular file");
    size_t size = (size_t)status.st_size;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *map = fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (map == MAP_FAILED)
        return trp_fail(err, "%s", strerror(cause));
    *file = trp_bytes_over(map, size);
    trp_mapping watched = trp_mapping_watch(map, size);
    trp_buf_add(&checkpoint->maps, &watched, sizeof watched);
    checkpoint->mapped += size;
    mapped_file added = {.path = trp_arena_text(&checkpoint->arena, path), .bytes = *file};
    trp_buf_add(&checkpoint->files, &added, sizeof added);
    return 0;
}

int trp_checkpoint_map_torch(trp_checkpoint *checkpoint, const char *path, trp_torch *torch,
                             trp_buf *list, trp_error *err)
{
    trp_bytes file;
    if (trp_checkpoint_map(checkpoint, path, &file, err) < 0)
        return -1;
    mapped_file *known = find_file(checkpoint, path);
    *torch = known->torch;
    if (torch->root && (!list || known->tensors)) {
        if (list)
            trp_buf_add(list, known->tensors, known->tensors_size);
        return 0;
    }
    size_t start = list ? list->size : 0;
    /* A small header stands before each storage; reading ahead from each would fetch the data. */
    madvise((void *)file.data, file.size, MADV_RANDOM);
    if (trp_torch_open(torch, file, &checkpoint->arena, err) < 0 ||
        (list && trp_torch_list(torch, list, err) < 0))
        return -1;
    madvise((void *)file.data, file.size, MADV_NORMAL);
    known->torch = *torch;
    if (list && list->size > start) {
        known->tensors_size = list->size - start;
        known->tensors =
            trp_arena_copy(&checkpoint->arena, list->data + start, known->tensors_size);
    }
    return 0;
}
