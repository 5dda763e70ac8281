/* Cuts text into words with PCRE2. The files' patterns are written for Oniguruma, so what the two
 * read differently is rewritten or refused. */
#include "apps/lm/tokenizer/splitter.h"

#include "apps/common/unicode.h"
#include "apps/lm/tokenizer/normalizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

/* Unicode's White_Space; PCRE2's own \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define GPT2_PATTERN                                                                               \
    "'(?:[sdmt]|ll|ve|re)| ?\\p{L}++| ?\\p{N}++| ?[^\\s\\p{L}\\p{N}]++|\\s+(?!\\S)|\\s"
/* Llama 3 and Qwen differ only in how many digits make a word. */
#define GPT4_PATTERN(digits)                                                                       \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits                     \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

typedef enum { BEFORE_MATCH = 1, AFTER_MATCH = 2, AROUND_MATCH = 3 } cut_places;

struct split_rule {
    pcre2_code *pattern;
    cut_places cuts;
};

/* NULL for nested classes, their intersections, \h, and a repeat of a counted repeat. */
static const char *in_pcre2_syntax(pool *memory, const char *pattern)
{
    text out = {.memory = &memory->arena};
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1]) {
            at++;
            if (*at == 'h' || *at == 'H')
                return NULL;
            if (*at == 's')
                text_printf(&out, "%s", in_class ? SPACE : "[" SPACE "]");
            else if (*at == 'S' && !in_class)
                text_printf(&out, "[^%s]", SPACE);
            else
                text_append(&out, at - 1, 2);
            continue;
        }
        if (in_class ? *at == '[' || strncmp(at, "&&", 2) == 0
                     : isdigit((unsigned char)*at) && strncmp(at + 1, "}+", 2) == 0)
            return NULL;
        in_class = *at == '[' || (in_class && *at != ']');
        text_append(&out, at, 1);
    }
    return text_string(&out);
}

static void free_pattern(void *pattern)
{
    pcre2_code_free(pattern);
}

static bool add_rule(pool *memory, splitter *words, const char *pattern, bool is_literal,
                     cut_places cuts)
{
    const char *spelt = is_literal ? pattern : in_pcre2_syntax(memory, pattern);
    uint32_t options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = spelt ? pcre2_compile((PCRE2_SPTR)spelt, PCRE2_ZERO_TERMINATED, options,
                                             &error, &offset, NULL)
                             : NULL;
    if (!code)
        return refuse(memory->error, "the pre_tokenizer's pattern %.300s is not supported",
                      pattern);
    pool_defer(memory, free_pattern, code);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where this fails it interprets */
    words->has_other_than_gpt2 |= strcmp(pattern, GPT2_PATTERN) != 0;
    return LIST_PUSH(&memory->arena, words->rules, (struct split_rule){code, cuts});
}

/* For the patterns that are known to end a word between a letter or digit and a space. */
static bool add_word_rule(pool *memory, splitter *words, const char *pattern)
{
    words->ends_words_at_spaces = true;
    return add_rule(memory, words, pattern, false, AROUND_MATCH);
}

static bool add_split(pool *memory, splitter *words, const json_t *stage)
{
    static const char *const behaviors[] = {[BEFORE_MATCH] = "MergedWithNext",
                                            [AFTER_MATCH] = "MergedWithPrevious",
                                            [AROUND_MATCH] = "Isolated"};
    const char *literal = json_string_at(json_object_get(stage, "pattern"), "String", NULL);
    const char *pattern = json_string_at(json_object_get(stage, "pattern"), "Regex", literal);
    for (cut_places cuts = BEFORE_MATCH; pattern && cuts <= AROUND_MATCH; cuts++) {
        if (strcmp(json_string_at(stage, "behavior", ""), behaviors[cuts]) != 0 ||
            json_is_true(json_object_get(stage, "invert")))
            continue;
        if (cuts == AROUND_MATCH && !literal &&
            (strcmp(pattern, GPT4_PATTERN("")) == 0 ||
             strcmp(pattern, GPT4_PATTERN("{1,3}")) == 0)) {
            words->ends_words_at_lines = words->rules.count == 0;
            return add_word_rule(memory, words, pattern);
        }
        words->has_unknown_pattern |= pattern != literal || strlen(literal) != 1;
        return add_rule(memory, words, pattern, pattern == literal, cuts);
    }
    return refuse(memory->error,
                  "the pre_tokenizer %.300s is not supported; a Split must keep all of the text",
                  json_shown(memory, stage));
}

