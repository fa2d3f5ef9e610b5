#include "format/text_sample.h"

#include <ctype.h>

#include "format/sniff.h"

static bool is_any(char c, const char *choices)
{
    return c && strchr(choices, c);
}

trp_sample trp_sample_at(const trp_text_cursor *cursor)
{
    trp_json text =
        trp_json_over(cursor->source->data + cursor->start, cursor->stop - cursor->start);
    trp_json_peek(&text);
    while (text.end > text.p && is_any(text.end[-1], " \t\r\n"))
        text.end--;
    return (trp_sample){text.p, text.end, cursor->line};
}

size_t trp_sample_count(trp_sample l, char c)
{
    size_t n = 0;
    for (; l.p < l.end; l.p++)
        n += *l.p == c;
    return n;
}

bool trp_sample_opens_object(trp_sample l)
{
    trp_json json = {l.p, l.end, NULL};
    return trp_json_eat(&json, '{') && trp_json_peek(&json) == '"';
}

bool trp_sample_opens_markup(trp_sample l)
{
    return trp_looks_like_markup(l.p, (size_t)(l.end - l.p));
}

const char *trp_sample_record_format(trp_sample l)
{
    if (*l.p == '>' && l.end - l.p > 1 && !isspace((uint8_t)l.p[1]))
        return "FASTA";
    return trp_sample_opens_object(l) ? "JSON lines" : NULL;
}

static bool begins(trp_sample l, const char *text)
{
    return (size_t)(l.end - l.p) >= strlen(text) && !memcmp(l.p, text, strlen(text));
}

bool trp_sample_is_only(trp_sample l, char c)
{
    return l.end - l.p == 1 && *l.p == c;
}

bool trp_sample_is_between(trp_sample l, char first, char last)
{
    return l.end - l.p > 1 && *l.p == first && l.end[-1] == last;
}

bool trp_sample_is_sequence(trp_sample l, bool any_case)
{
    for (; l.p < l.end; l.p++)
        if (!(any_case ? isalpha : isupper)((uint8_t)*l.p) && !is_any(*l.p, "acgtun-.*"))
            return false;
    return true;
}

static bool contains(trp_sample l, const char *text)
{
    return memmem(l.p, (size_t)(l.end - l.p), text, strlen(text));
}

bool trp_sample_has_no_words(trp_sample l)
{
    if (contains(l, "://") || contains(l, "![")) /* a link or an image in Markdown */
        return false;
    bool spaced = l.end - l.p > 1 && l.p[1] == ' ';
    for (const char *p = l.p; p < l.end; p++)
        if (spaced && (p - l.p) % 2 ? *p != ' ' : !isgraph((uint8_t)*p) && *p != '\r')
            return false;
    return true;
}

const char *trp_sample_other_sequence_format(trp_sample first)
{
    static const char *const formats[][2] = {{"# STOCKHOLM ", "Stockholm"},
                                             {"CLUSTAL ", "Clustal"},
                                             {"LOCUS   ", "GenBank"},
                                             {"ID   ", "EMBL or UniProt"}};
    for (size_t i = 0; i < TRP_COUNT(formats); i++)
        if (begins(first, formats[i][0]))
            return formats[i][1];
    return NULL;
}

bool trp_sample_has_cell(trp_sample l, char delimiter, const char *name)
{
    for (const char *stop; l.p < l.end; l.p = stop + 1) {
        stop = memchr(l.p, delimiter, (size_t)(l.end - l.p));
        trp_sample cell = {l.p, stop ? stop : l.end};
        while (cell.p < cell.end && is_any(*cell.p, "\" "))
            cell.p++;
        while (cell.p < cell.end && is_any(cell.end[-1], "\" "))
            cell.end--;
        if ((size_t)(cell.end - cell.p) == strlen(name) && begins(cell, name))
            return true;
        if (!stop)
            break;
    }
    return false;
}

/* Prose has a space after its commas and ends in a stop, and a line of code in a semicolon. */
static bool looks_delimited(trp_sample l, char delimiter)
{
    if (delimiter == '\t')
        return trp_sample_count(l, '\t');
    return trp_sample_count(l, delimiter) && !is_any(l.end[-1], ".!?;{") &&
           !memmem(l.p, (size_t)(l.end - l.p), (char[]){delimiter, ' '}, 2);
}

const char *trp_sample_table_format(const trp_sample *lines, int count, const char *field)
{
    for (const char *d = "\t,;|"; count > 1 && *d; d++)
        if (trp_sample_count(lines[1], *d) &&
            (looks_delimited(lines[0], *d) || trp_sample_has_cell(lines[0], *d, field)))
            return *d == '\t' ? "tsv" : "csv";
    return count > 1 && trp_sample_has_cell(lines[0], ',', field) ? "csv" : NULL;
}

int trp_sample_read(trp_source *source, trp_sample lines[static TRP_SAMPLE_LINES], trp_error *err)
{
    trp_text_cursor cursors[TRP_SAMPLE_LINES], cursor = trp_cursor_new(source);
    int count = 0, rc = 0;
    while (count < TRP_SAMPLE_LINES && (rc = trp_cursor_next_nonblank(&cursor, err)) > 0)
        cursors[count++] = cursor;
    for (int i = 0; i < count; i++) /* now that the window has stopped moving */
        lines[i] = trp_sample_at(&cursors[i]);
    return rc < 0 ? -1 : count;
}
