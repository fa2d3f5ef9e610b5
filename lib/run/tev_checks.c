#include "run/tev_checks.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "checkpoint/dcp_safetensors.h"
#include "checkpoint/embedding.h"
#include "checkpoint/other_ranks.h"
#include "format/config.h"

/* What the config.json beside a checkpoint says of its embedding. */
typedef struct {
    int64_t vocab_size, cols; /* or TRP_UNSET */
    const char *tied;         /* "true", "false" or NULL */
} model_config;

/* The object under key; an empty one if there is none. */
static trp_meta object_in(trp_meta outer, const char *key, trp_arena *arena)
{
    const char *text = trp_meta_get(&outer, key);
    trp_meta inner;
    if (!text || trp_meta_read(&inner, text, strlen(text), arena, &(trp_error){0}) < 0)
        return (trp_meta){0};
    return inner;
}

/* The least of the widths, since ALBERT, ELECTRA and OPT project a narrower embedding. */
static int read_cols(const trp_meta *object, int64_t *cols, trp_error *err)
{
    static const char *const keys[] = {"hidden_size", "d_model", "n_embd", "embedding_size",
                                       "word_embed_proj_dim"};
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < TRP_COUNT(keys); i++) {
        int64_t width = INT64_MAX;
        if (trp_meta_int(object, keys[i], 1, INT64_MAX, &width, err) < 0)
            return -1;
        least = TRP_MIN(least, width);
    }
    *cols = least < INT64_MAX ? least : *cols;
    return 0;
}

static int read_config(model_config *config, const char *path, trp_arena *arena, trp_error *err)
{
    trp_meta top;
    if (trp_meta_load(path, &top, arena, err) < 0)
        return -1;
    /* A later object wins: a multimodal model's text_config, or OLMo-core's tokenizer. */
    trp_meta objects[] = {top, object_in(top, "text_config", arena),
                          object_in(object_in(top, "dataset", arena), "tokenizer", arena)};
    for (const trp_meta *object = objects; object < objects + TRP_COUNT(objects); object++) {
        const char *tied = trp_meta_get(object, "tie_word_embeddings");
        config->tied = tied ? tied : config->tied;
        if (trp_meta_int(object, "vocab_size", 1, INT64_MAX, &config->vocab_size, err) < 0 ||
            read_cols(object, &config->cols, err) < 0)
            return trp_fail_at(err, "%s", path);
    }
    return 0;
}

static model_config config_beside(const trp_input_shard *shard, trp_arena *arena)
{
    const model_config none = {.vocab_size = TRP_UNSET, .cols = TRP_UNSET};
    model_config config = none;
    trp_error err;
    if (!shard->checkpoint && !trp_ends_with(shard->path, ".safetensors"))
        return none;
    const char *folder =
        trp_path_is_folder(shard->path) ? shard->path : trp_path_folder(shard->path, arena);
    const char *path = trp_path_join(folder, "config.json", arena);
    if (access(path, F_OK) == 0 && read_config(&config, path, arena, &err) < 0) {
        trp_notice_once("%s; the embedding is not checked against it", err.message);
        return none;
    }
    return config;
}

/* Warns if another matrix was measured because no tensor is named as an embedding. */
static void warn_of_choice(const trp_tev_about *about, const model_config *config)
{
    trp_name_kind kind = trp_name_kind_of(about->tensor);
    if (kind == TRP_NAME_HEAD && trp_same(config->tied, "false"))
        trp_notice_once("%s: there is no token embedding, so the output head \"%s\" is measured, "
                        "which is untied: config.json has tie_word_embeddings false",
                        about->source, about->tensor);
    else if (kind == TRP_NAME_HEAD && !trp_same(config->tied, "true"))
        trp_notice_once("%s: there is no token embedding, so the output head \"%s\" is measured; "
                        "if it is untied, it is another matrix",
                        about->source, about->tensor);
    else if (kind == TRP_NAME_OTHER && trp_ends_with(about->tensor, "weight"))
        trp_notice_once("%s: no tensor is named as a token embedding, so the only matrix, \"%s\", "
                        "is measured; --tensor confirms it",
                        about->source, about->tensor);
}

static void warn_of_rows(const trp_tev_about *about, int64_t rows, int64_t vocab_size)
{
    if (rows < vocab_size)
        trp_notice_once("%s: \"%s\" has only %" PRId64 " rows, but config.json has a vocab_size of "
                        "%" PRId64 "; is it one shard of the embedding?",
                        about->source, about->tensor, rows, vocab_size);
    if (rows > vocab_size)
        trp_notice_once("%s: \"%s\" has %" PRId64 " rows, more than config.json's vocab_size; "
                        "--vocab-size %" PRId64 " leaves out the padding",
                        about->source, about->tensor, rows, vocab_size);
}

/* Where no file has the whole shape, only config.json can show that the last ranks are missing. */
static int check_last_ranks(const trp_tev_about *about, const trp_tev *tev,
                            const model_config *config, trp_error *err)
{
    if (config->vocab_size != TRP_UNSET && tev->rows < config->vocab_size)
        return trp_fail(err,
                        "\"%s\" has only %" PRId64 " rows, but config.json has a vocab_size of "
                        "%" PRId64 "; the files of the last ranks are missing",
                        about->tensor, tev->rows, config->vocab_size);
    if (config->cols != TRP_UNSET && tev->cols < config->cols)
        return trp_fail(err,
                        "\"%s\" has only %" PRId64 " columns, but config.json has a width of "
                        "%" PRId64 "; the files of the last ranks are missing",
                        about->tensor, tev->cols, config->cols);
    if (config->vocab_size == TRP_UNSET || tev->cols != config->cols)
        trp_notice_once("%s: its files do not say how many ranks saved them, and no config.json "
                        "confirms that [%" PRId64 ", %" PRId64 "] is all of \"%s\"",
                        about->source, tev->rows, tev->cols, about->tensor);
    return 0;
}

