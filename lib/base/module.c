#include "base/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int trp_module_load(const char *name, int version, const char *needs, const void **table,
                    trp_error *err)
{
    char program[PATH_MAX], path[PATH_MAX + 64], symbol[64];
    if (!realpath("/proc/self/exe", program))
        return trp_fail(err, "/proc/self/exe: %s", strerror(errno));
    snprintf(path, sizeof path, "%s/lib/trainpipe/%s.so", dirname(dirname(program)), name);
    snprintf(symbol, sizeof symbol, "trp_%s", name);
    if (access(path, F_OK) < 0)
        return trp_fail(err, "there is no %s; install %s and run make again", path, needs);
    /* Global, because Open MPI's own plug-ins look for its symbols. */
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!module || !(*table = dlsym(module, symbol)))
        return trp_fail(err, "%s", dlerror());
    if (*(const int *)*table != version)
        return trp_fail(err, "%s is of another release of trainpipe", path);
    return 0;
}
