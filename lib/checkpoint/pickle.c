#include "checkpoint/pickle.h"

/* Enough for the index of a distributed checkpoint of a million chunks. */
enum { MOST_VALUES = 1 << 26 };

typedef struct {
    trp_bytes rest;
    size_t pushed;
    trp_buf stack, memo; /* of trp_py *; NULL is a mark, or an unused place */
    trp_arena *arena;
    const char *fault;
    trp_py other; /* stands in for what a damaged pickle lacks */
} machine;

typedef struct opcode opcode;

/* number is the field after the opcode. */
typedef void action(machine *m, const opcode *op, uint64_t number);

struct opcode {
    action *act;
    size_t width; /* of that field */
    int takes;    /* values off the stack, or TO_MARK */
    trp_py_kind kind;
};

enum { TO_MARK = -1 };

static size_t depth(const machine *m)
{
    return TRP_LENGTH(m->stack, trp_py *);
}

static void push(machine *m, trp_py *value)
{
    if (++m->pushed > MOST_VALUES)
        m->fault = "it has too many values";
    *(trp_py **)trp_buf_push(&m->stack, sizeof(trp_py *)) = value;
}

static trp_py *push_new(machine *m, trp_py value)
{
    trp_py *copy = trp_arena_alloc(m->arena, 1, sizeof value);
    *copy = value;
    push(m, copy);
    return copy;
}

static trp_py *top(machine *m)
{
    trp_py *value = depth(m) ? TRP_ITEMS(m->stack, trp_py *)[depth(m) - 1] : NULL;
    if (!value)
        m->fault = "a value is missing";
    return value ? value : &m->other;
}

static trp_py *pop(machine *m)
{
    trp_py *value = top(m);
    m->stack.size -= m->fault ? 0 : sizeof(trp_py *);
    return value;
}

/* Takes values off the stack. They stay readable until the next push. */
static trp_py **pop_many(machine *m, int takes, size_t *count)
{
    trp_py **stack = TRP_ITEMS(m->stack, trp_py *);
    size_t first = depth(m);
    for (*count = 0; first && stack[first - 1] && *count != (size_t)takes; first--)
        ++*count;
    if (takes == TO_MARK ? !first : *count != (size_t)takes)
        m->fault = "a value or a mark is missing";
    else
        m->stack.size = (first - (takes == TO_MARK)) * sizeof(trp_py *);
    return stack + first;
}

static void add_items(machine *m, trp_py *to, trp_py_kind kind, trp_py **items, size_t count)
{
    if (to->kind == TRP_PY_OBJECT)
        to->kind = kind;
    if (to->kind != kind || (kind == TRP_PY_DICT && count % 2))
        m->fault = "items do not suit their container";
    for (size_t i = 0; !m->fault && i < count; i++) {
        to->items = trp_arena_extend(m->arena, to->items, to->count, sizeof(trp_py *));
        to->items[to->count++] = items[i];
    }
}

static void make_container(machine *m, const opcode *op, uint64_t number)
{
    (void)number;
    size_t count;
    trp_py **items = pop_many(m, op->takes, &count), container = {op->kind};
    add_items(m, &container, op->kind, items, count);
    push_new(m, container);
}

static void fill_container(machine *m, const opcode *op, uint64_t number)
{
    (void)number;
    size_t count;
    trp_py **items = pop_many(m, op->takes, &count);
    add_items(m, top(m), op->kind, items, count);
}

/* Of the integers with a fixed width, only the one of 4 bytes has a sign. */
static void make_scalar(machine *m, const opcode *op, uint64_t number)
{
    push_new(m, (trp_py){op->kind, .integer = op->width == 4 ? (int32_t)number : (int64_t)number});
}

/* Text, bytes or an integer, of number bytes. */
static void make_sized(machine *m, const opcode *op, uint64_t number)
{
    trp_bytes bytes = trp_bytes_take(&m->rest, number);
    trp_py value = {op->kind == TRP_PY_INT && bytes.size > 8 ? TRP_PY_OTHER : op->kind};
    if (value.kind == TRP_PY_TEXT)
        value.text = trp_arena_copy(m->arena, bytes.data, bytes.size);
    if (value.kind == TRP_PY_INT && bytes.size) {
        value.integer = bytes.data[bytes.size - 1] & 0x80 ? -1 : 0;
        memcpy(&value.integer, bytes.data, bytes.size);
    }
    push_new(m, value);
}

