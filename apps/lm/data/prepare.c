/* Two passes over a mapped text, a piece to a thread: the first counts and lists its characters,
 * the second encodes it. Memory does not grow with the text. */
#include "apps/lm/data/prepare.h"

#include "apps/common/unicode.h"
#include "apps/lm/data/meta.h"
#include "formats/atomic_file.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 19, MAX_IDS = 1 << 16 };

typedef struct preparation preparation;

/* A worker touches only its own fields, pool and error slot. */
typedef struct {
    const preparation *job;
    error_slot error;
    pool memory;
    pthread_t thread;
    void (*work)(void *self);
    size_t start, stop; /* its piece */
    size_t reached;     /* by the survey: short of `stop` on failure */
    int64_t characters;
    bool *seen; /* by code point */
    token_encoder encoder;
    unsigned char *plain; /* the piece, with plain line ends */
    uint16_t *output;
    size_t plain_capacity, output_capacity;
    token_list tokens;
} worker;

typedef struct {
    size_t start;
    int64_t characters_before;
} landmark;

struct preparation {
    pool memory;
    pool *owner; /* of the result */
    const char *path;
    span source;
    const tokenizer *tokenizer;
    worker *workers;
    size_t worker_count;
    int64_t characters;
    landmark *landmarks; /* one a piece */
    size_t landmark_count, landmark_capacity;
};

static void survey_piece(void *argument)
{
    worker *self = argument;
    int64_t characters = 0;
    size_t at = self->start;
    for (size_t length; at < self->stop; at += length, characters++) {
        uint32_t character = 0;
        length = textfile_next(self->job->source, at, &character);
        if (length == 0 || character == 0)
            break;
        self->seen[character] = true;
    }
    self->reached = at;
    self->characters = characters;
}

static void encode_piece(void *argument)
{
    worker *self = argument;
    const unsigned char *bytes = self->job->source.bytes;
    self->plain = pool_reserve(&self->memory, self->plain, &self->plain_capacity,
                               self->stop - self->start, 1);
    size_t size = 0;
    for (size_t at = self->start; at < self->stop; at++)
        if (bytes[at] != '\n' || at == self->start || bytes[at - 1] != '\r')
            self->plain[size++] = bytes[at] == '\r' ? '\n' : bytes[at];
    self->tokens.count = 0;
    encoder_run(&self->encoder, (span){self->plain, size}, &self->tokens);
    self->output = pool_reserve(&self->memory, self->output, &self->output_capacity,
                                self->tokens.count, sizeof *self->output);
    for (size_t i = 0; i < self->tokens.count; i++)
        self->output[i] = (uint16_t)self->tokens.ids[i];
}

/* With no tokenizer, any place between two characters will do. */
static bool allows_cut(const tokenizer *with, unsigned char before, unsigned char after)
{
    if (before == '\r' && after == '\n')
        return false;
    return with ? tokenizer_allows_cut(with, before == '\r' ? '\n' : before,
                                       after == '\r' ? '\n' : after)
                : (after & 0xc0) != 0x80;
}

static void *work_guarded(void *argument)
{
    worker *self = argument;
    error_guard(&self->error, self->work, self);
    return NULL;
}

/* Gives each worker the next piece from `*at`, and returns how many had one when all are done. */
static size_t run_round(preparation *job, size_t *at, size_t stop, void (*work)(void *))
{
    const tokenizer *with = work == encode_piece ? job->tokenizer : NULL;
    size_t first = *at;
    size_t busy = 0;
    size_t threads = 0;
    for (; busy < job->worker_count && *at < stop; busy++) {
        worker *next = &job->workers[busy];
        next->start = *at;
        *at = stop - *at > PIECE_BYTES ? *at + PIECE_BYTES : stop;
        while (*at < stop && !allows_cut(with, job->source.bytes[*at - 1], job->source.bytes[*at]))
            ++*at;
        next->stop = *at;
        next->work = work;
        if (threads == busy && pthread_create(&next->thread, NULL, work_guarded, next) == 0)
            threads++;
        else
            work_guarded(next);
    }
    for (size_t i = 0; i < threads; i++)
        pthread_join(job->workers[i].thread, NULL);
    file_release(job->source, first, *at);
    return busy;
}

static bool survey(preparation *job)
{
    for (size_t at = 0; at < job->source.size;) {
        size_t busy = run_round(job, &at, job->source.size, survey_piece);
        for (const worker *done = job->workers; done < job->workers + busy; done++) {
            if (done->reached < done->stop)
                return textfile_refuse(job->path, job->source, done->reached, job->memory.error);
            job->landmarks = pool_reserve(&job->memory, job->landmarks, &job->landmark_capacity,
                                          job->landmark_count + 1, sizeof(landmark));
            job->landmarks[job->landmark_count++] = (landmark){done->start, job->characters};
            job->characters += done->characters;
        }
    }
    return job->characters >= 2 ||
           refuse(job->memory.error, "%s has %d characters; the two splits need at least 2",
                  job->path, (int)job->characters);
}

static size_t offset_of_character(const preparation *job, int64_t index)
{
    const landmark *nearest = &job->landmarks[job->landmark_count - 1];
    while (nearest->characters_before > index)
        nearest--;
    size_t at = nearest->start;
    uint32_t character;
    for (int64_t i = nearest->characters_before; i < index; i++)
        at += textfile_next(job->source, at, &character);
    return at;
}

