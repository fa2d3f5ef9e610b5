#include "cli/help.h"

#include <inttypes.h>
#include <stdio.h>

enum { COLUMN = 28, WIDTH = 80 };

const char *trp_help_choices(const char *const *choices, trp_arena *arena)
{
    const char *list = *choices;
    while (*++choices)
        list = trp_arena_printf(arena, "%s|%s", list, *choices);
    return list;
}

static const char *with_default(const trp_option *option, trp_arena *arena)
{
    const void *value = option->target;
    if (option->kind == TRP_OPT_INT && *(const int64_t *)value >= option->min)
        return trp_arena_printf(arena, "%s (%" PRId64 ")", option->help, *(const int64_t *)value);
    if (option->kind == TRP_OPT_SHARE)
        return trp_arena_printf(arena, "%s (%g)", option->help, *(const double *)value);
    if (option->kind == TRP_OPT_CHOICE && *(const int *)value != TRP_UNSET)
        return trp_arena_printf(arena, "%s (%s)", option->help,
                                option->choices[*(const int *)value]);
    return option->help;
}

static void print_option(const trp_option *option, trp_arena *arena)
{
    const char *value =
        option->kind == TRP_OPT_CHOICE ? trp_help_choices(option->choices, arena) : option->value;
    int at = printf("  %s--%s%s%s", trp_same(option->name, "output") ? "-o, " : "", option->name,
                    value ? " " : "", value ? value : "");
    if (at > COLUMN - 2)
        at = WIDTH;
    for (const char *word = with_default(option, arena); *word;) {
        int length = (int)strcspn(word, " ");
        if (at + 1 + length > WIDTH)
            at = printf("\n") - 1;
        at += printf("%*s%.*s", TRP_MAX(COLUMN - at, 1), "", length, word);
        word += length + (word[length] == ' ');
    }
    printf("\n");
}

void trp_help_print(const trp_command *command, const trp_option *const *tables)
{
    trp_arena arena = {0};
    printf("Usage: %s [OPTION]... %s\n%s\n%sDefaults are in parentheses.\n", command->name,
           command->operands ? command->operands : "[FILE]...", command->purpose,
           command->operands ? "" : "With no FILE, or with -, read standard input. ");
    const char *heading = NULL;
    if ((*tables)->kind != TRP_OPT_HEADING)
        printf("\n");
    for (; *tables; tables++) {
        for (const trp_option *option = *tables; option->name; option++) {
            if (option->kind != TRP_OPT_HEADING)
                print_option(option, &arena);
            else if (!trp_same(heading, option->help))
                printf("\n%s:\n", heading = option->help);
        }
    }
    printf("\nExample:\n  %s\n\nThe manual is %s(1).\n", command->example, command->name);
    trp_arena_free(&arena);
}
