#include "cli/console.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/print.h"
#include "base/utf8.h"
#include "base/util.h"
#include "io/atomic_file.h"

static const char *tool_name;
static const bool *is_quiet;
static atomic_bool progress_shown;
static double started;

/* One write, so that the lines of a pipeline's tools do not mix. Safe in a signal handler. */
static void put(const char *a, const char *b, const char *c, const char *d)
{
    struct iovec parts[] = {{(char *)a, strlen(a)},
                            {(char *)b, strlen(b)},
                            {(char *)c, strlen(c)},
                            {(char *)d, strlen(d)}};
    if (writev(STDERR_FILENO, parts, TRP_COUNT(parts)) < 0)
        return; /* there is nowhere left to complain */
}

void trp_console_clear(void)
{
    if (atomic_exchange(&progress_shown, false))
        put("\r\033[K", "", "", "");
}

/* Messages quote the input, which must not be able to steer the terminal. */
static void say(const char *prefix, const char *text)
{
    char plain[4096];
    size_t n = 0;
    for (const char *end = text + strnlen(text, sizeof plain - 1); text < end;) {
        uint32_t code;
        size_t size = (size_t)trp_utf8_get(text, end, &code);
        bool hidden = !size || (trp_is_control(code) && code != '\n');
        memcpy(plain + n, hidden ? "?" : text, hidden ? 1 : size);
        n += hidden ? 1 : size;
        text += TRP_MAX(size, 1);
    }
    plain[n] = 0;
    trp_console_clear();
    put(prefix, *prefix ? ": " : "", plain, "\n");
}

void trp_console_say(const char *text)
{
    say(tool_name, text);
}

static void on_notice(const char *text)
{
    if (!*is_quiet)
        trp_console_say(text);
}

static void on_log(const char *line)
{
    if (!*is_quiet)
        say("", line);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static const char *scaled(double value, char text[static 16])
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t i = 0;
    for (; value >= 999.5 && i + 1 < TRP_COUNT(prefixes); i++)
        value /= 1000;
    snprintf(text, 16, "%.3g%s", value, prefixes[i]);
    return text;
}

static void on_progress(int64_t done, int64_t total, const char *unit)
{
    static double shown_at, since;
    static int64_t first, last;
    static const char *counting;
    if (!unit) {
        trp_console_clear();
        return;
    }
    double now = seconds();
    if (unit != counting || done < last) /* another file, or another stage */
        counting = unit, first = done, since = now;
    last = done;
    if (*is_quiet || now - started < 1 || now - shown_at < 0.2 || now == since)
        return;
    shown_at = now;
    char line[160], amount[16], speed[16];
    double rate = (double)(done - first) / (now - since);
    int n = snprintf(line, sizeof line, ": %s %s, %s/s", scaled((double)done, amount), unit,
                     scaled(rate, speed));
    if (total > done && rate > 0) {
        int bar = (int)(20 * (double)done / (double)total);
        long left = (long)TRP_MIN((double)(total - done) / rate, 1e7);
        snprintf(line + n, sizeof line - (size_t)n, " [%-20.*s] %ld:%02ld left", bar,
                 "####################", left / 60, left % 60);
    }
    put("\r", tool_name, line, "\033[K");
    progress_shown = true;
}

static _Noreturn void die(const char *why)
{
    /* Threads tend to meet the same fault at once. */
    static atomic_bool said;
    if (atomic_exchange(&said, true))
        for (;;)
            pause();
    trp_atomic_files_abandon();
    trp_console_say(why);
    _exit(TRP_BAD_DATA);
}

static void on_out_of_memory(size_t bytes)
{
    char text[64];
    snprintf(text, sizeof text, "out of memory, asking for %zu bytes", bytes);
    die(text);
}

/* std::set_new_handler, in a tool that loads oneDNN, whose std::bad_alloc nothing here can catch.
 */
extern void *set_new_handler(void (*)(void)) __asm__("_ZSt15set_new_handlerPFvvE")
    __attribute__((weak));

static void on_failed_new(void)
{
    die("out of memory");
}

/* oneDNN does not check all its allocations, and crashes after one that failed. So a crash with
 * almost no memory left is reported with that as its likely cause; any other is raised again, for
 * the usual handler. */
static struct sigaction usual_crash;

static void on_crash(int number, siginfo_t *info, void *context)
{
    enum { LITTLE = 128 << 20 };
    (void)context;
    bool fault = info->si_code > 0; /* a fault recurs on return; else a process sent the signal */
    if (fault && mmap(NULL, LITTLE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
                     MAP_FAILED)
        die("crashed with less than 128 MiB left, so probably out of memory");
    sigaction(number, &usual_crash, NULL);
    if (!fault)
        raise(number);
}

static void on_signal(int number)
{
    if (number == SIGBUS)
        die("an input file shrank or changed, or its disk failed, while it was being read");
    trp_atomic_files_abandon();
    trp_console_clear();
    signal(number, SIG_DFL);
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, number);
    pthread_sigmask(SIG_UNBLOCK, &own, NULL);
    raise(number);
    _exit(128 + number); /* a container's first process does not die of its own signals */
}

/* A file that took the number of a closed standard stream would receive what is meant for that. The
 * stand-ins are open the wrong way round, so that using one still fails. */
static void fill_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) < 0)
            die("a standard stream is closed, and /dev/null cannot take its place");
}

void trp_console_start(const char *tool, const bool *quiet)
{
    static const int endings[] = {SIGPIPE, SIGBUS,  SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    tool_name = tool;
    is_quiet = quiet;
    fill_closed_streams();
    started = seconds();
    const char *setting = getenv("TRAINPIPE_PROGRESS");
    bool progress = isatty(STDERR_FILENO) && !(setting && trp_same(setting, "0"));
    trp_hooks = (trp_callbacks){on_notice, on_log, progress ? on_progress : NULL, on_out_of_memory};
    if (set_new_handler) {
        set_new_handler(on_failed_new);
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO},
                  &usual_crash);
    }
    /* What nohup ignores stays ignored; a closed pipe ends a filter whatever its parent did. */
    for (size_t i = 0; i < TRP_COUNT(endings); i++)
        if (signal(endings[i], on_signal) == SIG_IGN && endings[i] != SIGPIPE)
            signal(endings[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails, with a message */
}
