/* In each round every worker gets a copy of the next half mebibyte of passages, so only one file is
 * open at a time, and memory does not grow with the corpus. */
#include "apps/lm/data/workers.h"

#include "apps/common/unicode.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

/* A worker touches only its own fields, pool and error slot. */
typedef struct {
    const corpus_job *job;
    error_slot error;
    pool memory;
    void *state;
    pthread_t thread;
    bool has_thread;
    LIST(passage) passages; /* which the main thread fills between rounds */
    text bytes;             /* of those, end to end */
} worker;

/* Checks a text, and gives it plain line ends where it lies. */
static bool clean_text(passage *piece, error_slot *error)
{
    unsigned char *bytes = (unsigned char *)piece->bytes.bytes;
    size_t size = 0;
    for (size_t at = 0, length; at < piece->bytes.size; at += length) {
        uint32_t character = 0;
        length = textfile_next(piece->bytes, at, &character);
        if (length == 0 || character == 0) {
            bytes[size] = bytes[at];
            return textfile_refuse(piece->path, piece->line, piece->bytes, size, error);
        }
        if (character < 0x80)
            bytes[size++] = (unsigned char)character;
        for (size_t i = 0; character >= 0x80 && i < length; i++)
            bytes[size++] = bytes[at + i];
    }
    piece->bytes.size = size;
    return true;
}

/* Finds the line that fails, by trying the lines of the piece one by one. */
static bool refuse_text(worker *self, const passage *piece)
{
    error_slot cause = self->error;
    error_clear(&self->error);
    passage line = *piece;
    for (const unsigned char *end = piece->bytes.bytes + piece->bytes.size, *stop;
         (stop = memchr(line.bytes.bytes, '\n', (size_t)(end - line.bytes.bytes))); line.line++) {
        line.bytes.size = (size_t)(stop + 1 - line.bytes.bytes);
        if (!self->job->take_text(self->state, &line))
            break;
        line.bytes.bytes = stop + 1;
    }
    error_clear(&self->error);
    return refuse(&self->error, "%s:%zu: %s", piece->path, line.line, cause.message);
}

static bool work_on_record(worker *self, const passage *piece, pool *scratch)
{
    json_t *record = json_parse_part(scratch, piece->bytes, piece->path, piece->line);
    if (!record) { /* bytes that are not text get the message that has a remedy */
        error_slot encoding = {0};
        if (!clean_text(&(passage){piece->path, piece->line, .bytes = piece->bytes}, &encoding)) {
            error_clear(&self->error);
            refuse(&self->error, "%s", encoding.message);
        }
        return false;
    }
    return ((json_is_object(record) || refuse(&self->error, "a record must be a JSON object")) &&
            self->job->take_record(self->state, record, scratch)) ||
           refuse_within(&self->error, "%s:%zu", piece->path, piece->line);
}

static void work(void *argument)
{
    worker *self = argument;
    if (!self->state)
        self->state = self->job->start(self->job->user, &self->memory);
    const unsigned char *bytes = (const unsigned char *)self->bytes.data;
    FOR_EACH (piece, self->passages) {
        piece->bytes.bytes = bytes;
        bytes += piece->bytes.size;
        pool scratch = pool_beside(&self->memory);
        bool done = piece->is_record ? work_on_record(self, piece, &scratch)
                                     : clean_text(piece, &self->error) &&
                                           (self->job->take_text(self->state, piece) ||
                                            refuse_text(self, piece));
        pool_free(&scratch);
        if (!done)
            return;
    }
}

static void *work_guarded(void *argument)
{
    worker *self = argument;
    error_guard(&self->error, work, self);
    return NULL;
}

typedef struct {
    const corpus *files;
    const corpus_job *job;
    error_slot *error;
    int opened; /* how many of the files */
    pool mapping;
    passage_reader reader;
    size_t released; /* of the mapping */
} feeder;

static bool open_next_file(feeder *feed)
{
    pool_free(&feed->mapping);
    if (feed->opened == feed->files->paths.count)
        return false;
    const char *path = feed->files->paths.items[feed->opened];
    feed->reader = (passage_reader){path, feed->files->first,
                                    corpus_file_has_records(feed->files, feed->opened),
                                    feed->job->tokenizer, .forced_cut = feed->job->forced_cut};
    feed->released = 0;
    return feed->opened++ == 0 || textfile_map(&feed->mapping, path, &feed->reader.file);
}

/* False once there is no more, and on failure. */
static bool feed_worker(feeder *feed, worker *fed)
{
    while (fed->bytes.length < PIECE_BYTES) {
        passage next;
        if (passage_next(&feed->reader, &next, feed->error)) {
            LIST_PUSH(fed->bytes.memory, fed->passages, next);
            text_append(&fed->bytes, (const char *)next.bytes.bytes, next.bytes.size);
        } else if (!error_ok(feed->error) || !open_next_file(feed)) {
            return false;
        }
    }
    file_release(feed->reader.file, feed->released, feed->reader.at);
    feed->released = feed->reader.at;
    return true;
}

static void free_worker(void *resource)
{
    pool_free(&((worker *)resource)->memory);
}

static void hire(pool *memory, worker *hired, const corpus_job *job)
{
    *hired = (worker){job, .memory = pool_new(&hired->error, NULL), .bytes.memory = &memory->arena};
    pool_defer(memory, free_worker, hired);
}

/* A worker's failure lies earlier in the files than the feeder's. */
static bool finish_round(worker *workers, size_t busy, error_slot *error)
{
    for (worker *each = workers; each < workers + busy; each++)
        if (each->has_thread)
            pthread_join(each->thread, NULL);
    for (worker *each = workers; each < workers + busy; each++) {
        if (!error_ok(&each->error)) {
            error_clear(error);
            return error_set(error, each->error.status, "%s", each->error.message);
        }
        if (error_ok(error) && !each->job->collect(each->job->user, each->state))
            return false;
        each->passages.count = 0;
        each->bytes.length = 0;
    }
    return error_ok(error);
}

bool corpus_process(pool *memory, const corpus *files, const corpus_job *job)
{
    cpu_set_t cores;
    size_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    worker *workers = POOL_NEW(memory, worker, count);
    feeder feed = {files, job, memory->error, .mapping = pool_beside(memory)};
    for (bool has_more = true; has_more;) {
        size_t busy = 0;
        for (; has_more && busy < count; busy++) {
            if (!workers[busy].job)
                hire(memory, &workers[busy], job);
            has_more = feed_worker(&feed, &workers[busy]);
        }
        for (worker *each = workers; each < workers + busy; each++) {
            each->has_thread = pthread_create(&each->thread, NULL, work_guarded, each) == 0;
            if (!each->has_thread)
                work_guarded(each);
        }
        has_more &= finish_round(workers, busy, memory->error);
    }
    pool_free(&feed.mapping);
    return error_ok(memory->error);
}
