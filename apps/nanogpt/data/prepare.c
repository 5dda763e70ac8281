/* Two passes over a mapped text, a piece to a thread: the first counts and lists its characters,
 * the second encodes it. Memory does not grow with the text. */
#include "data/prepare.h"

#include "base/unicode.h"
#include "commands.h"
#include "data/dataset.h"
#include "weights/hub.h"

#include <libgen.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 19, MAX_IDS = 1 << 16, MAX_LISTED_CHARACTERS = 500 };

typedef struct preparation preparation;

/* A worker touches only its own fields and pool, and leaves failures for the main thread to name.
 */
typedef struct {
    const preparation *job;
    pool memory;
    pthread_t thread;
    size_t start, stop; /* its piece */
    size_t reached;     /* short of `stop` on failure */
    int64_t characters;
    bool *seen; /* by code point */
    bpe_encoder *encoder;
    buffer text, output;
    token_list tokens;
} worker;

typedef struct {
    size_t start;
    int64_t characters_before;
} landmark;

struct preparation {
    pool memory;
    const char *path;
    span text;
    const tokenizer *tokenizer;
    worker *workers;
    size_t worker_count;
    int64_t characters;
    landmark *landmarks; /* one a piece */
    size_t landmark_count, landmark_capacity;
};

static void *survey_piece(void *argument)
{
    worker *self = argument;
    int64_t characters = 0;
    size_t at = self->start;
    for (size_t length; at < self->stop; at += length, characters++) {
        uint32_t character = 0;
        length = textfile_next(self->job->text, at, &character);
        if (length == 0 || character == 0)
            break;
        self->seen[character] = true;
    }
    self->reached = at;
    self->characters = characters;
    return NULL;
}

static size_t encode_characters(worker *self)
{
    const int32_t *ids = self->job->tokenizer->character_ids;
    size_t at = self->start;
    for (size_t length; at < self->stop; at += length) {
        uint32_t character = 0;
        length = textfile_next(self->job->text, at, &character);
        if (length == 0 || !ids[character])
            break;
        token_list_add(&self->tokens, ids[character] - 1);
    }
    return at;
}

static size_t encode_pairs(worker *self)
{
    const unsigned char *bytes = self->job->text.bytes;
    buffer *text = &self->text;
    text->length = 0;
    buffer_add(text, bytes + self->start, self->stop - self->start);
    text->length = 0;
    for (size_t at = self->start; at < self->stop; at++)
        if (bytes[at] != '\n' || at == self->start || bytes[at - 1] != '\r')
            text->bytes[text->length++] = (char)(bytes[at] == '\r' ? '\n' : bytes[at]);
    if (!self->encoder)
        self->encoder = bpe_encoder_new(&self->memory, self->job->tokenizer->rules);
    bool encoded = bpe_encode(self->encoder, (span){(unsigned char *)text->bytes, text->length},
                              &self->tokens);
    return encoded ? self->stop : self->start;
}

static void *encode_piece(void *argument)
{
    worker *self = argument;
    self->tokens.count = 0;
    self->reached = self->job->tokenizer->rules ? encode_pairs(self) : encode_characters(self);
    buffer *output = &self->output;
    output->length = 2 * self->tokens.count;
    output->bytes =
        pool_reserve(&self->memory, output->bytes, &output->capacity, output->length, 1);
    for (size_t i = 0; i < self->tokens.count; i++) {
        output->bytes[2 * i] = (char)(self->tokens.ids[i] & 0xff);
        output->bytes[2 * i + 1] = (char)(self->tokens.ids[i] >> 8);
    }
    return NULL;
}

static bool is_character_boundary(unsigned char before, unsigned char after)
{
    return (after & 0xc0) != 0x80 && !(before == '\r' && after == '\n');
}

