/* For LD_PRELOAD: makes one call into the C library go wrong.
 *
 * FAULT_CALLS    the functions that count, by name
 * FAULT_AT       the one of their calls that fails, from 1; "fault" on standard error says it came
 * FAULT_SIGNAL   a signal to send the process before that call, which then does not fail
 * FAULT_NETWORK  if set, there is no O_TMPFILE, as on a network file system */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These stand in for functions whose headers would clash, and the macros take parameter lists.
 * NOLINTBEGIN(bugprone-macro-parentheses, clang-diagnostic-missing-prototypes) */
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char *calls;
static atomic_long left;

static bool fails(const char *name, int error)
{
    if (!calls || !strstr(calls, name) || --left != 0 || write(STDERR_FILENO, "fault\n", 6) < 0)
        return false;
    const char *number = getenv("FAULT_SIGNAL");
    if (number)
        return kill(getpid(), atoi(number)) < 0;
    errno = error;
    return true;
}

/* Counting starts here, after the libraries have set themselves up. */
int __libc_start_main(void *run, int argc, char **argv, void *a, void *b, void *c, void *d)
{
    __typeof__(__libc_start_main) *next = NEXT(__libc_start_main);
    const char *at = getenv("FAULT_AT");
    left = at ? atol(at) : 0;
    calls = getenv("FAULT_CALLS");
    return next(run, argc, argv, a, b, c, d);
}

int open(const char *path, int flags, ...)
{
    bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    va_list args;
    va_start(args, flags);
    int mode = unnamed || flags & O_CREAT ? va_arg(args, int) : 0;
    va_end(args);
    if (unnamed && getenv("FAULT_NETWORK"))
        return errno = EOPNOTSUPP, -1;
    return NEXT(open)(path, flags, mode);
}

/* Our messages go out through writev too. */
ssize_t writev(int fd, const void *parts, int count)
{
    return fd != STDERR_FILENO && fails("writev", ENOSPC) ? -1 : NEXT(writev)(fd, parts, count);
}

#define ON_DISK(name, parameters, arguments)                                                       \
    int name parameters                                                                            \
    {                                                                                              \
        return fails(#name, ENOSPC) ? -1 : NEXT(name) arguments;                                   \
    }

ON_DISK(fdatasync, (int fd), (fd))
ON_DISK(linkat, (int a, const char *from, int b, const char *to, int flags),
        (a, from, b, to, flags))
ON_DISK(unlink, (const char *path), (path))
ON_DISK(rename, (const char *from, const char *to), (from, to))

/* AddressSanitizer has an allocator of its own. */
#ifndef SANITIZED
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);

#define ALLOCATOR(name, real, parameters, arguments)                                               \
    void *name parameters                                                                          \
    {                                                                                              \
        return fails(#name, ENOMEM) ? NULL : __libc_##real arguments;                              \
    }

ALLOCATOR(malloc, malloc, (size_t size), (size))
ALLOCATOR(calloc, calloc, (size_t count, size_t size), (count, size))
ALLOCATOR(realloc, realloc, (void *old, size_t size), (old, size))
ALLOCATOR(aligned_alloc, memalign, (size_t align, size_t size), (align, size))

int posix_memalign(void **memory, size_t align, size_t size)
{
    return (*memory = aligned_alloc(align, size)) ? 0 : ENOMEM;
}

void *mmap(void *at, size_t size, int access, int flags, int fd, off_t offset)
{
    return fails("mmap", ENOMEM) ? (void *)-1 : NEXT(mmap)(at, size, access, flags, fd, offset);
}

int pthread_create(void *thread, const void *options, void *run, void *context)
{
    return fails("pthread_create", EAGAIN) ? EAGAIN
                                           : NEXT(pthread_create)(thread, options, run, context);
}
#endif
/* NOLINTEND(bugprone-macro-parentheses, clang-diagnostic-missing-prototypes) */
