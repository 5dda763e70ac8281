/* Holds contests, the weightiest first, and remembers what became of each candidate.
 *
 * A candidate is marked on disk before it runs. A process keeps a lock on the cache during a whole
 * contest, so a mark that is found under that lock was left by a process that died. The lock also
 * keeps processes from spoiling each other's timings, and lets all ranks take the same winner. */
#include "runtime/tune/autotune.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/embedded.h"
#include "device/kernels.h"
#include "device/parallel.h"
#include "device/shared.h"
#include "runtime/tune/trial.h"

enum { LOCK_POLL_MICROSECONDS = 20000, KERNELS_A_PROCESSOR = 4 };

/* By which the rules' choice must be beaten, as timings are noisy. */
static const double margin = 0.98;

/* What the cache holds of a candidate. */
typedef struct {
    enum { UNTRIED, RUNNING, FAILED, TIMED } state;
    float microseconds;
    char failure[248];
} verdict;

typedef struct {
    device *on;
    const autotune_options *options;
    double deadline;
    const disk_cache *cache;
    cache_key setting; /* all but the candidate that a verdict depends on */
    int lock;          /* a descriptor, or -1 */
    bool brief;
    contest *match;
    verdict *verdicts; /* by candidate */
} referee;

static cache_key add_string(cache_key key, const char *string)
{
    return cache_key_add(key, string, strlen(string) + 1);
}

static cache_key describe_setting(const device *on, const executor_options *running)
{
    cache_key key =
        add_string(add_string(add_string((cache_key){0}, "verdict"), on->model), on->toolchain);
    for (const embedded_file *file = embedded_files; file->name; file++)
        key = add_string(key, file->source);
    return cache_key_add(key, (bool[]){running->tf32, running->deterministic}, 2 * sizeof(bool));
}

static cache_key key_of(const referee *self, int number)
{
    return add_string(self->setting, self->match->candidates.items[number].identity);
}

static void record(referee *self, int number, const verdict *outcome)
{
    self->verdicts[number] = *outcome;
    cache_store(self->cache, key_of(self, number), outcome, sizeof *outcome);
}

static void drop(referee *self, int number, const char *failure)
{
    verdict outcome = {.state = FAILED};
    (void)snprintf(outcome.failure, sizeof outcome.failure, "%.*s", (int)sizeof outcome.failure - 1,
                   failure);
    record(self, number, &outcome);
    device_warn(self->on, "tuning %s: dropped %s: %s", self->match->title,
                self->match->candidates.items[number].name, outcome.failure);
}

