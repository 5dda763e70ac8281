/* Turns the literals that vary among otherwise equal loops into parameters. The lanes are chosen by
 * then, so an offset's alignment still counts. */
#include "inductor/loops/loop.h"

enum { MOST_SPECIALISED = 4 }; /* a compiler makes better code of a literal */

typedef struct {
    const void *holder; /* a VALUE_CONSTANT or an index */
    int64_t bits;
} literal;

typedef struct {
    arena *memory;
    uint64_t form; /* a hash of all but the literals; a collision could only cost speed */
    LIST(literal) literals;
} survey;

/* The loops of one form so far. */
typedef struct {
    int64_t *first;
    bool *varies;
    uint64_t specialised[MOST_SPECIALISED]; /* hashes of their literals */
    int specialised_count;
} family;

static void note(survey *found, int64_t word)
{
    found->form = hash_bytes(found->form, &word, sizeof word);
}

static void note_index(survey *found, const loop_index *at)
{
    for (int i = 0; at && i < at->count; i++) {
        note(found, at->terms[i].atom->id);
        note(found, size_most(at->terms[i].factor));
    }
    if (at && size_is_constant(at->constant))
        LIST_PUSH(found->memory, found->literals, (literal){at, at->constant.constant});
}

static void note_value(survey *found, const loop_value *value)
{
    const int64_t words[] = {value->kind, value->op, value->dtype, size_most(value->divisor),
                             size_most(value->extent)};
    found->form = hash_bytes(found->form, words, sizeof words);
    for (int i = 0; i < COUNT_OF(value->in); i++)
        note(found, value->in[i] ? value->in[i]->id : -1);
    note_index(found, value->at);
    if (value->kind == VALUE_CONSTANT)
        LIST_PUSH(found->memory, found->literals, (literal){value, value->constant.integer});
}

static survey survey_loop(const loop *body)
{
    survey found = {.memory = body->memory};
    note(&found, size_most(body->rows));
    note(&found, size_most(body->columns));
    FOR_EACH (value, body->values)
        note_value(&found, *value);
    FOR_EACH (store, body->stores)
        note_index(&found, store->at);
    return found;
}

static family *family_of(const survey *found, map *seen)
{
    const uint64_t key[] = {found->form, (uint64_t)found->literals.count};
    family *known = map_find(seen, key, sizeof key);
    if (known)
        return known;
    known = NEW(seen->memory, family);
    known->first = NEW_ARRAY(seen->memory, int64_t, found->literals.count);
    known->varies = NEW_ARRAY(seen->memory, bool, found->literals.count);
    for (int i = 0; i < found->literals.count; i++)
        known->first[i] = found->literals.items[i].bits;
    map_set(seen, key, sizeof key, known);
    return known;
}

/* Whether the loop is, or becomes, one of the family's few with kernels of their own. */
static bool keeps_literals(family *alike, const survey *found)
{
    uint64_t hash = 0;
    for (int i = 0; i < found->literals.count; i++) {
        const int64_t bits = found->literals.items[i].bits;
        alike->varies[i] |= bits != alike->first[i];
        hash = hash_bytes(hash, &bits, sizeof bits);
    }
    for (int i = 0; i < alike->specialised_count; i++)
        if (alike->specialised[i] == hash)
            return true;
    if (alike->specialised_count == MOST_SPECIALISED)
        return false;
    alike->specialised[alike->specialised_count++] = hash;
    return true;
}

void pass_varying_literals(loop *body, map *seen)
{
    const survey found = survey_loop(body);
    family *alike = family_of(&found, seen);
    if (keeps_literals(alike, &found))
        return;
    body->passed.memory = body->memory;
    for (int i = 0; i < found.literals.count; i++) {
        const literal *each = &found.literals.items[i];
        if (!alike->varies[i] ||
            map_find(&body->passed, (const void *)&each->holder, sizeof each->holder))
            continue;
        map_set(&body->passed, (const void *)&each->holder, sizeof each->holder,
                arena_copy(body->memory, &body->parameters.count, sizeof(int)));
        LIST_PUSH(body->memory, body->parameters,
                  (loop_parameter){.kind = PARAMETER_NUMBER, .number = each->bits});
    }
}
