#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/pool.h"
#include "cli/completion.h"
#include "cli/console.h"
#include "cli/help.h"
#include "cli/mpi.h"
#include "io/source.h"
#include "simd/kernel.h"

static const trp_command *current_command;
static trp_arena arena; /* lasts as long as the process */
static trp_io io = {.raw = {TRP_UNSET, TRP_UNSET}};
static int64_t threads;
static const char *device = "auto";
static int shell = TRP_UNSET;
static bool quiet, wants_help, wants_version;

static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
static const trp_option none[] = {{0}};
static const trp_option token_options[] = {
    HEADING("Input"),
    CHOICE("raw-dtype", &io.raw.dtype, ONE_OF("uint16", "uint32"),
           "the ids of token files that have no header"),
    INT("eos-id", &io.raw.eos_id, 0, INT32_MAX, "the id that ends a document in a flat token file"),
    {0}};
static const trp_option blend_options[] = {
    HEADING("Input"),
    TEXT("blend", "FILE", &io.blend,
         "read the feed that this JSON file describes, in place of files"),
    FLAG("held-out", &io.held_out, "read the documents that the blend holds out instead"),
    {0}};
static const trp_option json_options[] = {
    HEADING("Output"), FLAG("json", &io.json, "write JSON lines, not a tensor stream"), {0}};
static const trp_option stats_options[] = {
    HEADING("Output"),
    TEXT("stats", "FILE", &io.stats, "write counts that account for every token"),
    {0}};
static const trp_option metric_options[] = {
    HEADING("Device and dashboards"),
    {"device", "auto|cpu|cuda[:N]", "where the arithmetic runs", TRP_OPT_TEXT, &device,
     .choices = devices},
    TEXT("tensorboard", "DIR", &io.tensorboard, "also write the metrics as TensorBoard events"),
    TEXT("plot", "FILE", &io.plot, "also draw them, as SVG"),
    {0}};
static const trp_option output_options[] = {
    HEADING("Output"),
    TEXT("output", "FILE", &io.output, "write FILE, whole or not at all; .gz and .zst compress"),
    {0}};
static const trp_option common_options[] = {
    HEADING("General"),
    INT("threads", &threads, 1, TRP_MAX_THREADS, "threads to use (the CPUs this process may use)"),
    FLAG("quiet", &quiet, "print nothing but errors on standard error"),
    FLAG("help", &wants_help, "show this text"),
    FLAG("version", &wants_version, "show the version and the vector level in use"),
    CHOICE("completion", &shell, ONE_OF("bash", "zsh"), "print a script that completes options"),
    {0},
};

int trp_cli_status(int rc, const trp_error *err)
{
    trp_child_stop_idle();
    trp_console_clear();
    trp_mpi_finish(&io.cluster, rc < 0 ? err : NULL);
    return rc < 0 ? err->status : 0;
}

void trp_cli_misuse(const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    trp_error err;
    exit(trp_cli_status(trp_misuse(&err, "%s; see %s --help", text, current_command->name), &err));
}

static int64_t whole_number(const char *dashes, const char *name, const char *text, int64_t min,
                            int64_t max)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < min || value > max)
        trp_cli_misuse("%s%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                       dashes, name, min, max, text);
    return value;
}

static void add_file(const char *name, const char *path)
{
    io.names = trp_arena_extend(&arena, io.names, io.files.count, sizeof name);
    io.names[io.files.count] = name;
    trp_strings_add(&io.files, path, &arena);
}

static void add_items(const trp_option *option, const char *text)
{
    trp_ints *ids = option->target;
    trp_strings *names = option->target;
    /* An empty list of ids still overrides meta. */
    if (option->kind == TRP_OPT_IDS && !ids->at)
        ids->at = trp_arena_alloc(&arena, 1, sizeof *ids->at);
    char *rest = trp_arena_text(&arena, text);
    for (const char *item; (item = strtok_r(rest, ", ", &rest));) {
        if (option->kind == TRP_OPT_IDS) {
            int64_t *all = trp_arena_extend(&arena, (void *)ids->at, ids->count, sizeof *all);
            all[ids->count++] = whole_number("--", option->name, item, 0, INT32_MAX);
            ids->at = all;
        } else if ((int64_t)names->count < option->max) {
            trp_strings_add(names, item, &arena);
        } else {
            trp_cli_misuse("--%s takes at most %" PRId64 " names", option->name, option->max);
        }
    }
}

static void set_option(const trp_option *option, const char *text)
{
    char *end;
    if (!*text && option->kind != TRP_OPT_IDS && option->kind != TRP_OPT_FLAG)
        trp_cli_misuse("--%s has an empty value", option->name);
    switch (option->kind) {
    case TRP_OPT_HEADING:
        break;
    case TRP_OPT_FLAG:
        *(bool *)option->target = true;
        break;
    case TRP_OPT_INT:
        *(int64_t *)option->target =
            whole_number("--", option->name, text, option->min, option->max);
        break;
    case TRP_OPT_SHARE: {
        double share = *(double *)option->target = strtod(text, &end);
        if (*end || !(share >= 0 && share <= 1))
            trp_cli_misuse("--%s takes a number from 0 to 1, not '%s'", option->name, text);
        break;
    }
    case TRP_OPT_TEXT:
        *(const char **)option->target = text;
        break;
    case TRP_OPT_CHOICE:
        if ((*(int *)option->target = trp_choice(option->choices, text)) < 0)
            trp_cli_misuse("--%s takes %s, not '%s'", option->name,
                           trp_help_choices(option->choices, &arena), text);
        break;
    case TRP_OPT_NAMES:
    case TRP_OPT_IDS:
        add_items(option, text);
        break;
    case TRP_OPT_INPUT:
        if (!(end = strchr(text, '=')) || end == text || !end[1])
            trp_cli_misuse("--%s takes NAME=FILE, not '%s'", option->name, text);
        add_file(trp_arena_copy(&arena, text, (size_t)(end - text)), end + 1);
    }
}

