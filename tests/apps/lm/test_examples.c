/* Records of every form as examples, and the templates that are refused. chat_data.py holds both
 * against `transformers`. */
#include "tests/apps/fixture.h"

#include "apps/lm/data/examples.h"
#include "apps/lm/tokenizer/files.h"

/* The tests write ` for a double quote. */
static void write_records(pool *memory, const char *path, const char *records)
{
    char *copy = arena_string(&memory->arena, records);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    write_text(path, copy);
}

static const tokenizer *chat_tokenizer(pool *memory, const char *template)
{
    write_chat_tokenizer(memory);
    if (template)
        write_text("bpe/chat_template.jinja", template);
    const tokenizer *tokens = tokenizer_from_model(memory, "bpe");
    assert_done(tokens);
    return tokens;
}

static bool read_file(pool *memory, const tokenizer *tokens, const char *path, example_set *read)
{
    corpus files;
    return corpus_open(memory, &path, 1, &files, NULL) &&
           examples_read(memory, &files, (example_rules){tokens, tokens->count, true}, read);
}

/* Each example and a bar. What is learnt is in brackets, and a special token in capitals. */
static const char *spelt(pool *memory, const tokenizer *tokens, example_list examples)
{
    text out = {.memory = &memory->arena};
    FOR_EACH (each, examples) {
        bool was_learnt = false;
        for (int64_t i = 0; i < each->count; i++) {
            bool is_learnt = each->labels[i] != NO_TARGET;
            text_append(&out, is_learnt ? "[" : "]", is_learnt != was_learnt);
            was_learnt = is_learnt;
            span piece = tokens->pieces[each->ids[i]];
            if (tokens->is_special[each->ids[i]])
                text_printf(&out, "%s",
                            each->ids[i] == tokens->end_of_text ? "EOT"
                            : piece.bytes[2] == 's'             ? "S"
                                                                : "E");
            else
                text_append(&out, (const char *)piece.bytes, piece.size);
        }
        text_printf(&out, "%s|", was_learnt ? "]" : "");
    }
    return text_string(&out);
}

static const char *examples_of(pool *memory, const tokenizer *tokens, const char *records)
{
    example_set read;
    write_records(memory, "data.jsonl", records);
    return read_file(memory, tokens, "data.jsonl", &read) ? spelt(memory, tokens, read.examples)
                                                          : NULL;
}

#define ASK "{`role`: `user`, `content`: `q`}"
#define ANSWER "{`role`: `assistant`, `content`: `r`}"
#define CHAT "{`messages`: [" ASK ", " ANSWER "]}"
#define ASKED "Su:qE\n"
#define ANSWERED "Sa:[rE]\n"

static void every_form_of_record_is_read(void **state)
{
    static const char *const forms[][2] = {
        {CHAT, ASKED ANSWERED "|"},
        {"{`conversations`: [{`from`: `Human`, `value`: `q`}, {`from`: `gpt`, `value`: `r`}], "
         "`system`: `s`, `text`: `unused`}",
         "Ss:sE\n" ASKED ANSWERED "|"},
        {"{`conversations`: [{`from`: `System`, `value`: `s`}, {`from`: `gpt`, `value`: `r`}], "
         "`system`: `s`}",
         "Ss:sE\n" ANSWERED "|"},
        {"{`instruction`: `q`, `input`: ``, `output`: `r`, `messages`: null}", ASKED ANSWERED "|"},
        {"{`instruction`: `i`, `input`: `j`, `output`: `r`, `history`: [[`q`, `r`]]}",
         ASKED ANSWERED "Su:i\n\njE\n" ANSWERED "|"},
        {"{`prompt`: [" ASK ", " ANSWER ", " ASK "], `completion`: [" ANSWER "]}",
         ASKED "Sa:rE\n" ASKED ANSWERED "|"},
        {"{`messages`: [" ASK ", {`role`: `assistant`, `content`: `x`, `weight`: 0}, " ANSWER "]}",
         ASKED "Sa:xE\n" ANSWERED "|"},
        {"{`messages`: [{`role`: `user`, `content`: [{`text`: `<|e`}, {`text`: "
         "`nd|>\\udbff\\udfff`}]}, "
         "{`role`: `assistant`, `content`: `<|start|>`}]}",
         "Su:<|end|>\xf4\x8f\xbf\xbf"
         "E\nSa:[<|start|>E]\n|"},
        {"{`prompt`: `a th`, `completion`: `e end`}", "a[ the endEOT]|"},
        {"{`text`: `a<|end|>b`}", "[aEbEOT]|"},
        {"{`input_ids`: [97, 98, 99], `labels`: [-100, 98, -100]}", "a[b]c|"},
        {"{`input_ids`: [0, 97, 98], `attention_mask`: [0, 1, 1], `completion_mask`: [0, 0, 1]}",
         "a[b]|"},
        {"{`question`: `q?`, `choices`: [`x`, `y`], `answer`: 1.0}", "q?[ x]|q?[ y]|"},
    };
    const tokenizer *tokens = chat_tokenizer(*state, NULL);
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const char *examples = examples_of(*state, tokens, forms[i][0]);
        assert_done(examples);
        assert_string_equal(examples, forms[i][1]);
    }
}

