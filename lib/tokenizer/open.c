/* From what --tokenizer names to the files that hold it. */
#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/path.h"
#include "checkpoint/hub.h"
#include "tokenizer/pipeline.h"

static int read_folder(trp_pipeline *p, const char *folder, trp_tokenizer_config *config,
                       bool decoding, trp_error *err)
{
    const char *json = trp_path_join(folder, "tokenizer.json", &p->arena);
    const char *text = trp_path_join(folder, "vocab.txt", &p->arena);
    const char *model = trp_path_join(folder, "tokenizer.model", &p->arena);
    if (access(json, F_OK) == 0)
        return trp_pipeline_read_json(p, json, config, decoding, err);
    if (access(text, F_OK) == 0)
        return trp_pipeline_read_vocab_txt(p, text, config, err);
    if (access(model, F_OK) == 0)
        return trp_pipeline_read_sentencepiece(p, model, config, err);
    return trp_fail(err,
                    "%s: there is no tokenizer.json, vocab.txt or tokenizer.model; transformers' "
                    "save_pretrained writes the first from other files",
                    folder);
}

/* Sniffs a regular file. A pipe or a compressed file goes by its name. A file named *.model that is
 * not JSON also counts, so that the SentencePiece reader says what is wrong with it. */
static bool is_sentencepiece(const char *path)
{
    char start[256];
    struct stat status;
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? 0 : read(fd, start, sizeof start);
    if (fd >= 0)
        close(fd);
    trp_span bytes = {start, (size_t)TRP_MAX(size, 0)};
    trp_json json = trp_json_over(start, bytes.size);
    json.p = trp_utf8_skip_bom(start, trp_span_end(bytes));
    bool named_model = trp_ends_with(path, ".model") || trp_ends_with(path, ".model.gz") ||
                       trp_ends_with(path, ".model.zst");
    return trp_model_proto_sniff(bytes) || (named_model && trp_json_peek(&json) != '{');
}

/* A SentencePiece model that is named alone is read alone. Warns if it lies in a model's folder. */
static void warn_of_unread_class(trp_pipeline *p, const char *path)
{
    static const char *const names[] = {"tokenizer.model", "spiece.model",
                                        "sentencepiece.bpe.model", NULL};
    const char *folder = trp_path_folder(path, &p->arena);
    if (trp_choice(names, basename(path)) >= 0 &&
        access(trp_path_join(folder, "tokenizer_config.json", &p->arena), F_OK) == 0)
        trp_notice(
            "%s: these are SentencePiece's own ids; the tokenizer_config.json beside it is "
            "not read, and may add tokens or shift ids; name the folder to get the model's ids",
            path);
}

/* A tokenizer.json that is named alone is read alone. Warns if the tokenizer_config.json beside it
 * would change ids. Faults in that file are of no concern here. */
static void warn_of_unread_config(trp_pipeline *p, const char *path)
{
    if (!trp_same(basename(path), "tokenizer.json"))
        return;
    trp_tokenizer_config config;
    trp_tokenizer_config_open(&config, trp_path_folder(path, &p->arena), &p->arena);
    const trp_json_value *listed = trp_json_get(config.settings, "added_tokens_decoder");
    bool matters = trp_json_get_bool(config.settings, "split_special_tokens", false);
    for (const trp_json_value *token = listed ? listed->child : NULL; token; token = token->next)
        matters |= trp_token_to_id(&p->added, trp_token_content(token)) == TRP_UNSET;
    if (trp_tokenizer_config_close(&config, &(trp_error){0}) == 0 && matters)
        trp_notice("%s: the tokenizer_config.json beside it adds or splits tokens, and is not "
                   "read; name the folder to get the model's ids",
                   path);
}

static int read_files(trp_pipeline *p, const char *path, bool is_folder, bool decoding,
                      trp_error *err)
{
    trp_tokenizer_config config;
    const char *ending = strrchr(path, '.');
    int rc;
    p->folder = is_folder ? trp_arena_text(&p->arena, path) : NULL;
    if (!trp_tokenizer_config_open(&config, p->folder, &p->arena))
        rc = -1;
    else if (is_folder)
        rc = read_folder(p, path, &config, decoding, err);
    else if (ending && !strcasecmp(ending, ".txt"))
        rc = trp_pipeline_read_vocab_txt(p, path, &config, err);
    else if (is_sentencepiece(path))
        rc = trp_pipeline_read_sentencepiece(p, path, &config, err);
    else
        rc = trp_pipeline_read_json(p, path, &config, decoding, err);
    if (rc == 0)
        trp_pipeline_resolve_special_tokens(p, &config);
    if (rc == 0 && !is_folder && p->model.pieces)
        warn_of_unread_class(p, path);
    else if (rc == 0 && !is_folder)
        warn_of_unread_config(p, path);
    return trp_tokenizer_config_close(&config, err) < 0 ? -1 : rc;
}

bool trp_tokenizer_is_in(const char *folder, trp_arena *arena)
{
    static const char *const files[] = {"tokenizer.json", "vocab.txt", "tokenizer.model"};
    for (size_t i = 0; i < TRP_COUNT(files); i++)
        if (access(trp_path_join(folder, files[i], arena), F_OK) == 0)
            return true;
    return false;
}

int trp_tokenizer_resolve(const char **name, trp_arena *arena, trp_error *err)
{
    const char *folder = trp_tokenizer_builtin(*name) ? *name : trp_hub_resolve(*name, arena);
    if (folder != *name && !trp_tokenizer_is_in(folder, arena)) {
        trp_error_set(err, TRP_BAD_DATA,
                      "%s: there is no tokenizer.json, vocab.txt or tokenizer.model", folder);
        return trp_hub_add_hint(*name, err);
    }
    *name = folder;
    return 0;
}

int trp_tokenizer_open(const trp_tokenizer **tokenizer, const char *name, bool decoding,
                       trp_error *err)
{
    if ((*tokenizer = trp_tokenizer_builtin(name)))
        return 0;
    struct stat status;
    if (stat(name, &status) != 0) {
        trp_error_set(err, TRP_BAD_USAGE,
                      "%s: %s; --tokenizer takes esm2, bytes, a tokenizer.json, a "
                      "tokenizer.model or a model's folder",
                      name, strerror(errno));
        return trp_hub_add_hint(name, err);
    }
    trp_pipeline *p = trp_pipeline_new();
    if (read_files(p, name, S_ISDIR(status.st_mode), decoding, err) < 0) {
        trp_pipeline_free(p);
        return -1;
    }
    trp_pipeline_find_alphabet(p);
    *tokenizer = &p->tokenizer;
    return 0;
}

void trp_tokenizer_close(const trp_tokenizer *tokenizer)
{
    if (tokenizer && tokenizer->pipeline)
        trp_pipeline_free(tokenizer->pipeline);
}
