#include "io/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The exit statuses that shells give these cases. */
enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

/* posix_spawn could not tie the child's life to the parent's. */
static _Noreturn void become(const char *const *argv, int output, pid_t parent)
{
    /* Standard input may be a later input of the parent. */
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
        dup2(nothing, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0)
        _exit(CANNOT_RUN);
    execvp(argv[0], (char *const *)argv);
    /* EACCES may only mean that a folder on PATH cannot be searched. */
    _exit(errno == ENOENT || errno == ENOTDIR || errno == EACCES ? NOT_FOUND : CANNOT_RUN);
}

int trp_child_start(trp_child *child, const char *const *argv, const char *advice, trp_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return trp_fail(err, "cannot start %s: %s", argv[0], strerror(errno));
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, the exit status would be lost */
    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become(argv, ends[1], parent);
    int cause = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return trp_fail(err, "cannot start %s: %s", argv[0], strerror(cause));
    }
    *child = (trp_child){argv[0], advice, pid};
    return ends[0];
}

static void reap(trp_child *child)
{
    while (child->pid && waitpid(child->pid, &child->status, 0) < 0 && errno == EINTR)
        ;
    child->pid = 0;
}

int trp_child_wait(trp_child *child, trp_error *err)
{
    reap(child);
    if (WIFSIGNALED(child->status))
        return trp_fail(err, "%s died of signal %d", child->name, WTERMSIG(child->status));
    int status = WEXITSTATUS(child->status);
    if (status == NOT_FOUND)
        return trp_fail(err, "reading this needs %s, which is not on PATH; %s", child->name,
                        child->advice);
    return status ? trp_fail(err, "%s failed with status %d", child->name, status) : 0;
}

void trp_child_stop(trp_child *child)
{
    if (child->pid)
        kill(child->pid, SIGKILL);
    reap(child);
}
