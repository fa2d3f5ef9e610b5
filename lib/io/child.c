#include "io/child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/notice.h"
#include "base/path.h"

/* The exit statuses that shells give these cases. */
enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

static const char CONTROL[] = "TRAINPIPE_CONTROL_FD=";

static trp_child idle;

/* posix_spawn could not tie the child's life to the parent's. */
static _Noreturn void exec_child(const char *const *argv, const char *const *envp, int input,
                                 int output, int control, pid_t parent)
{
    /* Standard input may be a later input of the parent. */
    input = input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        fcntl(control, F_SETFD, 0) < 0)
        _exit(CANNOT_RUN);
    execvpe(argv[0], (char *const *)argv, (char *const *)envp);
    /* EACCES may only mean that a folder on PATH cannot be searched. */
    _exit(errno == ENOENT || errno == ENOTDIR || errno == EACCES ? NOT_FOUND : CANNOT_RUN);
}

static const char *const *environment_with(int control, trp_arena *arena)
{
    trp_strings all = {0};
    trp_strings_add(&all, trp_arena_printf(arena, "%s%d", CONTROL, control), arena);
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, CONTROL, strlen(CONTROL)) != 0)
            trp_strings_add(&all, *entry, arena);
    trp_strings_add(&all, NULL, arena);
    return all.at;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int start(trp_child *child, const char *const *argv, const char *extra, bool has_input,
                 trp_error *err)
{
    int input[2] = {-1, -1}, output[2] = {-1, -1}, control[2] = {-1, -1};
    pid_t parent = getpid(), pid = -1;
    trp_arena arena = {0};
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, the exit status would be lost */
    if (pipe2(output, O_CLOEXEC) == 0 && fcntl(output[0], F_SETFL, O_NONBLOCK) == 0 &&
        (!has_input || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) == 0) &&
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) == 0) {
        const char *const *envp = environment_with(control[1], &arena);
        if ((pid = fork()) == 0)
            exec_child(argv, envp, input[1], output[1], control[1], parent);
    }
    int rc = pid < 0 ? trp_fail(err, "cannot start %s: %s", argv[0], strerror(errno)) : 0;
    trp_arena_free(&arena);
    close_if_open(&input[1]);
    close_if_open(&output[1]);
    close_if_open(&control[1]);
    *child = (trp_child){argv[0], extra, TRP_MAX(pid, 0), 0, input[0], output[0], control[0]};
    return rc;
}

int trp_child_start(trp_child *child, const char *const *argv, const char *extra, trp_error *err)
{
    return start(child, argv, extra, false, err);
}

int trp_child_start_with_input(trp_child *child, const char *const *argv, const char *extra,
                               trp_error *err)
{
    return start(child, argv, extra, true, err);
}

bool trp_child_reuse(trp_child *child, const char *const *argv)
{
    if (!trp_same(idle.name, argv[0]))
        return false;
    trp_buf packet = {0};
    while (*++argv)
        trp_buf_add(&packet, *argv, strlen(*argv) + 1);
    bool sent = send(idle.control, packet.data, packet.size, MSG_NOSIGNAL) >= 0;
    trp_buf_free(&packet);
    if (sent) {
        *child = idle;
        child->written = child->drained = false;
        idle = (trp_child){0};
    }
    return sent;
}

static void reap(trp_child *child)
{
    while (child->pid && waitpid(child->pid, &child->status, 0) < 0 && errno == EINTR)
        ;
    child->pid = 0;
}

/* The Python package that was installed with this tool, or else its place in the source. */
static const char *python_package(trp_arena *arena)
{
    char program[PATH_MAX];
    if (realpath("/proc/self/exe", program)) {
        const char *prefix = trp_path_folder(trp_path_folder(program, arena), arena);
        const char *package = trp_path_join(prefix, "share/trainpipe/python", arena);
        if (trp_path_is_folder(package))
            return package;
    }
    return "./lib/python";
}

static int fail_not_found(const trp_child *child, trp_error *err)
{
    trp_arena arena = {0};
    int rc = trp_fail(err,
                      "reading this needs %s, which is not on PATH; pip install '%s[%s]' "
                      "installs it; see trainpipe-python(3)",
                      child->name, python_package(&arena), child->extra);
    trp_arena_free(&arena);
    return rc;
}

static int check_exit(trp_child *child, trp_error *err)
{
    reap(child);
    if (WIFSIGNALED(child->status))
        return trp_fail(err, "%s died of signal %d", child->name, WTERMSIG(child->status));
    int status = WEXITSTATUS(child->status);
    if (status == NOT_FOUND)
        return fail_not_found(child, err);
    return status ? trp_fail(err, "%s failed with status %d", child->name, status) : 0;
}

static void take_packet(trp_child *child)
{
    char text[2048];
    ssize_t n = recv(child->control, text, sizeof text, 0);
    if (n <= 0)
        close_if_open(&child->control);
    else if (*text == '\n')
        child->written = true;
    else
        trp_notice("%.*s", (int)n, text);
}

/* The input is a socket, since a write to a closed pipe would raise SIGPIPE. */
int trp_child_write(trp_child *child, const void *bytes, size_t size, trp_error *err)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t n = send(child->input, (const char *)bytes + sent, size - sent, MSG_NOSIGNAL);
        if (n < 0 && (errno == EPIPE || errno == ECONNRESET))
            break;
        if (n < 0 && errno != EINTR)
            return trp_fail(err, "cannot write to %s: %s", child->name, strerror(errno));
        sent += (size_t)TRP_MAX(n, 0);
    }
    return 0;
}

ssize_t trp_child_read(trp_child *child, char *to, size_t room, trp_error *err)
{
    for (;;) {
        ssize_t n = read(child->output, to, room);
        if (n >= 0)
            return n ? n : check_exit(child, err);
        if (errno != EAGAIN)
            return trp_fail(err, "%s", strerror(errno));
        if ((child->drained = child->written))
            return 0;
        struct pollfd ends[] = {{child->output, POLLIN, 0}, {child->control, POLLIN, 0}};
        if (poll(ends, TRP_COUNT(ends), -1) < 0 && errno != EINTR)
            return trp_fail(err, "%s", strerror(errno));
        if (ends[1].revents)
            take_packet(child);
    }
}

static void stop(trp_child *child)
{
    if (!child->name)
        return;
    if (child->pid)
        kill(child->pid, SIGKILL); /* before it can complain of a closed pipe */
    reap(child);
    close_if_open(&child->input);
    close_if_open(&child->output);
    close_if_open(&child->control);
    *child = (trp_child){0};
}

void trp_child_release(trp_child *child)
{
    if (!child->drained) {
        stop(child);
        return;
    }
    stop(&idle);
    idle = *child;
    *child = (trp_child){0};
}

void trp_child_stop_idle(void)
{
    stop(&idle);
}