/* Names must be whole: an abbreviation would stop working when a later release adds an option. */
static const trp_option *find_option(const trp_option *const *tables, const char *word,
                                     size_t length)
{
    char *name = trp_arena_copy(&arena, word, length);
    const char *similar = NULL;
    for (char *p = name; (p = strchr(p, '_'));)
        *p = '-';
    for (; *tables; tables++) {
        for (const trp_option *option = *tables; option->name; option++) {
            if (length && strlen(option->name) == length && !memcmp(option->name, word, length))
                return option;
            if (!similar && length > 2 && strstr(option->name, name))
                similar = option->name;
        }
    }
    if (similar)
        trp_cli_misuse("there is no option --%.*s; --%s may be the one", (int)length, word,
                       similar);
    trp_cli_misuse("there is no option --%.*s", (int)length, word);
}

/* Takes one option with its value, and returns the words after them. */
static char **take_option(const trp_option *const *tables, char **words)
{
    const char *word = *words++, *value = strchr(word, '=');
    const trp_option *option;
    if (word[1] == '-') {
        option = find_option(tables, word + 2, strcspn(word + 2, "="));
        value = value ? value + 1 : NULL;
    } else if (word[1] == 'o' || trp_same(word, "-h")) {
        option = word[1] == 'o' ? find_option(tables, "output", 6) : find_option(tables, "help", 4);
        value = word[2] ? word + 2 : NULL;
    } else {
        trp_cli_misuse("there is no option %s", word);
    }
    if (option->kind == TRP_OPT_FLAG && value)
        trp_cli_misuse("--%s takes no value", option->name);
    if (option->kind != TRP_OPT_FLAG && !value && (!(value = *words++) || !strncmp(value, "--", 2)))
        trp_cli_misuse("--%s needs a value", option->name);
    set_option(option, value ? value : "");
    return words;
}

static void read_environment(void)
{
    trp_error err;
    const char *limit = getenv("TRAINPIPE_MAX_RECORD");
    if (trp_kernel_select(getenv("TRAINPIPE_ISA"), &err) < 0)
        trp_cli_misuse("TRAINPIPE_ISA: %s", err.message);
    if (!limit || !*limit)
        return;
    size_t bytes = (size_t)whole_number("", "TRAINPIPE_MAX_RECORD", limit, 1, (int64_t)1 << 60);
    /* A value below the default limit of lines lowers both limits. Any other value never lowers the
     * limit of frames. */
    trp_max.frame = bytes < trp_max.line ? bytes : TRP_MAX(bytes, trp_max.frame);
    trp_max.line = bytes;
}

static void read_device(void)
{
    bool numbered = !strncmp(device, "cuda:", 5);
    int kind = trp_choice(devices, numbered ? "cuda" : device);
    if (kind < 0)
        trp_cli_misuse("--device takes auto, cpu, cuda or cuda:N, not '%s'", device);
    io.device.kind = (trp_device_kind)kind;
    io.device.gpu =
        numbered ? (int)whole_number("--", "device cuda:N", device + 5, 0, INT32_MAX) : TRP_UNSET;
}

static _Noreturn void exit_after_printing(void)
{
    if (fflush(stdout) == 0)
        exit(0);
    trp_console_say(trp_arena_printf(&arena, "stdout: %s", strerror(errno)));
    exit(TRP_BAD_DATA);
}

trp_io trp_cli_start(const trp_command *command, int argc, char **argv)
{
    const trp_option *const tables[] = {command->options,
                                        command->reads_blends ? blend_options : none,
                                        command->reads_documents ? token_options : none,
                                        output_options,
                                        command->writes_records ? json_options : none,
                                        command->writes_stats ? stats_options : none,
                                        command->writes_metrics ? metric_options : none,
                                        trp_mpi_options(command),
                                        common_options,
                                        NULL};
    current_command = command;
    trp_console_start(command->name, &quiet);
    read_environment();
    /* Look for --help first, before any option changes the defaults that the help shows. */
    for (int i = 1; i < argc && !trp_same(argv[i], "--"); i++) {
        if (trp_same(argv[i], "--help") || trp_same(argv[i], "-h")) {
            trp_help_print(command, tables);
            exit_after_printing();
        }
    }
    bool options_ended = false;
    for (char **words = argv + (argc > 0); *words;) {
        if (!options_ended && trp_same(*words, "--"))
            options_ended = true, words++;
        else if (options_ended || (*words)[0] != '-' || !(*words)[1])
            add_file(NULL, *words++);
        else
            words = take_option(tables, words);
    }
    if (wants_version) {
        printf("%s (trainpipe) %s, %s\n", command->name, TRP_VERSION, trp_kernel->name);
        exit_after_printing();
    }
    if (shell != TRP_UNSET) {
        trp_completion_print(command, tables, (trp_shell)shell);
        exit_after_printing();
    }
    /* oneDNN and NCCL print their logs to stdout. Our output goes to the descriptor itself. */
    stdout = stderr;
    if (io.blend && io.files.count)
        trp_cli_misuse("--blend takes the place of input files, such as %s", io.files.at[0]);
    if (io.held_out && !io.blend)
        trp_cli_misuse("--held-out needs --blend");
    if (!io.files.count)
        add_file(NULL, io.blend ? io.blend : "-");
    read_device();
    trp_error err;
    if (trp_mpi_start(command, &io, &threads, &err) < 0)
        exit(trp_cli_status(-1, &err));
    trp_pool_set_threads((int)threads);
    return io;
}
