#include "corpus/arrow.h"

#include "base/path.h"
#include "format/sniff.h"

bool trp_arrow_can_read(const trp_source *source, const char *path)
{
    if (trp_same(path, "-"))
        return false;
    if (!source->mapped)
        return trp_path_is_folder(path);
    return trp_sniff_magic(source->data, source->size) == TRP_FORMAT_ARROW;
}

/* A command line, in an arena. */
typedef struct {
    trp_strings words;
    trp_arena arena;
} command;

static void add_word(command *c, const char *word)
{
    if (!c->words.count)
        trp_strings_add(&c->words, "arrow-cat", &c->arena);
    trp_strings_add(&c->words, word, &c->arena);
}

/* Adds nothing for a NULL value. */
static void add_option(command *c, const char *flag, const char *value)
{
    if (value) {
        add_word(c, flag);
        add_word(c, value);
    }
}

static void add_names(command *c, const char *flag, trp_strings names)
{
    const char *list = NULL;
    for (size_t i = 0; i < names.count; i++)
        list = list ? trp_arena_printf(&c->arena, "%s,%s", list, names.at[i]) : names.at[i];
    add_option(c, flag, list);
}

/* Runs the command on the source's file, and frees it. */
static int spawn(trp_source *source, command *c, trp_error *err)
{
    const char *path = source->name;
    add_word(c, "--");
    add_word(c, path);
    add_word(c, NULL);
    trp_source_close(source);
    int rc = trp_source_spawn(source, path, c->words.at, "arrow", err);
    trp_arena_free(&c->arena);
    return rc < 0 ? -1 : trp_sniff_frames(source, err);
}

int trp_arrow_open(trp_source *source, const char *field, trp_strings keep, trp_error *err)
{
    command c = {0};
    add_option(&c, "--field", field);
    add_names(&c, "--keep", keep);
    int rc = spawn(source, &c, err);
    return rc == 0 && !source->is_frames ? trp_fail(err, "arrow-cat wrote no tensor stream") : rc;
}

int trp_arrow_open_text(trp_source *source, const char *table_format,
                        const trp_text_options *options, trp_error *err)
{
    if (table_format && !source->named_file)
        return trp_fail(err,
                        "a table is read only from a regular file, by name; pipe this through "
                        "arrow-cat --text --format %s --field %s",
                        table_format, options->field);
    command c = {0};
    add_option(&c, "--field", options->field);
    add_names(&c, "--columns", options->columns);
    add_option(&c, "--keep", options->columns.count ? NULL : options->prompt_field);
    add_names(&c, "--keep", options->keep);
    add_word(&c, "--text");
    add_option(&c, "--format", table_format);
    return spawn(source, &c, err);
}
