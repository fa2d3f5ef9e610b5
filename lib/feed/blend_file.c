#include "feed/blend_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_tree.h"
#include "base/random.h"
#include "base/utf8.h"

enum { MAX_WEIGHTS = 1 << 24 }; /* sources times phases */

typedef const trp_json_value *value;

static size_t count_children(value parent)
{
    size_t count = 0;
    for (value child = parent ? parent->child : NULL; child; child = child->next)
        count++;
    return count;
}

static bool is_object(value v)
{
    if (v->kind != TRP_JSON_OBJECT)
        trp_json_reject(v, "must be an object, in braces");
    return v->kind == TRP_JSON_OBJECT;
}

/* A key that is mistyped or written twice would change a run without a word. */
static bool check_keys(value object, const char *const *keys, const char *list)
{
    unsigned seen = 0;
    for (value member = is_object(object) ? object->child : NULL; member; member = member->next) {
        int key = trp_choice(keys, member->key);
        if (key < 0)
            trp_json_reject(object, "unknown key \"%s\"; the keys here are %s", member->key, list);
        else if (seen >> key & 1)
            trp_json_reject(object, "\"%s\" appears twice", member->key);
        else if (member->kind == TRP_JSON_NULL)
            trp_json_reject(object, "\"%s\" is null; give it a value, or leave it out",
                            member->key);
        else
            seen |= 1u << key;
    }
    return !object->tree->failed;
}

static int64_t whole_number(value object, const char *key, int64_t min, int64_t max,
                            int64_t fallback)
{
    value v = trp_json_get(object, key);
    int64_t number = v ? trp_json_as_size(v, max) : fallback;
    if (v && number < min)
        trp_json_reject(v, "must be a whole number from %" PRId64 " to %" PRId64, min, max);
    return number;
}

static double real_number(value v, double max, const char *wanted)
{
    trp_number number;
    trp_json json = trp_json_over(v->text.at, v->text.size);
    if (v->kind == TRP_JSON_NUMBER && trp_json_number(&json, &number) && number.real >= 0 &&
        number.real <= max)
        return number.real;
    trp_json_reject(v, "must be a number from 0 %s", wanted);
    return 0;
}

static double weight_of(value v)
{
    return real_number(v, 1e100, "up");
}

static void add_path(trp_strings *files, value path, trp_arena *arena)
{
    if (path->kind == TRP_JSON_STRING && path->text.size &&
        strlen(path->text.at) == path->text.size)
        trp_strings_add(files, path->text.at, arena);
    else
        trp_json_reject(path, "must be a list of paths");
}

static trp_source_spec read_source(value source, trp_raw_flags raw, trp_arena *arena)
{
    static const char *const keys[] = {"files", "weight", "held_out", "raw_dtype", "eos_id", NULL};
    static const char *const dtypes[] = {"uint16", "uint32", NULL};
    trp_source_spec spec = {.name = source->key, .raw = raw};
    if (!check_keys(source, keys, "files, weight, held_out, raw_dtype and eos_id"))
        return spec;
    value files = trp_json_get(source, "files"), held_out = trp_json_get(source, "held_out");
    if (files && files->kind != TRP_JSON_ARRAY)
        add_path(&spec.files, files, arena);
    for (value path = files ? files->child : NULL; path; path = path->next)
        add_path(&spec.files, path, arena);
    if (!spec.files.count)
        trp_json_reject(source, "\"files\" must list at least one path");
    if (held_out)
        spec.held_out = real_number(held_out, 1, "to 1, a share of the documents");
    value dtype = trp_json_get(source, "raw_dtype");
    if (dtype && (spec.raw.dtype =
                      dtype->kind == TRP_JSON_STRING ? trp_choice(dtypes, dtype->text.at) : -1) < 0)
        trp_json_reject(dtype, "must be \"uint16\" or \"uint32\"");
    spec.raw.eos_id = whole_number(source, "eos_id", 0, INT32_MAX, raw.eos_id);
    return spec;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const trp_source_spec *)a)->name, ((const trp_source_spec *)b)->name);
}

/* The source's index, or the count of sources. */
static size_t find_source(const trp_blend_spec *spec, const char *name)
{
    const trp_source_spec *found = bsearch(&(trp_source_spec){.name = name}, spec->sources,
                                           spec->source_count, sizeof *found, by_name);
    return found ? (size_t)(found - spec->sources) : spec->source_count;
}

static void read_sources(trp_blend_spec *spec, value sources, trp_raw_flags raw, trp_arena *arena)
{
    size_t count = count_children(sources), i = 0;
    spec->sources = trp_arena_alloc(arena, count, sizeof *spec->sources);
    spec->as_written = trp_arena_alloc(arena, count, sizeof *spec->as_written);
    for (value source = sources->child; source; source = source->next)
        spec->sources[spec->source_count++] = read_source(source, raw, arena);
    qsort(spec->sources, count, sizeof *spec->sources, by_name);
    for (value source = sources->child; source; source = source->next)
        spec->as_written[i++] = find_source(spec, source->key);
    for (i = 1; i < count; i++)
        if (!by_name(&spec->sources[i - 1], &spec->sources[i]))
            trp_json_reject(sources, "\"%s\" appears twice", spec->sources[i].name);
}

static bool has_weight(const trp_phase_spec *phase, size_t sources)
{
    for (size_t s = 0; s < sources; s++)
        if (phase->weights[s] > 0)
            return true;
    return false;
}

