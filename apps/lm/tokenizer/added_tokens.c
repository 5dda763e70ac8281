/* Finds added tokens by the rules of the tokenizers library. */
#include "apps/lm/tokenizer/added_tokens.h"

#include "apps/common/unicode.h"

#include <ctype.h>
#include <string.h>

static const added_token only_a_beginning = {.id = -1};

static void forbid_cut(added_tokens *set, int before, int after)
{
    set->unsafe_cuts[before][after / 64] |= UINT64_C(1) << after % 64;
}

/* Either case counts as the lower one, since a text may be lowered before it is searched. */
bool added_tokens_allow_cut(const added_tokens *set, unsigned char before, unsigned char after)
{
    return !(set->unsafe_cuts[tolower(before)][tolower(after) / 64] >> tolower(after) % 64 & 1);
}

void added_tokens_add(added_tokens *set, const json_t *entry, span content)
{
    if (content.size == 0)
        return;
    added_token *token = NEW(set->beginnings.memory, added_token);
    *token = (added_token){(int32_t)json_integer_value(json_object_get(entry, "id")),
                           json_is_true(json_object_get(entry, "single_word")),
                           json_is_true(json_object_get(entry, "lstrip")),
                           json_is_true(json_object_get(entry, "rstrip"))};
    set->is_first_byte[content.bytes[0]] = true;
    set->is_last_byte[tolower(content.bytes[content.size - 1])] = true;
    for (size_t size = 1; size < content.size; size++) {
        forbid_cut(set, tolower(content.bytes[size - 1]), tolower(content.bytes[size]));
        if (!map_find(&set->beginnings, content.bytes, size))
            map_set(&set->beginnings, content.bytes, size, (void *)&only_a_beginning);
    }
    map_set(&set->beginnings, content.bytes, content.size, token);
    for (int neighbour = 0; neighbour < 256; neighbour++) {
        if (token->single_word)
            forbid_cut(set, neighbour, tolower(content.bytes[0]));
        if (token->single_word || token->takes_right_space)
            forbid_cut(set, tolower(content.bytes[content.size - 1]), neighbour);
    }
    for (int before = 0; before < 256 && (token->takes_left_space || token->takes_right_space);
         before++)
        if (utf8_may_end_space((unsigned char)before))
            memset(set->unsafe_cuts[before], 0xff, sizeof set->unsafe_cuts[before]);
}

static bool is_space(uint32_t character)
{
    utf8proc_category_t category = utf8proc_category((int32_t)character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, connectors such as the underscore, and the two joiners. */
static bool is_in_word(uint32_t character)
{
    utf8proc_category_t category = utf8proc_category((int32_t)character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == 0x200c || character == 0x200d;
}

/* The bytes of the character that starts at `at`, if there is one and it passes the test; else 0.
 */
static size_t next_if(bool (*test)(uint32_t), span source, size_t at)
{
    uint32_t character = 0;
    size_t length = utf8_decode(source.bytes + at, source.size - at, &character);
    return length && test(character) ? length : 0;
}

/* The same for the character that ends at `at`. */
static size_t previous_if(bool (*test)(uint32_t), span source, size_t at)
{
    size_t start = at;
    while (start > 0 && (source.bytes[--start] & 0xc0) == 0x80)
        ;
    return start < at ? next_if(test, source, start) : 0;
}

static added_match longest_at(const added_tokens *set, span source, size_t start)
{
    added_match match = {NULL, start, start + 1};
    const added_token *found = &only_a_beginning;
    for (size_t stop = start + 1; found && stop <= source.size; stop++) {
        found = map_find(&set->beginnings, source.bytes + start, stop - start);
        if (found && found != &only_a_beginning)
            match = (added_match){found, start, stop};
    }
    return match;
}

bool added_tokens_start_at(const added_tokens *set, span source, size_t at)
{
    return set->is_first_byte[source.bytes[at]] && longest_at(set, source, at).token;
}

added_match added_tokens_find(const added_tokens *set, span source, size_t from)
{
    for (size_t at = from; set->beginnings.count && at < source.size;) {
        if (!set->is_first_byte[source.bytes[at]]) {
            at++;
            continue;
        }
        added_match match = longest_at(set, source, at);
        at = match.stop;
        if (!match.token ||
            (match.token->single_word && (previous_if(is_in_word, source, match.start) ||
                                          next_if(is_in_word, source, match.stop))))
            continue;
        for (size_t length; match.token->takes_left_space && match.start > from &&
                            (length = previous_if(is_space, source, match.start));)
            match.start -= length;
        for (size_t length;
             match.token->takes_right_space && (length = next_if(is_space, source, match.stop));)
            match.stop += length;
        return match;
    }
    return (added_match){NULL, source.size, source.size};
}
