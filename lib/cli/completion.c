#include "cli/completion.h"

#include <stdio.h>

static bool takes_path(const trp_option *option)
{
    return trp_choice(ONE_OF("FILE", "DIR", "PATH", "NAME=FILE"), option->value) >= 0;
}

/* The words that an option's value may be, with spaces between. */
static void print_words(const trp_option *option)
{
    for (const char *const *word = option->choices; word && *word; word++)
        printf("%s%s", word == option->choices ? "" : " ", *word);
}

static void print_bash(const char *name, const trp_option *const *tables)
{
    printf("_%s() {\n"
           "    local before=$3 words=\n"
           "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    case $before in\n",
           name);
    for (const trp_option *const *table = tables; *table; table++) {
        for (const trp_option *option = *table; option->name; option++) {
            if (option->kind == TRP_OPT_FLAG || option->kind == TRP_OPT_HEADING)
                continue;
            printf("    --%s) words='", option->name);
            print_words(option);
            printf("'%s ;;\n", takes_path(option) ? "" : "; compopt +o default");
        }
    }
    printf("    *) [[ $2 == -* ]] && words='");
    for (; *tables; tables++)
        for (const trp_option *option = *tables; option->name; option++)
            if (option->kind != TRP_OPT_HEADING)
                printf(" --%s", option->name);
    printf("' ;;\n"
           "    esac\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
           "}\n"
           "complete -o default -F _%s %s\n",
           name, name);
}

/* Within brackets, within single quotes. */
static void print_zsh_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf("%s%c", strchr("[]\\", *text) ? "\\" : "", *text);
    }
}

static const char *zsh_action(const trp_option *option)
{
    if (option->kind == TRP_OPT_INPUT)
        return "{compset -P \"*=\"; _files}";
    return option->choices ? "(" : takes_path(option) ? "_files" : " ";
}

static void print_zsh(const char *name, const trp_option *const *tables)
{
    printf("#compdef %s\n_arguments -S '-o+[the same as --output]:FILE:_files' \\\n", name);
    for (; *tables; tables++) {
        for (const trp_option *option = *tables; option->name; option++) {
            if (option->kind == TRP_OPT_HEADING)
                continue;
            bool flag = option->kind == TRP_OPT_FLAG;
            printf("    '*--%s%s[", option->name, flag ? "" : "=");
            print_zsh_text(option->help);
            printf("]");
            if (!flag)
                printf(":%s:%s", option->name, zsh_action(option));
            print_words(option);
            printf("%s' \\\n", option->choices ? ")" : "");
        }
    }
    printf("    '*:FILE:_files'\n");
}

void trp_completion_print(const trp_command *command, const trp_option *const *tables,
                          trp_shell shell)
{
    (shell == TRP_BASH ? print_bash : print_zsh)(command->name, tables);
}