/* One rank's file of DCP opens as any safetensors file does; only its metadata gives it away. */
static int check_not_a_dcp_chunk(const trp_input_shard *shard, const char *tensor, bool *warned,
                                 trp_arena *arena, trp_error *err)
{
    trp_checkpoint file, folder = {0};
    trp_error ignored;
    const trp_tensor *chunk = trp_record_find(&shard->record, tensor), *whole = NULL;
    bool listed = trp_checkpoint_list(&file, shard->path, &ignored) == 0;
    trp_stored stored = trp_stored_find(&file.stored, tensor);
    if (listed && (file.ranks_unknown || stored.offsets)) {
        bool joined =
            trp_checkpoint_list(&folder, trp_path_folder(shard->path, arena), &ignored) == 0 &&
            folder.ranks_unknown;
        whole = trp_record_find(joined ? &folder.weights : &file.weights, tensor);
        *warned = joined || file.ranks_unknown || trp_may_be_one_rank(shard->path, &stored);
    }
    int rc = 0;
    if (whole && !trp_tensor_same_shape(whole, chunk))
        rc = trp_fail(err, "it has only %s of \"%s\", which is %s; name the folder that it is in",
                      trp_tensor_shape_text(chunk, arena), tensor,
                      trp_tensor_shape_text(whole, arena));
    else if (*warned)
        trp_notice_once("%s: this is one rank's file; the folder that it is in stands for all",
                        shard->path);
    trp_checkpoint_close(&file);
    trp_checkpoint_close(&folder);
    return rc;
}

/* Whether the input is one tensor-parallel rank's file or folder, of Megatron or DeepSpeed. */
static bool is_mp_rank(const trp_input_shard *shard)
{
    return shard->checkpoint && !shard->checkpoint->find_chunks &&
           (strstr(shard->path, "mp_rank_") ||
            fnmatch("*layer_*-model_[0-9]*-model_states.pt", shard->path, 0) == 0);
}

/* Refuses, or warns of, files that are only some ranks' part of a checkpoint. confirmed says that
 * config.json vouches for the shape that was measured. */
static int check_all_ranks_named(const trp_input_shard *shard, int64_t shards,
                                 const trp_tev_about *about, const trp_tev *tev, bool confirmed,
                                 trp_arena *arena, trp_error *err)
{
    if (is_mp_rank(shard)) {
        trp_notice_once(
            "%s: only the ranks that are named are measured; the folder above them stands for all",
            shard->path);
        return 0;
    }
    /* A tensor stream is safetensors too, but its records say which step they are of. */
    if (!shard->checkpoint &&
        (trp_meta_get(&shard->record.meta, "step") || !trp_is_safetensors_file(shard->path)))
        return 0;
    bool warned = false;
    if (!shard->checkpoint && shards == 1 &&
        check_not_a_dcp_chunk(shard, about->tensor, &warned, arena, err) < 0)
        return -1;
    const char *other =
        warned || confirmed ? NULL : trp_find_other_rank(shard->path, about->tensor, shards, arena);
    if (other)
        trp_notice_once("%s: [%" PRId64 ", %" PRId64 "] may be only a part of \"%s\", as %s has "
                        "other values under that name; if these are the shards of ranks, name them "
                        "all, with --tp-size and --gather",
                        about->source, tev->rows, tev->cols, about->tensor, other);
    return 0;
}

int trp_tev_check(const trp_tev_job *job, const trp_input_shard *shard, int64_t shards,
                  const trp_tev_about *about, const trp_tev *tev, trp_error *err)
{
    if (!tev->rows)
        return trp_fail(err, "\"%s\" is empty", about->tensor);
    if (job->vocab_size > tev->rows)
        return trp_fail(err, "--vocab-size is %" PRId64 ", but \"%s\" has only %" PRId64 " rows",
                        job->vocab_size, about->tensor, tev->rows);
    trp_arena arena = {0};
    model_config config = config_beside(shard, &arena);
    /* The config says nothing of another matrix that --tensor names. */
    if (job->tensor && trp_name_kind_of(job->tensor) > TRP_NAME_HEAD)
        config.vocab_size = config.cols = TRP_UNSET;
    bool confirmed = config.vocab_size != TRP_UNSET && tev->rows >= config.vocab_size &&
                     tev->cols == config.cols;
    int rc = check_all_ranks_named(shard, shards, about, tev, confirmed, &arena, err);
    if (rc == 0 && !job->tensor)
        warn_of_choice(about, &config);
    if (job->vocab_size != TRP_UNSET)
        config.vocab_size = job->vocab_size;
    if (rc == 0 && shard->checkpoint && shard->checkpoint->ranks_unknown)
        rc = check_last_ranks(about, tev, &config, err);
    /* Shards that lie side by side may each have only some of the vocabulary. */
    if (rc == 0 && config.vocab_size != TRP_UNSET &&
        (!job->last_dim || tev->rows > config.vocab_size))
        warn_of_rows(about, tev->rows, config.vocab_size);
    if (rc == 0 && config.cols != TRP_UNSET && tev->cols < config.cols)
        trp_notice_once("%s: \"%s\" has only %" PRId64 " columns, but config.json has a width of "
                        "%" PRId64 "; is it one shard of the embedding?",
                        about->source, about->tensor, tev->cols, config.cols);
    trp_arena_free(&arena);
    if (rc == 0 && tev->nonfinite)
        trp_notice("%s: \"%s\" holds NaN or infinite values (%" PRId64 "), so its metrics are null",
                   about->source, about->tensor, tev->nonfinite);
    return rc;
}
