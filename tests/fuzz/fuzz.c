#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "base/notice.h"
#include "base/path.h"
#include "base/pool.h"
#include "simd/kernel.h"

trp_arena fuzz_arena;
const char *fuzz_folder;
bool fuzz_piped;
static fuzz_target *target;

void fuzz_abort(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

void fuzz_touch(const void *data, size_t size)
{
    static volatile uint32_t sum;
    /* The sanitizers watch memcpy, but not other libraries. */
    char part[4096];
    for (size_t at = 0, n; (n = TRP_MIN(size - at, sizeof part)); at += n)
        sum = libdeflate_crc32(sum, memcpy(part, (const char *)data + at, n), n);
}

static void take_notice(const char *text)
{
    fuzz_touch(text, strlen(text));
}

void fuzz_choose(const char *name)
{
#define ROW(name) {#name, fuzz_##name},
    static const struct {
        const char *name;
        fuzz_target *run;
    } targets[] = {FUZZ_TARGETS(ROW)};
    for (size_t i = 0; i < TRP_COUNT(targets); i++)
        if (trp_same(targets[i].name, name))
            target = targets[i].run;
    if (!target) {
        fprintf(stderr, "there is no fuzz target \"%s\"\n", name ? name : "");
        exit(2);
    }
    trp_hooks.notice = take_notice;
    trp_pool_set_threads(1);
    trp_max = (trp_limits){1 << 20, 1 << 20};
    REQUIRE(trp_kernel_select(NULL, &(trp_error){0}) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int fuzz_run(const void *data, size_t size, trp_error *err)
{
    /* On a disk, the files would take longer than the parser. */
    const char *top = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    fuzz_folder = mkdtemp(trp_arena_printf(&fuzz_arena, "%s/trainpipe-fuzz.XXXXXX", top));
    REQUIRE(fuzz_folder);
    char *copy = memcpy(trp_alloc(size, 1), data, size);
    *err = (trp_error){0};
    int rc = target(copy, size, err);
    REQUIRE(rc == 0 || (rc == -1 && err->status && *err->message));
    REQUIRE(nftw(fuzz_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    free(copy);
    trp_arena_reset(&fuzz_arena);
    return rc;
}

static const char *put_file(const char *name, const char *data, size_t size)
{
    char *path = (char *)trp_path_join(fuzz_folder, name, &fuzz_arena);
    for (char *slash = path + strlen(fuzz_folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd >= 0)
        REQUIRE(write(fd, data, size) == (ssize_t)size && close(fd) == 0);
    return path;
}

const char *fuzz_unpack(const char *data, size_t size, const char *name)
{
    const char *end = data + size, *first = NULL;
    for (const char *p = data, *stop; end - p > 4 && !memcmp(p, "==> ", 4); p = stop + 1) {
        const char *close = memmem(p + 4, (size_t)TRP_MIN(end - p - 4, 64), " <==\n", 5);
        const char *file = close ? trp_arena_copy(&fuzz_arena, p + 4, (size_t)(close - p - 4)) : "";
        if (!*file || strstr(file, ".."))
            break;
        stop = memmem(close + 5, (size_t)(end - close - 5), "\n==> ", 5);
        file = put_file(file, close + 5, (size_t)((stop ? stop : end) - close - 5));
        first = first ? first : file;
        if (!stop)
            break;
    }
    return first ? first : put_file(name, data, size);
}

int fuzz_both_ways(fuzz_reader *read, const char *path, const void *options, trp_error *err)
{
    trp_buf whole = {0}, in_parts = {0};
    int rc = read(path, options, &whole, err);
    fuzz_piped = true;
    REQUIRE(rc < 0 || read(path, options, &in_parts, err) == 0);
    fuzz_piped = false;
    REQUIRE(rc < 0 || (whole.size == in_parts.size &&
                       !memcmp(trp_buf_text(&whole), trp_buf_text(&in_parts), whole.size)));
    trp_buf_free(&whole);
    trp_buf_free(&in_parts);
    return rc;
}

/* The linker sends the library's calls to these. A mapping is a copy on the heap, since
 * AddressSanitizer would not see a read past the end of a real one. No program is started. */
__typeof__(mmap) __wrap_mmap;
__typeof__(munmap) __wrap_munmap;
__typeof__(read) __wrap_read, __real_read;
__typeof__(trp_child_start) __wrap_trp_child_start;
__typeof__(ZSTD_DCtx_setParameter) __wrap_ZSTD_DCtx_setParameter;

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    (void)at, (void)protection, (void)flags;
    if (fuzz_piped)
        return MAP_FAILED;
    void *copy = trp_alloc(size, 1);
    REQUIRE(pread(fd, copy, size, offset) == (ssize_t)size);
    return copy;
}

int __wrap_munmap(void *at, size_t size)
{
    (void)size;
    free(at);
    return 0;
}

ssize_t __wrap_read(int fd, void *to, size_t size)
{
    size_t most = fuzz_piped ? (size_t)lseek(fd, 0, SEEK_CUR) * 7 % 61 + 1 : size;
    return __real_read(fd, to, TRP_MIN(size, most));
}

/* The tools let zstd reserve the 2 GiB of --long=31, which libFuzzer would take for a fault. */
size_t __wrap_ZSTD_DCtx_setParameter(ZSTD_DCtx *context, ZSTD_dParameter parameter, int value)
{
    (void)context, (void)parameter, (void)value;
    return 0;
}

int __wrap_trp_child_start(trp_child *child, const char *const *argv, const char *extra,
                           trp_error *err)
{
    (void)child, (void)extra;
    return trp_fail(err, "this is for %s", argv[0]);
}