static const tokenizer *table_of_seen(preparation *job)
{
    bool *seen = job->workers[0].seen;
    for (size_t i = 1; i < job->worker_count && i < job->landmark_count; i++)
        for (uint32_t character = 0; character < UNICODE_LIMIT; character++)
            seen[character] |= job->workers[i].seen[character];
    json_t *table = pool_own_json(job->owner, json_array());
    text spelt = {.memory = &job->memory.arena};
    for (uint32_t character = 0; character < UNICODE_LIMIT; character++) {
        if (!seen[character])
            continue;
        spelt.length = 0;
        utf8_append(&spelt, character);
        json_array_append_new(table, json_string(spelt.data));
    }
    return tokenizer_from_json(job->owner, table);
}

/* Finds the line that cannot be encoded, by trying the lines of the piece one by one. */
static bool refuse_piece(preparation *job, worker *failed)
{
    error_slot cause = failed->error;
    size_t stop = failed->stop;
    size_t line = 1;
    for (size_t at = 0, start = failed->start, length; at < stop; at += length) {
        uint32_t character = 0;
        length = textfile_next(job->source, at, &character);
        if (character != '\n')
            continue;
        if (at >= start) {
            error_clear(&failed->error);
            failed->start = start;
            failed->stop = start = at + length;
            if (!error_guard(&failed->error, encode_piece, failed))
                break;
        }
        line++;
    }
    return refuse(job->memory.error, "%s:%zu: %s", job->path, line, cause.message);
}

static bool encode(preparation *job, size_t at, size_t stop, atomic_file *file, int64_t *tokens)
{
    while (at < stop) {
        size_t busy = run_round(job, &at, stop, encode_piece);
        for (worker *done = job->workers; done < job->workers + busy; done++) {
            if (!error_ok(&done->error))
                return refuse_piece(job, done);
            if (!atomic_file_write(file, done->output, done->tokens.count * sizeof *done->output))
                return false;
            *tokens += (int64_t)done->tokens.count;
        }
    }
    return true;
}

static void free_worker(void *resource)
{
    pool_free(&((worker *)resource)->memory);
}

static void hire_workers(preparation *job)
{
    cpu_set_t cores;
    size_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    size_t pieces = job->source.size / PIECE_BYTES + 1;
    job->worker_count = count < pieces ? count : pieces;
    job->workers = POOL_NEW(&job->memory, worker, job->worker_count);
    for (worker *self = job->workers; self < job->workers + job->worker_count; self++) {
        self->job = job;
        self->memory = pool_new(&self->error, NULL);
        self->tokens.memory = &self->memory;
        self->seen = POOL_NEW(&job->memory, bool, UNICODE_LIMIT);
        pool_defer(&job->memory, free_worker, self);
    }
}

/* nanoGPT takes a folder without meta.pkl to hold GPT-2's tokens. */
static bool write_meta(preparation *job, const char *folder)
{
    if (!tokenizer_is_gpt2(job->tokenizer))
        return meta_write(&job->memory, folder, job->tokenizer);
    const char *stale = path_join(&job->memory, folder, "meta.pkl");
    return !path_exists(stale) || unlink(stale) == 0 ||
           refuse(job->memory.error, "cannot remove %s, which describes other data", stale);
}

static bool run(preparation *job, const char *folder, prepared *result)
{
    if (!textfile_map(&job->memory, job->path, &job->source))
        return false;
    hire_workers(job);
    if (!survey(job))
        return false;
    if (!job->tokenizer)
        job->tokenizer = table_of_seen(job);
    if (job->tokenizer->count > MAX_IDS)
        return refuse(
            job->memory.error,
            "the vocabulary for %s has %lld tokens, but 16-bit token files hold at most %d",
            job->path, (long long)job->tokenizer->count, MAX_IDS);
    if (!folder_make(&job->memory, folder))
        return false;
    /* With OpenAI's tokenizer nanoGPT takes "<|endoftext|>" in a data set to be plain text. */
    bool is_gpt2 = tokenizer_is_gpt2(job->tokenizer);
    for (worker *each = job->workers; each < job->workers + job->worker_count; each++)
        each->encoder =
            (token_encoder){job->tokenizer, &each->memory, .ignores_added_tokens = is_gpt2};
    size_t cut = offset_of_character(job, (int64_t)((double)job->characters * 0.9));
    *result = (prepared){.tokenizer = job->tokenizer, .characters = job->characters};
    arena *names = &job->memory.arena;
    atomic_file train = {.error = names->error};
    atomic_file val = {.error = names->error};
    if (atomic_file_begin(&train, path_join(&job->memory, folder, "train.bin"), names) &&
        atomic_file_begin(&val, path_join(&job->memory, folder, "val.bin"), names) &&
        encode(job, 0, cut, &train, &result->train_tokens) &&
        encode(job, cut, job->source.size, &val, &result->val_tokens))
        write_meta(job, folder);
    atomic_file_end(&val);
    return atomic_file_end(&train);
}

bool prepare_text(pool *memory, const char *path, const tokenizer *with, const char *folder,
                  prepared *result)
{
    preparation job = {
        .memory = pool_beside(memory), .owner = memory, .path = path, .tokenizer = with};
    bool done = run(&job, folder, result);
    pool_free(&job.memory);
    return done;
}
