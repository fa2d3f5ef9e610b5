#include "feed/mark.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"

/* A mark is "step", the step, "-", and then numbers: its version, a checksum, and the rest. A
 * number takes a character for every 5 bits, the lowest first. The second half of DIGITS says that
 * more bits follow. Zeros at the end are left out. */
static const char DIGITS[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-";

enum { VERSION = 1, CHECKSUM_MASK = (1 << 15) - 1 };
enum { VERSION_AT, CHECKSUM_AT, FIRST_FIELD, FIELDS = 13, NUMBERS = FIRST_FIELD + FIELDS };

static void list_fields(trp_mark *m, uint64_t *fields[FIELDS])
{
    trp_position *p = &m->position;
    uint64_t *all[FIELDS] = {&m->options,
                             &p->hash,
                             (uint64_t *)&p->batches,
                             (uint64_t *)&p->steps,
                             &m->blend.settings,
                             &m->blend.sum,
                             &m->blend.sum_by_file,
                             &m->blend.sum_by_source,
                             (uint64_t *)&p->restart.tokens,
                             (uint64_t *)&p->restart.offset,
                             (uint64_t *)&p->restart.buffer,
                             (uint64_t *)&p->phase,
                             (uint64_t *)&p->old_end};
    memcpy(fields, all, sizeof all);
}

/* A zero adds nothing, so a new field at the end leaves stored marks valid. */
static uint64_t checksum(int64_t step, const uint64_t *numbers)
{
    uint64_t hash = (uint64_t)step;
    for (size_t i = FIRST_FIELD; i < NUMBERS; i++)
        hash = numbers[i] ? trp_splitmix(hash + i, numbers[i]) : hash;
    return hash & CHECKSUM_MASK;
}

const char *trp_mark_text(const trp_mark *mark, trp_arena *arena)
{
    trp_mark copy = *mark;
    uint64_t *fields[FIELDS], numbers[NUMBERS] = {VERSION};
    copy.options &= TRP_HASH_MASK;
    list_fields(&copy, fields);
    size_t count = FIRST_FIELD;
    for (size_t i = FIRST_FIELD; i < NUMBERS; i++)
        count = (numbers[i] = *fields[i - FIRST_FIELD]) ? i + 1 : count;
    numbers[CHECKSUM_AT] = checksum(mark->step, numbers);
    char text[13 * NUMBERS + 1], *to = text;
    for (size_t i = 0; i < count; i++) {
        for (; numbers[i] >= 32; numbers[i] /= 32)
            *to++ = DIGITS[32 + numbers[i] % 32];
        *to++ = DIGITS[numbers[i]];
    }
    *to = 0;
    return trp_arena_printf(arena, "step%" PRId64 "-%s", mark->step, text);
}

static bool read_numbers(const char *text, int64_t *step, uint64_t *numbers)
{
    char *end;
    if (strncmp(text, "step", 4) != 0 || (*step = strtoll(text + 4, &end, 10)) < 1 || *end != '-')
        return false;
    int shift = 0;
    for (size_t i = 0; *++end;) {
        const char *digit = strchr(DIGITS, *end);
        if (!digit || i == NUMBERS || shift > 55)
            return false;
        numbers[i] |= (uint64_t)((digit - DIGITS) % 32) << shift;
        shift = digit - DIGITS < 32 ? 0 : shift + 5;
        i += !shift;
    }
    return !shift && *step <= TRP_MAX_BLEND_TOKENS;
}

int trp_mark_parse(trp_mark *mark, const char *text, trp_error *err)
{
    uint64_t *fields[FIELDS], numbers[NUMBERS] = {0};
    *mark = (trp_mark){0};
    bool good = read_numbers(text, &mark->step, numbers);
    list_fields(mark, fields);
    for (size_t i = 0; i < FIELDS; i++)
        *fields[i] = numbers[FIRST_FIELD + i];
    if (good && numbers[VERSION_AT] == VERSION &&
        numbers[CHECKSUM_AT] == checksum(mark->step, numbers) && mark->position.steps <= mark->step)
        return 0;
    return trp_fail(err,
                    "--resume %.200s: this is no mark, or it is damaged%s; a batch has its mark in "
                    "meta.resume",
                    text, numbers[VERSION_AT] > VERSION ? " or from a later release" : "");
}

static uint64_t hash_text(const char *text)
{
    uint64_t hash = 0;
    for (; *text; text++)
        hash = trp_splitmix(hash, (uint8_t)*text);
    return hash;
}

/* Only their places tell files apart, so that a corpus may be moved, renamed or converted. */
static uint64_t file_weight(uint64_t source_weight, size_t file)
{
    return trp_splitmix(source_weight, file);
}

static void add_source(trp_blend_digest *digest, const trp_corpus *source, double held_out)
{
    uint64_t source_weight = hash_text(source->name);
    for (size_t f = 0; f < source->file_count; f++) {
        uint64_t weight = file_weight(source_weight, f);
        uint64_t hash = trp_splitmix(source->files[f].fingerprint, weight);
        digest->sum = (digest->sum + hash) & TRP_HASH_MASK;
        digest->sum_by_file = (digest->sum_by_file + hash * weight) & TRP_HASH_MASK;
        digest->sum_by_source = (digest->sum_by_source + hash * source_weight) & TRP_HASH_MASK;
    }
    digest->settings = trp_splitmix(digest->settings, (uint64_t)(held_out * 0x1p62));
}

const trp_blend_digest *trp_blend_digests(const trp_blend *blend, trp_arena *arena)
{
    const trp_blend_spec *spec = &blend->spec;
    trp_blend_digest *digests = trp_arena_alloc(arena, spec->phase_count, sizeof *digests);
    int64_t *shares = trp_arena_alloc(arena, spec->source_count, sizeof *shares);
    bool *added = trp_arena_zeroed(arena, spec->source_count, sizeof *added);
    trp_blend_digest digest = {.settings = (uint64_t)spec->seed};
    for (size_t p = 0; p < spec->phase_count; p++) {
        trp_blend_shares(blend, p, shares);
        digest.settings = trp_splitmix(digest.settings, (uint64_t)spec->phases[p].from_tokens);
        for (size_t s = 0; s < spec->source_count; s++) {
            if (!shares[s])
                continue;
            digest.settings = trp_splitmix(digest.settings ^ hash_text(spec->sources[s].name),
                                           spec->phases[p].by_size ? 0 : (uint64_t)shares[s]);
            if (!added[s])
                add_source(&digest, &blend->sources[s], spec->sources[s].held_out);
            added[s] = true;
        }
        digests[p] = digest;
        digests[p].settings = (digest.settings & TRP_HASH_MASK) | 1;
    }
    return digests;
}

static int name_changed_files(const trp_blend *blend, trp_blend_digest old, trp_blend_digest now,
                              trp_error *err)
{
    uint64_t change = now.sum - old.sum;
    for (size_t s = 0; s < blend->spec.source_count; s++) {
        const trp_corpus *source = &blend->sources[s];
        uint64_t weight = hash_text(source->name);
        if ((change * weight - (now.sum_by_source - old.sum_by_source)) & TRP_HASH_MASK)
            continue;
        for (size_t f = 0; f < source->file_count; f++)
            if (!((change * file_weight(weight, f) - (now.sum_by_file - old.sum_by_file)) &
                  TRP_HASH_MASK))
                return trp_fail(err, "--resume: %s has changed since the mark was made, or is new",
                                source->files[f].path);
        return trp_fail(err,
                        "--resume: files of source \"%s\" have been added, removed or changed "
                        "since the mark was made",
                        source->name);
    }
    return trp_fail(err, "--resume: files of several sources have been added, removed or changed "
                         "since the mark was made");
}

int trp_mark_check(const trp_mark *mark, uint64_t options, const trp_blend *blend,
                   const trp_blend_digest *digests, trp_error *err)
{
    if (!blend != !mark->blend.settings)
        return trp_fail(err, "--resume: the mark is from %s",
                        blend ? "other input than the feed of a blend" : "the feed of a blend");
    if (mark->options != (options & TRP_HASH_MASK))
        return trp_fail(err, "--resume: the mark is from options that give other batches; repeat "
                             "those of size, layout, strategy, long documents, masks, seed and "
                             "--balance steps, and under that the size of a step");
    if (!blend)
        return 0;
    size_t phase = (size_t)mark->position.phase;
    if (phase >= blend->spec.phase_count || digests[phase].settings != mark->blend.settings)
        return trp_fail(err,
                        "--resume: the mark is from another blend than %s: the seed, and the "
                        "names, held_out and "
                        "weights of the sources in phases that have begun, must stay as they were",
                        blend->path);
    if (memcmp(&digests[phase], &mark->blend, sizeof mark->blend) != 0)
        return name_changed_files(blend, mark->blend, digests[phase], err);
    return 0;
}
