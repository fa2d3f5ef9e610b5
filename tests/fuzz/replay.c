/* replay TARGET FILE...: runs a target on these inputs, and prints what became of each. Fails if
 * one whose name begins with "good" is refused, or any other is accepted. */
#include <stdio.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    int wrong = argc < 3;
    fuzz_choose(argv[1]);
    for (int i = 2; i < argc; i++) {
        trp_source file;
        trp_error err;
        printf("%s: ", basename(argv[i]));
        fflush(stdout);
        REQUIRE(trp_source_attach(&file, argv[i], &err) == 0);
        bool accepted = fuzz_run(file.data, file.size, &err) == 0;
        bool due = accepted == !strncmp(basename(argv[i]), "good", 4);
        printf("%s%s\n", due ? "" : "WRONG: ", accepted ? "accepted" : err.message);
        wrong |= !due;
        trp_source_close(&file);
    }
    return wrong;
}
