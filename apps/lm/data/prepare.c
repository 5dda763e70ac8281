/* A first pass counts and lists the characters, where that is needed, and a second encodes them. */
#include "apps/lm/data/prepare.h"

#include "apps/common/unicode.h"
#include "apps/lm/data/documents.h"
#include "apps/lm/data/meta.h"
#include "apps/lm/data/workers.h"
#include "formats/atomic_file.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    pool memory;
    prepared result;
    bool is_one_text;
    size_t cut;              /* the offset in that text from which it validates, or 0 */
    LIST(const bool *) seen; /* each surveyor's */
    token_list held;         /* the latest tokens, which may turn out to validate */
    size_t most_held;        /* after each flush */
    atomic_file train, val;
    atomic_file *filled; /* one of those two */
} preparation;

/* What a worker has made of its latest passages. */
typedef struct {
    const preparation *job;
    bool *seen; /* by code point, in the first pass */
    bool is_listed;
    token_encoder encoder;
    token_list tokens, tokens_past_cut;
    int64_t characters, documents;
} share;

static void *start_share(void *user, pool *memory)
{
    const preparation *job = user;
    const tokenizer *with = job->result.tokenizer;
    share *own = POOL_NEW(memory, share, 1);
    *own = (share){job, .tokens.memory = memory, .tokens_past_cut.memory = memory};
    if (!job->filled)
        own->seen = POOL_NEW(memory, bool, UNICODE_LIMIT);
    else /* With OpenAI's tokenizer nanoGPT takes "<|endoftext|>" in a data set to be plain text. */
        own->encoder =
            (token_encoder){with, memory, .ignores_added_tokens = tokenizer_is_gpt2(with)};
    return own;
}

static bool take_text(void *state, const passage *piece)
{
    share *own = state;
    const preparation *job = own->job;
    span source = piece->bytes;
    for (size_t at = 0; at < source.size; at++)
        own->characters += (source.bytes[at] & 0xc0) != 0x80;
    own->documents += piece->ends_file;
    if (own->seen) {
        for (size_t at = 0; at < source.size;) {
            uint32_t character = source.bytes[at];
            at +=
                character < 0x80 ? 1 : utf8_decode(source.bytes + at, source.size - at, &character);
            own->seen[character] = true;
        }
        return true;
    }
    own->encoder.continues = piece->offset != 0 && piece->offset != job->cut;
    if (!job->is_one_text)
        return document_encode(&own->encoder, source, piece->offset == 0, piece->ends_file,
                               &own->tokens);
    bool is_past_cut = job->cut && piece->offset >= job->cut;
    return encoder_run(&own->encoder, source, is_past_cut ? &own->tokens_past_cut : &own->tokens);
}

static bool take_record(void *state, json_t *record, pool *scratch)
{
    const json_t *string = json_object_get(record, "text");
    if (!json_is_string(string))
        return refuse(
            scratch->error,
            "the record has no string named \"text\", which token files are made of; "
            "`nanogpt train --dataset=FILE` reads conversations and other examples itself");
    span bytes = json_bytes(scratch, json_string_value(string), json_string_length(string));
    return !bytes.size || take_text(state, &(passage){.bytes = bytes, .ends_file = true});
}

static bool write_tokens(preparation *job, atomic_file *file, const int32_t *ids, size_t count)
{
    *(file == &job->val ? &job->result.val_tokens : &job->result.train_tokens) += (int64_t)count;
    if (needs_wide_ids(job->result.tokenizer))
        return atomic_file_write(file, ids, count * sizeof *ids);
    for (size_t at = 0; at < count;) {
        uint16_t block[4096];
        size_t size = 0;
        while (size < COUNT_OF(block) && at < count)
            block[size++] = (uint16_t)ids[at++];
        if (!atomic_file_write(file, block, size * sizeof *block))
            return false;
    }
    return true;
}

/* Writes all but the last `kept` of the tokens that are held. */
static bool flush(preparation *job, size_t kept)
{
    token_list *held = &job->held;
    size_t written = held->count - kept;
    if (!write_tokens(job, job->filled, held->ids, written))
        return false;
    if (kept)
        memmove(held->ids, held->ids + written, kept * sizeof *held->ids);
    held->count = kept;
    return true;
}

static bool collect(void *user, void *state)
{
    preparation *job = user;
    share *own = state;
    if (own->seen && !own->is_listed)
        own->is_listed = LIST_PUSH(&job->memory.arena, job->seen, own->seen);
    job->result.characters += own->characters;
    job->result.documents += own->documents;
    token_list_extend(&job->held, &own->tokens);
    bool written =
        own->seen ||
        ((job->held.count <= 2 * job->most_held || flush(job, job->most_held)) &&
         write_tokens(job, &job->val, own->tokens_past_cut.ids, own->tokens_past_cut.count));
    own->characters = own->documents = 0;
    own->tokens.count = own->tokens_past_cut.count = 0;
    return written;
}

