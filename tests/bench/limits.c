/* The least that this machine needs to read an input and checksum our streams, or for a model's
 * arithmetic. The benchmark compiles this for the CPU at hand.
 *
 *   limits scan FILE BYTES   reads FILE through a fresh mapping and checksums BYTES in the cache
 *   limits multiply FLOPS    does that many float32 operations, as multiply-adds in registers
 *   limits copy              copies a pipe to a pipe, with one checksum for each side
 *
 * The first two use all CPUs. */
#include <fcntl.h>
#include <libdeflate.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STEP = 256 << 10, FILE_STEP = 4 << 20, SUMS = 12 };

#if defined __AVX512F__
enum { LANES = 16 };
#elif defined __AVX__
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));

static char *file;
static size_t file_size, amount;
static atomic_size_t file_taken, amount_taken, result;

static void *scan(void *unused)
{
    size_t sum = 0;
    for (size_t at; (at = atomic_fetch_add(&file_taken, FILE_STEP)) < file_size;) {
        size_t size = file_size - at < FILE_STEP ? file_size - at : FILE_STEP;
        for (size_t i = 0; i < size; i += 64)
            sum += (size_t)file[at + i];
        madvise(file + at, size, MADV_DONTNEED);
    }
    char block[STEP] = {0};
    while (atomic_fetch_add(&amount_taken, STEP) < amount)
        sum = libdeflate_crc32((uint32_t)sum, block, STEP);
    result += sum;
    return unused;
}

static void *multiply(void *unused)
{
    floats sums[SUMS], factor = 0.5f - (floats){0};
    for (int i = 0; i < LANES; i++)
        factor[i] /= (float)(i + 1);
    for (int k = 0; k < SUMS; k++)
        sums[k] = factor * (float)k;
    size_t flops = (size_t)2 * SUMS * STEP * LANES;
    while (atomic_fetch_add(&amount_taken, flops) < amount)
        for (int i = 0; i < STEP; i++)
            for (int k = 0; k < SUMS; k++)
                sums[k] = sums[k] * factor + factor;
    for (int k = 1; k < SUMS; k++)
        sums[0] += sums[k];
    for (int i = 0; i < LANES; i++)
        result += (size_t)sums[0][i];
    return unused;
}

static int on_all_cpus(void *work(void *))
{
    cpu_set_t cpus;
    pthread_t threads[CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return 1;
    int count = CPU_COUNT(&cpus);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, NULL))
            return 1;
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

static int copy_pipe(void)
{
    static char block[STEP];
    fcntl(STDIN_FILENO, F_SETPIPE_SZ, 1 << 20);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, 1 << 20);
    ssize_t n;
    while ((n = read(STDIN_FILENO, block, STEP)) > 0) {
        result += libdeflate_crc32(libdeflate_crc32(0, block, (size_t)n), block, (size_t)n);
        if (write(STDOUT_FILENO, block, (size_t)n) != n)
            return 1;
    }
    return n < 0;
}

int main(int argc, char **argv)
{
    amount = strtoull(argv[argc - 1], NULL, 10);
    if (argc == 2 && !strcmp(argv[1], "copy"))
        return copy_pipe();
    if (argc == 3 && !strcmp(argv[1], "multiply"))
        return on_all_cpus(multiply);
    if (argc != 4 || strcmp(argv[1], "scan"))
        return 2;
    int fd = open(argv[2], O_RDONLY);
    file_size = (size_t)lseek(fd, 0, SEEK_END);
    file = mmap(NULL, file_size, PROT_READ, MAP_SHARED, fd, 0);
    return file == MAP_FAILED || on_all_cpus(scan);
}