/* Where there are no locks, every process counts as alone. */
static bool take_lock(const referee *self)
{
    while (self->lock >= 0 && flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (clock_seconds() >= self->deadline)
            return false;
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return true;
}

/* Returns how many candidates have no verdict yet. */
static int recall(referee *self, arena *memory, bool alone)
{
    int open = 0;
    for (int number = 0; number < self->match->candidates.count; number++) {
        verdict *known = &self->verdicts[number];
        text entry = {.memory = memory};
        if (cache_load(self->cache, key_of(self, number), &entry) && entry.length == sizeof *known)
            memcpy(known, entry.data, sizeof *known);
        if (known->state == RUNNING && alone)
            drop(self, number, "a process died while it was running");
        open += known->state == UNTRIED;
    }
    return open;
}

static bool is_open(const referee *self, int number)
{
    return self->verdicts[number].state == UNTRIED;
}

/* False if the contest cannot go on. A lack of memory is no fault of the candidate's. */
static bool judge(referee *self, testbed *bed, int number)
{
    device *on = self->on;
    const verdict before = self->verdicts[number];
    double microseconds = 0;
    /* A user who stops an ordinary first compile must not lose the way that would have run. */
    if (!self->brief || (number != 0 && number != self->match->reference))
        record(self, number, &(verdict){.state = RUNNING});
    if (testbed_try(bed, number, &microseconds)) {
        record(self, number, &(verdict){.state = TIMED, .microseconds = (float)microseconds});
        return true;
    }
    bool innocent = on->error->status == REEL_OUT_OF_MEMORY;
    if (innocent)
        record(self, number, &before);
    else
        drop(self, number, on->error->message);
    on->error->status = REEL_OK;
    if (on->does->finish(on, on->stream))
        return !innocent && number != self->match->reference;
    on->error->status = REEL_OK;
    return error_set(on->error, REEL_DEVICE_ERROR,
                     "tuning %s: the candidate %s faulted, and the GPU is lost to this process; "
                     "run again, and it will be left out",
                     self->match->title, self->match->candidates.items[number].name);
}

static void run_trials(referee *self)
{
    const contest *match = self->match;
    testbed bed = {
        self->on, match, self->options->running, {.error = self->on->error}, .dims = NULL};
    bool going = testbed_open(&bed) && judge(self, &bed, match->reference);
    for (int number = 0; going && number < match->candidates.count; number++)
        if (is_open(self, number) && clock_seconds() < self->deadline)
            going = judge(self, &bed, number);
    testbed_close(&bed);
}

/* The first that has not failed stands, unless another was timed clearly faster. */
static bool pick_winner(const referee *self)
{
    const verdict *all = self->verdicts;
    int count = self->match->candidates.count, first = 0;
    while (first < count && all[first].state == FAILED)
        first++;
    if (first == count)
        return error_set(self->on->error, REEL_INTERNAL,
                         "tuning %s: every candidate has failed, the first because %.*s",
                         self->match->title, (int)sizeof all->failure, all->failure);
    self->match->winner = first;
    double best = all[first].state == TIMED ? margin * all[first].microseconds : 0;
    for (int number = first + 1; number < count; number++) {
        if (all[number].state == TIMED && all[number].microseconds < best) {
            best = all[number].microseconds;
            self->match->winner = number;
        }
    }
    return true;
}

static void report(const referee *self, arena *memory, int place, int places)
{
    const contest *match = self->match;
    text line = {.memory = memory};
    text_printf(&line, "tuning %d/%d, %s:", place, places, match->title);
    const char *separator = " ";
    for (int number = 0; number < match->candidates.count; number++) {
        if (self->verdicts[number].state != TIMED)
            continue;
        long tenths = lround(10.0 * self->verdicts[number].microseconds);
        text_printf(&line, "%s%s %ld.%ld us%s", separator, match->candidates.items[number].name,
                    tenths / 10, tenths % 10, number == match->winner ? " (chosen)" : "");
        separator = ", ";
    }
    if (self->options->progress.write)
        self->options->progress.write(self->options->progress.user, text_string(&line));
}

/* Returns whether the time ran out on it. */
static bool hold(referee *self, int place, int places)
{
    error_slot *error = self->on->error;
    arena memory = {.error = error};
    self->verdicts = NEW_ARRAY(&memory, verdict, self->match->candidates.count);
    if (!self->verdicts)
        return false;
    bool alone = take_lock(self);
    bool open =
        recall(self, &memory, alone) && self->verdicts[self->match->reference].state != FAILED;
    bool tried = open && alone && error_ok(error) && clock_seconds() < self->deadline;
    if (tried) {
        run_trials(self);
        if (error->status == REEL_OUT_OF_MEMORY)
            error->status = REEL_OK;
    }
    if (self->lock >= 0)
        flock(self->lock, LOCK_UN);
    if (error_ok(error) && pick_winner(self) && tried)
        report(self, &memory, place, places);
    arena_release(&memory);
    return open && clock_seconds() >= self->deadline;
}

/* Contests that have been held come last. */
static int by_urgency(const void *left, const void *right)
{
    const contest *a = *(const contest *const *)left, *b = *(const contest *const *)right;
    return a->held != b->held ? a->held - b->held : (a->work < b->work) - (a->work > b->work);
}

/* Fills the cache from enough contests to keep every processor busy, and returns how many that
 * took. A kernel that fails is found again in its own trial. */
static int compile_ahead(referee self, contest *const *next, int count)
{
    arena memory = {.error = self.on->error};
    map seen = {.memory = &memory};
    LIST(kernel_source) sources = {0};
    int taken = 0;
    while (taken < count && sources.count < KERNELS_A_PROCESSOR * processor_count()) {
        self.match = next[taken++];
        for (int number = 0; number < self.match->candidates.count; number++) {
            if (cache_load(self.cache, key_of(&self, number), &(text){.memory = &memory}))
                continue;
            FOR_EACH (each, self.match->candidates.items[number].code->kernels) {
                const kernel *code = *each;
                if (map_find(&seen, code->name, strlen(code->name)))
                    continue;
                map_set(&seen, code->name, strlen(code->name), self.match);
                LIST_PUSH(
                    &memory, sources,
                    (kernel_source){.name = code->name, .source = code->source, .alone = true});
            }
        }
    }
    if (error_ok(self.on->error) && clock_seconds() < self.deadline)
        kernels_compile(self.on, sources.items, sources.count);
    self.on->error->status = REEL_OK;
    arena_release(&memory);
    return taken;
}

/* It is worth a warning only to a user who asked for tuning. */
static void report_unfinished(const referee *self, int unfinished, int places)
{
    char line[128];
    (void)snprintf(
        line, sizeof line,
        "tuning ran out of time with %d of %d ops unfinished; the next run goes on from there",
        unfinished, places);
    if (!self->brief)
        device_warn(self->on, "%s", line);
    else if (self->options->progress.write)
        self->options->progress.write(self->options->progress.user, line);
}

bool autotune(device *on, tuner *contests, const autotune_options *options)
{
    const device_shared *shared = device_share(on);
    if (!shared)
        return false;
    referee self = {on,
                    options,
                    clock_seconds() + options->seconds,
                    &shared->cache,
                    describe_setting(on, &options->running),
                    .lock = -1,
                    .brief = contests->brief};
    if (shared->cache.folder >= 0)
        self.lock = openat(shared->cache.folder, "tuning.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    /* A candidate's failure must not become the context's, nor may anything here be cut short. */
    error_slot *kept = on->error, own = {0};
    on->error = &own;
    int places = 0, unfinished = 0;
    FOR_EACH (each, contests->contests)
        places += !(*each)->held;
    contest **queue = contests->contests.items;
    if (places)
        qsort((void *)queue, (size_t)contests->contests.count, sizeof(contest *), by_urgency);
    for (int place = 0, compiled = 0; place < places && error_ok(&own); place++) {
        if (place == compiled)
            compiled += compile_ahead(self, queue + place, places - place);
        self.match = queue[place];
        self.match->held = true;
        unfinished += hold(&self, place + 1, places);
    }
    on->error = kept;
    if (self.lock >= 0)
        close(self.lock);
    if (unfinished)
        report_unfinished(&self, unfinished, places);
    return error_adopt(kept, &own);
}