static bool run_pass(preparation *job, const corpus *files)
{
    return !files->paths.count ||
           corpus_process(&job->memory, files,
                          &(corpus_job){start_share, take_text, take_record, collect, job,
                                        job->filled ? job->result.tokenizer : NULL, job->cut});
}

static size_t offset_from_end(span source, int64_t characters)
{
    size_t at = source.size;
    for (size_t released = at; characters > 0;) {
        at--;
        at -= at > 0 && source.bytes[at] == '\n' && source.bytes[at - 1] == '\r';
        characters -= (source.bytes[at] & 0xc0) != 0x80;
        if (released - at > PIECE_BYTES) {
            file_release(source, at, released);
            released = at;
        }
    }
    return at;
}

static const tokenizer *table_of_seen(pool *owner, preparation *job)
{
    json_t *table = pool_own_json(owner, json_array());
    text spelt = {.memory = &job->memory.arena};
    for (uint32_t character = 0; character < UNICODE_LIMIT; character++) {
        bool is_seen = false;
        FOR_EACH (seen, job->seen)
            is_seen |= (*seen)[character];
        if (!is_seen)
            continue;
        spelt.length = 0;
        utf8_append(&spelt, character);
        span bytes = {(const unsigned char *)spelt.data, spelt.length};
        json_array_append_new(table, json_string(json_key(&job->memory, bytes)));
    }
    if (!job->is_one_text)
        json_array_append_new(table, json_string(END_OF_TEXT));
    return tokenizer_from_json(owner, table);
}

static bool survey(pool *owner, preparation *job, const corpus *train, const corpus *val)
{
    bool needs_cut = job->is_one_text && !val->paths.count;
    if (!needs_cut && job->result.tokenizer)
        return true;
    if (!run_pass(job, train) || !run_pass(job, val))
        return false;
    int64_t characters = job->result.characters;
    if (characters < 2)
        return refuse(owner->error, "%s has %d characters; the two splits need at least 2",
                      train->name, (int)characters);
    if (needs_cut)
        job->cut = offset_from_end(train->first, characters - (int64_t)((double)characters * 0.9));
    const tokenizer *with = job->result.tokenizer;
    job->result = (prepared){.tokenizer = with ? with : table_of_seen(owner, job)};
    return true;
}

static bool encode(preparation *job, const corpus *train, const corpus *val)
{
    job->filled = &job->train;
    job->most_held = job->is_one_text || val->paths.count ? 0 : MOST_VAL_TOKENS;
    if (!run_pass(job, train))
        return false;
    size_t tenth = ((size_t)job->result.train_tokens + job->held.count + 9) / 10;
    if (!flush(job, tenth < job->most_held ? tenth : job->most_held))
        return false;
    job->filled = &job->val;
    return run_pass(job, val) && flush(job, 0) &&
           (job->result.characters || refuse(job->memory.error, "%s holds no text", train->name));
}

/* nanoGPT takes a folder without meta.pkl to hold GPT-2's tokens. */
static bool write_meta(preparation *job, const char *folder)
{
    if (!tokenizer_is_gpt2(job->result.tokenizer))
        return meta_write(&job->memory, folder, job->result.tokenizer);
    const char *stale = path_join(&job->memory, folder, "meta.pkl");
    return !path_exists(stale) || unlink(stale) == 0 ||
           refuse(job->memory.error, "cannot remove %s, which describes other data", stale);
}

static bool write_files(preparation *job, const corpus *train, const corpus *val,
                        const char *folder)
{
    arena *names = &job->memory.arena;
    job->train = job->val = (atomic_file){.error = names->error};
    if (atomic_file_begin(&job->train, path_join(&job->memory, folder, "train.bin"), names) &&
        atomic_file_begin(&job->val, path_join(&job->memory, folder, "val.bin"), names) &&
        encode(job, train, val))
        write_meta(job, folder);
    atomic_file_end(&job->val);
    return atomic_file_end(&job->train);
}

bool prepare_corpus(pool *memory, const corpus *train, const corpus *val, const tokenizer *with,
                    const char *folder, prepared *result)
{
    if (!corpus_check(train, memory->error))
        return false;
    preparation job = {pool_beside(memory),
                       {.tokenizer = with},
                       .is_one_text = corpus_is_one_text(train),
                       .held.memory = &job.memory};
    bool done = survey(memory, &job, train, val) && folder_make(&job.memory, folder) &&
                write_files(&job, train, val, folder);
    *result = job.result;
    pool_free(&job.memory);
    return done;
}
