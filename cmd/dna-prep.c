#include <float.h>
#include <stdlib.h>

#include "base/random.h"
#include "cli/cli.h"
#include "run/dna.h"

static float parse_weight(const char *text)
{
    char *end;
    double weight = strtod(text, &end);
    if (end == text || *end || !(weight >= 0 && weight <= FLT_MAX))
        trp_cli_misuse("--lowercase-weight takes a number from 0 up, not '%.200s'", text);
    return (float)weight;
}

int main(int argc, char **argv)
{
    trp_dna_options o = {.seed = TRP_DEFAULT_SEED, .uppercase = TRP_UNSET};
    trp_read_options reading = {0};
    const char *weight = NULL;
    const trp_option options[] = {
        SHARE("reverse-complement", &o.reverse_complement,
              "the chance that a document becomes its other strand"),
        INT("seed", &o.seed, 0, INT64_MAX, "for the choice of strands"),
        FLAG("mask-tags", &o.mask_tags, "no loss on Evo 2's phylogenetic tags"),
        FLAG("acgt-only", &o.acgt_only, "no loss on any target but ACGTacgt"),
        TEXT("lowercase-weight", "W", &weight, "write loss_weights: W for lower case, else 1"),
        CHOICE("uppercase", &o.uppercase, ONE_OF("labels", "inputs", "all"),
               "upper-case the targets, the inputs, or both"),
        TEXT("field", "NAME", &reading.field, "the key of the ids in JSON lines (input_ids)"),
        NAMES("keep", &reading.keep, TRP_MAX_KEPT, "more fields of documents in JSON lines"),
        {0},
    };
    const trp_command command = {
        .name = "dna-prep",
        .purpose = "Prepare DNA documents for training: strands, loss masks, and letter case.",
        .example =
            "dna-prep --mask-tags --acgt-only --lowercase-weight 0.1 --uppercase all dna.tps",
        .options = options,
        .reads_documents = true,
        .writes_records = true,
    };
    trp_io io = trp_cli_start(&command, argc, argv);
    trp_error err;
    o.weighs_lowercase = weight != NULL;
    o.lowercase_weight = weight ? parse_weight(weight) : 1;
    return trp_cli_status(trp_run_dna(&io, &o, reading, &err), &err);
}