static void an_answer_may_be_a_number_a_letter_or_a_text(void **state)
{
    write_records(*state, "data.jsonl",
                  "{`question`: `q`, `choices`: [`x`, `yé`], `answer`: `b`}\n"
                  "{`ctx`: `q`, `endings`: [`x`, `yé`], `label`: `1`}\n"
                  "{`query`: `q`, `options`: [`x`, `yé`], `answer`: `yé`}\n"
                  "{`question`: `q`, `choices`: {`text`: [`x`, `yé`], `label`: [`1`, `2`]}, "
                  "`answerKey`: `2`}");
    example_set read = {0};
    assert_done(read_file(*state, chat_tokenizer(*state, NULL), "data.jsonl", &read));
    assert_int_equal(read.choices.count, 8);
    for (int i = 0; i < read.choices.count; i++) {
        choice each = read.choices.items[i];
        assert_true(each.is_right == i % 2 && each.is_first != i % 2 &&
                    each.characters == 1 + i % 2);
    }
}

static void records_are_the_same_however_they_were_saved(void **state)
{
    static const char *const layouts[] = {
        "\xef\xbb\xbf{`text`: `a]\\`}`}\r\n\r\n \t\r\n\xef\xbb\xbf{`text`: `b`}\r\n",
        "{`text`: `a]\\`}`}\r{`text`: `b`}",
        " [{`text`: `a]\\`}`},{`text`: `b`}]\n",
        "{\n `text`: `a]\\`}`\n}\n{\n `text`: `b`\n}",
    };
    const char *expected = "[a]\"}EOT]|[bEOT]|";
    const tokenizer *tokens = chat_tokenizer(*state, NULL);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        assert_string_equal(examples_of(*state, tokens, layouts[i]), expected);
    example_set read = {0};
    succeeds(*state, "(head -n 2 data.jsonl | gzip; tail -n +3 data.jsonl | gzip) > data.JSON.gz");
    assert_done(read_file(*state, tokens, "data.JSON.gz", &read));
    assert_string_equal(spelt(*state, tokens, read.examples), expected);
    succeeds(*state, "head -c -9 data.JSON.gz > short.json.gz");
    assert_refused(read_file(*state, tokens, "short.json.gz", &read), "it ends too soon");
}

static void a_bad_record_is_named_by_its_line(void **state)
{
    static const char *const faults[][2] = {
        {CHAT "\n\n{`text`: `a}\n" CHAT, "data.jsonl:3: not valid JSON"},
        {"[\n" CHAT ",\n{\n`text`: oops}]", "data.jsonl:4: not valid JSON"},
        {"[\r\n" CHAT ",\r\n", "data.jsonl:3: the file ends inside its array"},
        {"[" ASK "]\n", ":1: the record has \"role\", \"content\", but needs"},
        {CHAT "\n[1]", ":2: a record must be a JSON object"},
        {CHAT "\n{`text`: `caf\xe9`}", ":2: byte 0xe9 is not UTF-8"},
        {"{`messages`: [" ASK "]}", ":1: the conversation has no message of the assistant's"},
        {"{`messages`: [" ASK ", {`role`: `bot`}]}", "message 2: its role is 'bot'"},
        {"{`messages`: [{`role`: `user`, `content`: 5}]}", "message 1: its content is 5"},
        {"{`messages`: [{`role`: `user`, `content`: [{`image`: `a`}]}]}", "is not text"},
        {"{`instruction`: `q`, `output`: `r`, `history`: `h`}", "\"history\" must be a list"},
        {"{`input_ids`: [1, 264]}", "number 2 of \"input_ids\" is 264"},
        {"{`input_ids`: [1, 2], `labels`: [1]}",
         "\"labels\" must be a list with a number for each"},
        {"{`question`: `q`, `choices`: [`1`, `0`], `answer`: `1`}", "both a choice's text"},
        {"{`question`: `q`, `choices`: [`x`, `y`], `answer`: 2}", "the answer is 2"},
        {"\n \n", "holds no examples"},
    };
    const tokenizer *tokens = chat_tokenizer(*state, NULL);
    for (int i = 0; i < COUNT_OF(faults); i++)
        assert_refused(examples_of(*state, tokens, faults[i][0]), faults[i][1]);
}