bool splitter_add(pool *memory, splitter *words, const json_t *stage)
{
    const char *type = json_string_at(stage, "type", "of no type");
    if (strcmp(type, "Split") == 0)
        return add_split(memory, words, stage);
    if (strcmp(type, "ByteLevel") == 0)
        return json_is_false(json_object_get(stage, "use_regex")) ||
               add_word_rule(memory, words, GPT2_PATTERN);
    bool is_each_digit = json_is_true(json_object_get(stage, "individual_digits"));
    if (strcmp(type, "Digits") == 0)
        return add_rule(memory, words, is_each_digit ? "\\p{N}" : "\\p{N}+", false, AROUND_MATCH);
    if (strcmp(type, "Metaspace") == 0)
        return json_is_false(json_object_get(stage, "split")) ||
               add_rule(memory, words, SPACE_SIGN, true, BEFORE_MATCH);
    return refuse(
        memory->error,
        "the pre_tokenizer %s is not supported; ByteLevel, Digits, Metaspace and Split are", type);
}

bool splitter_is_boundary(const splitter *words, unsigned char before, unsigned char after)
{
    if (!words->ends_words_at_spaces || words->has_unknown_pattern)
        return false;
    /* Unicode's other spaces start with 0xc2, or with 0xe1 to 0xe3. */
    if (words->ends_words_at_lines && before == '\n')
        return after < 0x80 ? isgraph(after) : after > 0xc2 && (after < 0xe1 || after > 0xe3);
    if (words->has_other_than_gpt2)
        return before < 0x80 && isalnum(before) && isspace(after);
    if (before < 0x80)
        return (isgraph(before) && isspace(after)) || (isalnum(before) && ispunct(after));
    return before < 0xc0 && !utf8_may_end_space(before) && isspace(after);
}

static bool split_from(const splitter *words, int first_rule, word_finder *finder, span source)
{
    if (source.size == 0)
        return true;
    if (first_rule == words->rules.count) {
        finder->take_word(finder->user, source);
        return true;
    }
    const struct split_rule *rule = &words->rules.items[first_rule];
    size_t start = 0;
    for (size_t at = 0; at < source.size;) {
        int found = pcre2_match(rule->pattern, source.bytes, source.size, at,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, finder->match, NULL);
        if (found == PCRE2_ERROR_NOMATCH)
            break;
        if (found < 0)
            return refuse(finder->memory->error,
                          "the tokenizer's pattern failed with PCRE2's error %d", found);
        const size_t *match = pcre2_get_ovector_pointer(finder->match);
        at = match[1];
        const size_t cuts[] = {rule->cuts & BEFORE_MATCH ? match[0] : start,
                               rule->cuts & AFTER_MATCH ? at : match[0]};
        for (int i = 0; i < 2; start = cuts[i++])
            if (!split_from(words, first_rule + 1, finder,
                            (span){source.bytes + start, cuts[i] - start}))
                return false;
    }
    return split_from(words, first_rule + 1, finder,
                      (span){source.bytes + start, source.size - start});
}

static void free_match(void *match)
{
    pcre2_match_data_free(match);
}

bool splitter_run(const splitter *words, word_finder *finder, span source)
{
    if (!finder->match) {
        finder->match = pcre2_match_data_create(1, NULL);
        pool_defer(finder->memory, free_match, finder->match);
    }
    return finder->match ? split_from(words, 0, finder, source)
                         : error_out_of_memory(finder->memory->error);
}