static const char *take_line(machine *m)
{
    const char *end = memchr(m->rest.data, '\n', m->rest.size);
    trp_bytes line = trp_bytes_take(&m->rest, end ? (size_t)(end - m->rest.data) : SIZE_MAX);
    trp_bytes_take(&m->rest, 1);
    return trp_arena_copy(m->arena, line.data, line.size);
}

static void make_global(machine *m, const opcode *op, uint64_t number)
{
    (void)number;
    const char *module, *name;
    if (op->takes) {
        name = trp_py_text(pop(m), TRP_PY_TEXT);
        module = trp_py_text(pop(m), TRP_PY_TEXT);
    } else {
        module = take_line(m);
        name = take_line(m);
    }
    if (!module || !name)
        m->fault = "a class has no name";
    else
        push_new(m, (trp_py){TRP_PY_GLOBAL,
                             .text = trp_arena_printf(m->arena, "%.64s.%.64s", module, name)});
}

/* From an id; or from a maker, its arguments and perhaps keywords. */
static void make_object(machine *m, const opcode *op, uint64_t number)
{
    (void)number;
    size_t count;
    trp_py **parts = pop_many(m, op->takes, &count);
    if (!m->fault)
        push_new(m, (trp_py){op->kind, .maker = count > 1 ? parts[0] : NULL,
                             .arguments = parts[count > 1]});
}

static void set_state(machine *m, const opcode *op, uint64_t number)
{
    (void)op, (void)number;
    const trp_py *state = pop(m);
    top(m)->state = state;
}

static void mark(machine *m, const opcode *op, uint64_t number)
{
    (void)op, (void)number;
    push(m, NULL);
}

static void drop(machine *m, const opcode *op, uint64_t number)
{
    (void)number;
    pop_many(m, op->takes, &(size_t){0});
}

/* Python fills the places in order, so none lies beyond the number of values so far. */
static void remember(machine *m, const opcode *op, uint64_t number)
{
    size_t place = op->width ? number : TRP_LENGTH(m->memo, trp_py *);
    if (place > m->pushed) {
        m->fault = "a value is stored out of order";
        return;
    }
    while (TRP_LENGTH(m->memo, trp_py *) <= place)
        *(trp_py **)trp_buf_push(&m->memo, sizeof(trp_py *)) = NULL;
    TRP_ITEMS(m->memo, trp_py *)[place] = top(m);
}

static void recall(machine *m, const opcode *op, uint64_t number)
{
    (void)op;
    if (number < TRP_LENGTH(m->memo, trp_py *) && TRP_ITEMS(m->memo, trp_py *)[number])
        push(m, TRP_ITEMS(m->memo, trp_py *)[number]);
    else
        m->fault = "it refers to a value that it has not stored";
}

