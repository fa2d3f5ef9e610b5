/* From what --tokenizer names to the files that hold it. */
#include <errno.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "token/cache.h"
#include "token/pipeline.h"

static int read_folder(trp_pipeline *p, const char *folder, bool decoding, trp_error *err)
{
    const char *json = trp_path_join(folder, "tokenizer.json", &p->arena);
    const char *text = trp_path_join(folder, "vocab.txt", &p->arena);
    if (access(json, F_OK) == 0)
        return trp_pipeline_read_json(p, json, decoding, err);
    if (access(text, F_OK) == 0)
        return trp_pipeline_read_esm(p, text, err);
    return trp_fail(err,
                    "%s: there is no tokenizer.json, nor ESM's vocab.txt; transformers' "
                    "save_pretrained writes the first from tokenizer.model or merges.txt",
                    folder);
}

int trp_tokenizer_open(const trp_tokenizer **tokenizer, const char *name, bool decoding,
                       trp_error *err)
{
    if ((*tokenizer = trp_tokenizer_builtin(name)))
        return 0;
    struct stat status;
    if (stat(name, &status) != 0)
        return trp_misuse(err,
                          "%s: %s; --tokenizer takes esm2, bytes, a tokenizer.json or a model's "
                          "folder",
                          name, strerror(errno));
    const char *folder = S_ISDIR(status.st_mode) ? name : NULL;
    trp_pipeline *p = trp_pipeline_new();
    const char *ending = strrchr(name, '.');
    int rc = folder ? read_folder(p, folder, decoding, err)
             : ending && !strcasecmp(ending, ".txt")
                 ? trp_pipeline_read_esm(p, name, err)
                 : trp_pipeline_read_json(p, name, decoding, err);
    if (rc < 0 || trp_pipeline_settle_roles(p, folder, err) < 0) {
        trp_pipeline_free(p);
        return -1;
    }
    p->cache = trp_word_cache_new();
    *tokenizer = &p->tokenizer;
    return 0;
}

void trp_tokenizer_close(const trp_tokenizer *tokenizer)
{
    if (tokenizer && tokenizer->pipeline)
        trp_pipeline_free(tokenizer->pipeline);
}