/* Marks in `named` the sources that the phase names. */
static trp_phase_spec read_phase(const trp_blend_spec *spec, value phase, bool *named,
                                 trp_arena *arena)
{
    static const char *const keys[] = {"from_tokens", "weights", NULL};
    trp_phase_spec result = {.weights =
                                 trp_arena_zeroed(arena, spec->source_count, sizeof(double))};
    if (!check_keys(phase, keys, "from_tokens and weights"))
        return result;
    value weights = trp_json_get(phase, "weights");
    result.from_tokens = whole_number(phase, "from_tokens", 0, TRP_MAX_BLEND_TOKENS, TRP_UNSET);
    if (result.from_tokens == TRP_UNSET || !weights)
        trp_json_reject(phase, "each phase needs \"from_tokens\" and \"weights\"");
    bool *seen = trp_arena_zeroed(arena, spec->source_count, sizeof *seen);
    for (value w = weights && is_object(weights) ? weights->child : NULL; w; w = w->next) {
        size_t s = find_source(spec, w->key);
        if (s == spec->source_count) {
            trp_json_reject(weights, "there is no source \"%s\"", w->key);
        } else if (seen[s]) {
            trp_json_reject(weights, "\"%s\" appears twice", w->key);
        } else {
            result.weights[s] = weight_of(w);
            seen[s] = named[s] = true;
        }
    }
    if (!has_weight(&result, spec->source_count))
        trp_json_reject(phase, "each phase needs a weight above 0");
    return result;
}

/* The phase that the sources' own weights make. */
static trp_phase_spec read_first_phase(const trp_blend_spec *spec, value sources,
                                       const bool *named_later, trp_arena *arena)
{
    trp_phase_spec phase = {.weights = trp_arena_zeroed(arena, spec->source_count, sizeof(double))};
    for (value source = sources->child; source; source = source->next)
        if (trp_json_get(source, "weight"))
            phase.weights[find_source(spec, source->key)] =
                weight_of(trp_json_get(source, "weight"));
    phase.by_size = !has_weight(&phase, spec->source_count);
    for (value source = sources->child; source; source = source->next) {
        size_t s = find_source(spec, source->key);
        if (trp_json_get(source, "weight"))
            continue;
        phase.weights[s] = phase.by_size;
        if (!phase.by_size && !named_later[s] && spec->sources[s].held_out < 1)
            trp_json_reject(source, "it has no \"weight\", though other sources have one");
    }
    return phase;
}

static void read_phases(trp_blend_spec *spec, value root, trp_arena *arena)
{
    value sources = trp_json_get(root, "sources"), first = trp_json_get_array(root, "phases");
    size_t count = 1 + (first ? count_children(first->parent) : 0);
    if (count * spec->source_count > MAX_WEIGHTS) {
        trp_json_reject(root, "its sources times its phases are over the limit of %d", MAX_WEIGHTS);
        return;
    }
    trp_phase_spec *phases = trp_arena_alloc(arena, count, sizeof *phases);
    bool *named = trp_arena_zeroed(arena, spec->source_count, sizeof *named);
    size_t p = 1;
    for (value phase = first; phase; phase = phase->next, p++) {
        phases[p] = read_phase(spec, phase, named, arena);
        if (p > 1 && phases[p].from_tokens <= phases[p - 1].from_tokens)
            trp_json_reject(phase, "\"from_tokens\" must rise from each phase to the next");
    }
    phases[0] = read_first_phase(spec, sources, named, arena);
    bool replaced = count > 1 && !phases[1].from_tokens;
    spec->phases = phases + replaced;
    spec->phase_count = count - replaced;
    if (!has_weight(spec->phases, spec->source_count))
        trp_json_reject(sources, "a source needs a weight above 0");
}

int trp_blend_parse(trp_blend_spec *spec, const char *text, size_t size, trp_raw_flags raw,
                    trp_arena *arena, trp_error *err)
{
    static const char *const keys[] = {"seed", "tokens", "epochs", "sources", "phases", NULL};
    trp_json json = {trp_utf8_skip_bom(text, text + size), text + size, NULL};
    trp_json_tree tree = trp_json_tree_new("blend", NULL, arena, err);
    value root = trp_json_tree_parse(&tree, &json);
    if (!root) {
        size_t line = 1;
        for (const char *p = text; p < json.p; p++)
            line += *p == '\n';
        return trp_fail(err, "line %zu: bad JSON: %s", line, json.fault);
    }
    if (!check_keys(root, keys, "seed, tokens, epochs, sources and phases"))
        return -1;
    *spec = (trp_blend_spec){.seed = whole_number(root, "seed", 0, INT64_MAX, TRP_DEFAULT_SEED),
                             .tokens =
                                 whole_number(root, "tokens", 1, TRP_MAX_BLEND_TOKENS, TRP_UNSET)};
    spec->epochs = whole_number(root, "epochs", 1, INT32_MAX, spec->tokens < 0 ? 1 : TRP_UNSET);
    value sources = trp_json_get(root, "sources");
    if (!sources || (is_object(sources) && !sources->child))
        trp_json_reject(root, "\"sources\" must name at least one source");
    if (sources && !tree.failed)
        read_sources(spec, sources, raw, arena);
    if (sources && !tree.failed)
        read_phases(spec, root, arena);
    return tree.failed ? -1 : 0;
}