static void threads_keep_the_order_and_the_first_error(void **state)
{
    enum { LINES = 3000 };
    text lines = {.memory = arena_of(*state)};
    for (int i = 0; i < LINES; i++)
        text_printf(&lines, "{\"input_ids\": [%d, %d]%*s}\n", i / 256, i % 256, 700, "");
    write_text("data.jsonl", lines.data);
    const tokenizer *tokens = chat_tokenizer(*state, NULL);
    example_set read = {0};
    assert_done(read_file(*state, tokens, "data.jsonl", &read));
    assert_int_equal(read.examples.count, LINES);
    example_list held = examples_hold_out(*state, &read.examples, 100);
    assert_int_equal(held.count, 100);
    for (int i = 0, taken = 0; i < LINES; i++) {
        const int32_t *ids = taken < held.count ? held.items[taken].ids : (int32_t[]){-1, 0};
        bool is_held = 256 * ids[0] + ids[1] == i;
        ids = is_held ? held.items[taken++].ids : read.examples.items[i - taken].ids;
        assert_int_equal(256 * ids[0] + ids[1], i);
    }
    succeeds(*state, "sed -i '2100s/}//; 2900s/}//' data.jsonl");
    assert_refused(read_file(*state, tokens, "data.jsonl", &read), "data.jsonl:2100:");
}

static void long_examples_are_cut_and_documents_go_on(void **state)
{
    write_records(*state, "data.jsonl",
                  "{`text`: `bcdefgi`}\n{`prompt`: `bc`, `completion`: `defg`}\n"
                  "{`prompt`: `bcde`, `completion`: `f`}\n{`prompt`: `b`, `completion`: `cd`}");
    const tokenizer *tokens = chat_tokenizer(*state, NULL);
    example_set read = {0};
    assert_done(read_file(*state, tokens, "data.jsonl", &read));
    fit_counts counts = {0};
    assert_string_equal(spelt(*state, tokens, examples_fit(*state, read.examples, 3, &counts)),
                        "[bcde]|[efgi]|[iEOT]|bc[de]|b[cdEOT]|");
    assert_true(counts.tokens == 13 && counts.targets == 12);
    assert_contains(fit_losses(*state, &counts, 3),
                    "1 example is cut to fit block_size, 3, and 1 example is left out");
}

static void a_template_is_refused_rather_than_guessed(void **state)
{
    static const char *const faults[][2] = {
        {"\n{% include 'other' %}",
         "line 2 of the chat template: the tag include is not supported"},
        {"{{ messages|wordwrap }}", "wordwrap is not supported"},
        {"{{ raise_exception('No.') }}", "it says \"No.\""},
        {"{% for m in messages %}{{ m.content }}{% endfor %}", "no special token after an answer"},
        {"{{ messages|map(attribute='content')|join }}<|end|>", "tokens cannot be told"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than"},
        {"{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}"
         "{% endfor %}",
         "too much time or memory"},
    };
    for (int i = 0; i < COUNT_OF(faults); i++)
        assert_refused(examples_of(*state, chat_tokenizer(*state, faults[i][0]), CHAT),
                       faults[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(every_form_of_record_is_read),
        IN_FOLDER(an_answer_may_be_a_number_a_letter_or_a_text),
        IN_FOLDER(records_are_the_same_however_they_were_saved),
        IN_FOLDER(a_bad_record_is_named_by_its_line),
        IN_FOLDER(threads_keep_the_order_and_the_first_error),
        IN_FOLDER(long_examples_are_cut_and_documents_go_on),
        IN_FOLDER(a_template_is_refused_rather_than_guessed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
