#include "run/dashboard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/span.h"
#include "report/tensorboard.h"
#include "run/outputs.h"

static int make_folders(char *path, trp_error *err)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            return trp_fail(err, "%s: %s", path, strerror(errno));
    }
    return access(path, W_OK) < 0 ? trp_fail(err, "%s: %s", path, strerror(errno)) : 0;
}

int trp_dashboard_open(trp_dashboard *board, const trp_io *io, trp_strings panels, trp_error *err)
{
    *board = (trp_dashboard){.events = -1, .chart = {.panels = panels, .x_name = "step"}};
    if (io->cluster.world.rank)
        return 0;
    board->folder = io->tensorboard;
    struct stat status;
    if (board->folder && strstr(board->folder, "://"))
        return trp_misuse(err, "--tensorboard takes a local folder, not %s", board->folder);
    if (board->folder &&
        make_folders(trp_arena_printf(&board->arena, "%s/", board->folder), err) < 0)
        return -1;
    /* If the user forgets its file name, --plot takes the next checkpoint for one. */
    if (io->plot && !trp_ends_with(io->plot, ".svg") && !trp_same(io->plot, "-") &&
        (stat(io->plot, &status) < 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return trp_misuse(err, "--plot %s: it writes SVG, to a file named *.svg", io->plot);
    return io->plot ? trp_sink_open(&board->plot, io->plot, err) : 0;
}

/* TensorBoard reads the files of a folder in the order of their names, and takes a step that is
 * lower than the last for a restart, which discards the later ones. So a file is named by its step.
 */
static int open_events(trp_dashboard *board, int64_t step, double time, trp_error *err)
{
    bool continues =
        board->events >= 0 && (step == board->step || (board->live && step > board->step));
    board->step = step;
    if (continues)
        return 0;
    char *path =
        trp_arena_printf(&board->arena, "%s/events.out.tfevents.step%019" PRId64 ".%.6f.%d",
                         board->folder, step, time, (int)getpid());
    int rc = board->events >= 0 ? close(board->events) : 0;
    board->events = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    trp_tensorboard_version(&board->pending, time);
    return rc < 0 || board->events < 0 ? trp_fail(err, "%s: %s", path, strerror(errno)) : 0;
}

static int write_events(trp_dashboard *board, trp_error *err)
{
    for (trp_buf *bytes = &board->pending; bytes->size;) {
        ssize_t n = write(board->events, bytes->data, bytes->size);
        if (n < 0)
            return trp_fail(err, "%s: %s", board->folder, strerror(errno));
        trp_buf_shift(bytes, (size_t)n);
    }
    return 0;
}

/* SIZE_MAX if the chart has no room for another line. */
static size_t line_named(trp_dashboard *board, const char *name)
{
    trp_strings *lines = &board->chart.lines;
    uint64_t key = trp_span_hash((trp_span){name, strlen(name)}) | 1;
    for (size_t number; (number = trp_hash_map_get(&board->line_numbers, key)); key += 2)
        if (trp_same(lines->at[number - 1], name))
            return number - 1;
    if (board->most_lines && lines->count == board->most_lines) {
        trp_notice_once("--plot leaves out all but the first %zu lines", lines->count);
        return SIZE_MAX;
    }
    trp_strings_add(lines, trp_arena_text(&board->arena, name), &board->arena);
    *trp_hash_map_at(&board->line_numbers, key) = lines->count;
    return lines->count - 1;
}

void trp_dashboard_draw(trp_dashboard *board, const char *line, double x, const double *values)
{
    trp_chart *chart = &board->chart;
    size_t number = board->plot ? line_named(board, line) : SIZE_MAX;
    for (size_t i = 0; number != SIZE_MAX && i < chart->panels.count; i++) {
        chart->points =
            trp_arena_extend(&board->arena, chart->points, chart->count, sizeof(trp_point));
        chart->points[chart->count++] =
            (trp_point){.panel = i, .line = number, .x = x, .y = values[i]};
    }
}

int trp_dashboard_log(trp_dashboard *board, int64_t step, const double *values,
                      const char *const *tags, trp_error *err)
{
    struct timespec now;
    if (!board->folder)
        return 0;
    clock_gettime(CLOCK_REALTIME, &now);
    double time = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    if (open_events(board, step, time, err) < 0)
        return -1;
    for (size_t i = 0; i < board->chart.panels.count; i++)
        if (tags[i])
            trp_tensorboard_scalar(&board->pending, time, step, tags[i], (float)values[i]);
    return write_events(board, err);
}

int trp_dashboard_close(trp_dashboard *board, trp_sink *reports, const trp_io *io, int rc,
                        trp_error *err)
{
    if (board->events >= 0 && close(board->events) < 0 && rc >= 0)
        rc = trp_fail(err, "%s: %s", board->folder, strerror(errno));
    if (rc >= 0 && board->plot) {
        if (!board->chart.count)
            board->chart.points = trp_arena_alloc(&board->arena, 1, sizeof(trp_point));
        if (!board->svg.size)
            trp_plot_lines(&board->svg, &board->chart);
        rc = trp_sink_write(board->plot, &board->svg, err);
    }
    trp_buf_free(&board->pending);
    trp_buf_free(&board->svg);
    trp_hash_map_free(&board->line_numbers);
    trp_arena_free(&board->arena);
    return trp_reports_close_with(reports, board->plot, io, rc, err);
}