/* Gives each worker the next piece from `*at`, and returns how many had one when all are done. */
static size_t run_round(preparation *job, size_t *at, size_t stop, void *(*work)(void *))
{
    bool by_words = work == encode_piece && job->tokenizer->rules;
    bool (*is_boundary)(unsigned char, unsigned char) =
        by_words ? bpe_is_boundary : is_character_boundary;
    size_t first = *at;
    size_t busy = 0;
    size_t threads = 0;
    for (; busy < job->worker_count && *at < stop; busy++) {
        worker *next = &job->workers[busy];
        next->start = *at;
        *at = stop - *at > PIECE_BYTES ? *at + PIECE_BYTES : stop;
        while (*at < stop && !is_boundary(job->text.bytes[*at - 1], job->text.bytes[*at]))
            ++*at;
        next->stop = *at;
        if (threads == busy && pthread_create(&next->thread, NULL, work, next) == 0)
            threads++;
        else
            work(next);
    }
    for (size_t i = 0; i < threads; i++)
        pthread_join(job->workers[i].thread, NULL);
    file_release(job->text, first, *at);
    return busy;
}

static bool survey(preparation *job)
{
    for (size_t at = 0; at < job->text.size;) {
        size_t busy = run_round(job, &at, job->text.size, survey_piece);
        for (const worker *done = job->workers; done < job->workers + busy; done++) {
            if (done->reached < done->stop)
                return textfile_refuse(job->path, job->text, done->reached);
            job->landmarks = pool_reserve(&job->memory, job->landmarks, &job->landmark_capacity,
                                          job->landmark_count + 1, sizeof(landmark));
            job->landmarks[job->landmark_count++] = (landmark){done->start, job->characters};
            job->characters += done->characters;
        }
    }
    return job->characters >= 2 || refuse("%s has %d characters; the two splits need at least 2",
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
        at += textfile_next(job->text, at, &character);
    return at;
}

static const tokenizer *table_of_seen(preparation *job)
{
    bool *seen = job->workers[0].seen;
    for (size_t i = 1; i < job->worker_count && i < job->landmark_count; i++)
        for (uint32_t character = 0; character < UNICODE_LIMIT; character++)
            seen[character] |= job->workers[i].seen[character];
    json_t *table = pool_own_json(&job->memory, json_array());
    buffer spelt = {.memory = &job->memory};
    for (uint32_t character = 0; character < UNICODE_LIMIT; character++) {
        if (!seen[character])
            continue;
        spelt.length = 0;
        utf8_append(&spelt, character);
        json_array_append_new(table, json_string(spelt.bytes));
    }
    return tokenizer_from_json(&job->memory, table);
}

static bool refuse_encoding(const preparation *job, size_t offset)
{
    uint32_t character = 0;
    textfile_next(job->text, offset, &character);
    if (job->tokenizer->rules)
        return refuse("out of memory in the tokenizer");
    tokenizer_refuse_character(job->tokenizer, character);
    return refuse_within("%s, byte %zu", job->path, offset);
}

static bool encode(preparation *job, size_t at, size_t stop, draft *file, int64_t *tokens)
{
    while (file && at < stop) {
        size_t busy = run_round(job, &at, stop, encode_piece);
        for (const worker *done = job->workers; done < job->workers + busy; done++) {
            if (done->reached < done->stop)
                return refuse_encoding(job, done->reached);
            if (!draft_write(file, done->output.bytes, done->output.length))
                return false;
            *tokens += (int64_t)done->tokens.count;
        }
    }
    return file != NULL;
}

static void free_worker(void *resource)
{
    pool_free(&((worker *)resource)->memory);
}

static void hire_workers(preparation *job)
{
    cpu_set_t cores;
    size_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    size_t pieces = job->text.size / PIECE_BYTES + 1;
    job->worker_count = count < pieces ? count : pieces;
    job->workers = POOL_NEW(&job->memory, worker, job->worker_count);
    for (worker *self = job->workers; self < job->workers + job->worker_count; self++) {
        self->job = job;
        self->text.memory = self->output.memory = self->tokens.memory = &self->memory;
        self->seen = POOL_NEW(&self->memory, bool, UNICODE_LIMIT);
        pool_defer(&job->memory, free_worker, self);
    }
}

/* nanoGPT takes a folder without meta.pkl to hold GPT-2's tokens. */
static bool write_meta(preparation *job, const char *folder)
{
    if (!job->tokenizer->rules || job->tokenizer->count != GPT2_VOCABULARY)
        return dataset_write_meta(folder, job->tokenizer);
    const char *stale = path_join(&job->memory, folder, "meta.pkl");
    return !path_exists(stale) || unlink(stale) == 0 ||
           refuse("cannot remove %s, which describes other data", stale);
}

static void report(preparation *job, const int64_t tokens[2], FILE *log)
{
    const tokenizer *used = job->tokenizer;
    fprintf(log, "length of dataset in characters: %s\n",
            pool_grouped(&job->memory, job->characters));
    if (!used->rules && used->count <= MAX_LISTED_CHARACTERS) {
        fputs("all the unique characters: ", log);
        for (int64_t id = 0; id < used->count; id++) {
            span piece = used->pieces[id];
            if (piece.size && (piece.bytes[0] >= ' ' || piece.bytes[0] == '\n'))
                fwrite(piece.bytes, 1, piece.size, log);
        }
        fputc('\n', log);
    }
    fprintf(log, "vocab size: %s\n", pool_grouped(&job->memory, used->count));
    fprintf(log, "train has %s tokens\n", pool_grouped(&job->memory, tokens[0]));
    fprintf(log, "val has %s tokens\n", pool_grouped(&job->memory, tokens[1]));
}

static bool run(preparation *job, const char *folder, FILE *log)
{
    if (!textfile_map(&job->memory, job->path, &job->text))
        return false;
    hire_workers(job);
    if (!survey(job))
        return false;
    if (!job->tokenizer)
        job->tokenizer = table_of_seen(job);
    if (job->tokenizer->count > MAX_IDS)
        return refuse(
            "the vocabulary for %s has %lld tokens, but 16-bit token files hold at most %d",
            job->path, (long long)job->tokenizer->count, MAX_IDS);
    if (!folder_make(folder))
        return false;
    size_t cut = offset_of_character(job, (int64_t)((double)job->characters * 0.9));
    draft *train = draft_open(&job->memory, path_join(&job->memory, folder, "train.bin"));
    draft *val = draft_open(&job->memory, path_join(&job->memory, folder, "val.bin"));
    int64_t tokens[2] = {0};
    if (!encode(job, 0, cut, train, &tokens[0]) ||
        !encode(job, cut, job->text.size, val, &tokens[1]) || !write_meta(job, folder) ||
        !draft_commit(val) || !draft_commit(train))
        return false;
    if (log)
        report(job, tokens, log);
    return true;
}

bool prepare_text(const char *path, const tokenizer *with, const char *folder, FILE *log)
{
    preparation job = {.path = path, .tokenizer = with};
    bool prepared = run(&job, folder, log);
    pool_free(&job.memory);
    return prepared;
}

bool prepare_tokenizer(pool *memory, const char *name, const tokenizer **chosen)
{
    *chosen = NULL;
    if (strcmp(name, "char") == 0)
        return true;
    if (!hub_is_name(name) && !path_is_folder(name))
        return refuse("tokenizer is '%s', but must be char, gpt2 or a model's folder", name);
    *chosen = tokenizer_from_model(memory, name);
    return *chosen != NULL;
}

bool command_prepare(pool *memory, const settings *given)
{
    const char *path = given->operand;
    if (!path)
        return refuse("prepare needs a text file: nanogpt prepare TEXT_FILE --out_dir=DIR");
    const char *beside = dirname(pool_string(memory, path, strlen(path)));
    const tokenizer *chosen;
    return prepare_tokenizer(memory, given->tokenizer, &chosen) &&
           prepare_text(path, chosen, given->out_dir[0] ? given->out_dir : beside, stdout);
}