static const opcode opcodes[256] = {
    [0x80] = {drop, 1},                                 /* PROTO */
    [0x95] = {drop, 8},                                 /* FRAME */
    ['0'] = {drop, 0, 1},                               /* POP */
    ['1'] = {drop, 0, TO_MARK},                         /* POP_MARK */
    ['('] = {mark},                                     /* MARK */
    ['N'] = {make_scalar},                              /* NONE */
    [0x88] = {make_scalar},                             /* NEWTRUE */
    [0x89] = {make_scalar},                             /* NEWFALSE */
    ['G'] = {make_scalar, 8},                           /* BINFLOAT */
    ['K'] = {make_scalar, 1, 0, TRP_PY_INT},            /* BININT1 */
    ['M'] = {make_scalar, 2, 0, TRP_PY_INT},            /* BININT2 */
    ['J'] = {make_scalar, 4, 0, TRP_PY_INT},            /* BININT */
    [0x8a] = {make_sized, 1, 0, TRP_PY_INT},            /* LONG1 */
    [0x8b] = {make_sized, 4, 0, TRP_PY_INT},            /* LONG4 */
    [0x8c] = {make_sized, 1, 0, TRP_PY_TEXT},           /* SHORT_BINUNICODE */
    ['X'] = {make_sized, 4, 0, TRP_PY_TEXT},            /* BINUNICODE */
    [0x8d] = {make_sized, 8, 0, TRP_PY_TEXT},           /* BINUNICODE8 */
    ['U'] = {make_sized, 1, 0, TRP_PY_TEXT},            /* SHORT_BINSTRING */
    ['T'] = {make_sized, 4, 0, TRP_PY_TEXT},            /* BINSTRING */
    ['C'] = {make_sized, 1},                            /* SHORT_BINBYTES */
    ['B'] = {make_sized, 4},                            /* BINBYTES */
    [0x8e] = {make_sized, 8},                           /* BINBYTES8 */
    [0x96] = {make_sized, 8},                           /* BYTEARRAY8 */
    [')'] = {make_container, 0, 0, TRP_PY_LIST},        /* EMPTY_TUPLE */
    [']'] = {make_container, 0, 0, TRP_PY_LIST},        /* EMPTY_LIST */
    [0x8f] = {make_container, 0, 0, TRP_PY_LIST},       /* EMPTY_SET */
    [0x85] = {make_container, 0, 1, TRP_PY_LIST},       /* TUPLE1 */
    [0x86] = {make_container, 0, 2, TRP_PY_LIST},       /* TUPLE2 */
    [0x87] = {make_container, 0, 3, TRP_PY_LIST},       /* TUPLE3 */
    ['t'] = {make_container, 0, TO_MARK, TRP_PY_LIST},  /* TUPLE */
    [0x91] = {make_container, 0, TO_MARK, TRP_PY_LIST}, /* FROZENSET */
    ['}'] = {make_container, 0, 0, TRP_PY_DICT},        /* EMPTY_DICT */
    ['a'] = {fill_container, 0, 1, TRP_PY_LIST},        /* APPEND */
    ['e'] = {fill_container, 0, TO_MARK, TRP_PY_LIST},  /* APPENDS */
    [0x90] = {fill_container, 0, TO_MARK, TRP_PY_LIST}, /* ADDITEMS */
    ['s'] = {fill_container, 0, 2, TRP_PY_DICT},        /* SETITEM */
    ['u'] = {fill_container, 0, TO_MARK, TRP_PY_DICT},  /* SETITEMS */
    ['c'] = {make_global},                              /* GLOBAL */
    [0x93] = {make_global, 0, 2},                       /* STACK_GLOBAL */
    ['Q'] = {make_object, 0, 1, TRP_PY_REFERENCE},      /* BINPERSID */
    ['R'] = {make_object, 0, 2, TRP_PY_OBJECT},         /* REDUCE */
    [0x81] = {make_object, 0, 2, TRP_PY_OBJECT},        /* NEWOBJ */
    [0x92] = {make_object, 0, 3, TRP_PY_OBJECT},        /* NEWOBJ_EX */
    ['b'] = {set_state},                                /* BUILD */
    [0x94] = {remember},                                /* MEMOIZE */
    ['q'] = {remember, 1},                              /* BINPUT */
    ['r'] = {remember, 4},                              /* LONG_BINPUT */
    ['h'] = {recall, 1},                                /* BINGET */
    ['j'] = {recall, 4},                                /* LONG_BINGET */
};

int trp_pickle_read(trp_bytes pickle, const trp_py **root, trp_arena *arena, trp_error *err)
{
    machine m = {pickle, .arena = arena};
    trp_buf_room(&m.stack, 1);
    size_t at = 0;
    for (*root = NULL; !*root && !m.fault && !m.rest.cut;) {
        at = pickle.size - m.rest.size;
        uint64_t code = trp_bytes_number(&m.rest, 1);
        const opcode *op = &opcodes[code];
        if (code == '.')
            *root = top(&m);
        else if (op->act)
            op->act(&m, op, trp_bytes_number(&m.rest, op->width));
        else
            m.fault = "no pickle of protocol 2 to 5 has this opcode";
    }
    trp_buf_free(&m.stack);
    trp_buf_free(&m.memo);
    if (!m.rest.cut && !m.fault)
        return 0;
    *root = NULL;
    return m.rest.cut ? trp_fail(err, "cut short: the pickle has no end")
                      : trp_fail(err, "bad pickle at byte %zu: %s", at, m.fault);
}
