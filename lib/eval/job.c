#include "eval/job.h"

#include "report/validation.h"

const char *const trp_precision_names[] = {"f32", "bf16", NULL};

int trp_eval_job_validate(const trp_eval_job *job, bool mpi, trp_error *err)
{
    const char *for_model = job->windows.max_length != TRP_UNSET ? "--max-length"
                            : job->windows.stride != TRP_UNSET   ? "--stride"
                            : job->windows.protocol              ? "--protocol"
                            : job->reference                     ? "--reference"
                            : job->base                          ? "--base"
                            : job->config                        ? "--config"
                            : job->field                         ? "--field"
                                                                 : NULL;
    if (for_model && !job->model)
        return trp_misuse(err, "%s is for --model", for_model);
    if (job->merge && (job->model || mpi))
        return trp_misuse(err, "--merge does not go with %s", mpi ? "--mpi" : "--model");
    if (job->model && job->tp_size > 1 && !mpi)
        return trp_misuse(err, "--tp-size with --model is for --mpi");
    if (job->per_token && (job->per_document || job->merge))
        return trp_misuse(err, "--per-token does not go with %s",
                          job->merge ? "--merge" : "--per-document");
    if (job->log_probs && !job->per_token)
        return trp_misuse(err, "--log-probs is for --per-token");
    if (job->by && trp_eval_job_needs_doc_ids(job))
        return trp_misuse(err, "--by does not go with %s",
                          job->per_token ? "--per-token" : "--per-document");
    if (job->merge && job->answer_field)
        return trp_misuse(err, "--merge adds up the accuracies that reports have, so it takes no "
                               "--answer-field");
    const char *by = job->by, *answer = job->answer_field;
    if (by && trp_validation_has_key(by))
        return trp_misuse(err, "--by %s: a report has its own use for that key", by);
    if (trp_check_doc_field_names((trp_strings){&by, by != NULL}, "--by", err) < 0 ||
        trp_check_doc_field_names((trp_strings){&answer, answer != NULL}, "--answer-field", err) <
            0)
        return -1;
    return trp_check_doc_field_names(job->keep, "--keep", err);
}
