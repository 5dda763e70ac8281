/* Downloads that wait for a busy hub, go on after a break, and are checked for their size. */
#include "apps/lm/hub/download.h"

#include "apps/common/files.h"
#include "apps/lm/hub/http.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUSY_RETRIES = 5, BROKEN_RETRIES = 2, LONGEST_PAUSE = 8, LONGEST_WAIT = 600 };

static bool is_busy(int status)
{
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

/* Whether to ask again after `failures` earlier ones in a row. It first waits as long as is due. */
static bool may_retry(const pool *owner, const http_reply *reply, int failures)
{
    if (!is_busy(reply->status))
        return reply->status < 300 && failures < BROKEN_RETRIES;
    int64_t pause = 1 << failures < LONGEST_PAUSE ? 1 << failures : LONGEST_PAUSE;
    int64_t seconds = reply->wait_seconds >= 0 ? reply->wait_seconds : pause;
    if (failures >= BUSY_RETRIES || seconds > LONGEST_WAIT)
        return false;
    notice(owner, "the hub is busy (HTTP status %d); asking again in %d s", reply->status,
           (int)seconds);
    sleep((unsigned)seconds);
    return true;
}

static bool refuse_reply(error_slot *error, download_source from, const http_reply *reply)
{
    if (reply->status == 0)
        return refuse(error, "cannot download %s: %s", from.url, reply->failure);
    const char *hint = "";
    if (reply->status == 401 || reply->status == 403)
        hint = from.token ? "; the model does not exist, or your token gives no access to it"
                          : "; the model does not exist, or needs a token in HF_TOKEN";
    return refuse(error, "cannot download %s: HTTP status %d%s%s%s", from.url, reply->status,
                  reply->hub_error[0] ? ", " : "", reply->hub_error, hint);
}

bool download_describe(const pool *owner, download_source from, bool patient, remote_file *remote)
{
    http_reply reply;
    for (int failures = 0; http_send(owner, &(http_request){.from = from}, &reply); failures++) {
        *remote = reply.file;
        bool lacks_file = reply.status == 404 &&
                          (!reply.hub_error[0] || strcmp(reply.hub_error, "EntryNotFound") == 0);
        if (remote->exists || lacks_file)
            return true;
        if (!patient || !may_retry(owner, &reply, failures))
            return refuse_reply(owner->error, from, &reply);
    }
    return false;
}

typedef struct {
    const pool *owner;
    const char *name;
    int descriptor;
    int64_t bytes;    /* that have arrived */
    int64_t expected; /* or -1 */
    int write_errno;
    void (*show)(const char *name, int percent, double bytes);
    int percent_shown;
} partial_file;

static void show_progress(partial_file *file)
{
    int percent =
        file->expected > 0 ? (int)(100 * (double)file->bytes / (double)file->expected) : -1;
    if (file->show && percent != file->percent_shown)
        file->show(file->name, percent, (double)file->expected);
    file->percent_shown = percent;
}

static bool cut_to(partial_file *file, int64_t bytes)
{
    if (ftruncate(file->descriptor, bytes) != 0)
        file->write_errno = errno;
    file->bytes = bytes;
    return !file->write_errno;
}

/* A server that knows no ranges starts again from the first byte. */
static bool receive(void *user, int64_t offset, const char *data, size_t bytes)
{
    partial_file *file = user;
    if (offset > file->bytes || (offset < file->bytes && !cut_to(file, offset)))
        return false;
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file->descriptor, data + done, bytes - done);
        if (count < 0 && errno != EINTR) {
            file->write_errno = errno;
            return false;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    file->bytes += (int64_t)bytes;
    show_progress(file);
    return file->expected < 0 || file->bytes <= file->expected;
}

static bool refuse_transfer(const partial_file *file, download_source from, const http_reply *reply,
                            int64_t arrived)
{
    error_slot *error = file->owner->error;
    if (file->write_errno)
        return refuse(error, "cannot write %s to the cache: %s", file->name,
                      strerror(file->write_errno));
    if (reply->file.exists || arrived > file->bytes)
        return refuse(error,
                      "cannot download %s: it has %" PRId64 " bytes, but %" PRId64 " arrived",
                      from.url, file->expected, arrived);
    return refuse_reply(error, from, reply);
}

static bool transfer(partial_file *file, download_source from)
{
    int64_t furthest = file->bytes;
    for (int failures = 0; file->bytes != file->expected;) {
        http_reply reply;
        if (!http_send(file->owner, &(http_request){from, receive, file, file->bytes}, &reply))
            return false;
        if (reply.file.exists && file->expected < 0)
            break;
        int64_t arrived = file->bytes;
        if (reply.status == 416 || (file->expected >= 0 && arrived > file->expected)) {
            cut_to(file, 0); /* what was kept is not the start of this file */
            reply.status = reply.status == 416 ? 0 : reply.status;
            snprintf(reply.failure, sizeof reply.failure, "the server refuses a range of it");
        }
        bool advanced = file->bytes > furthest;
        furthest = advanced ? file->bytes : furthest;
        failures = advanced ? 0 : failures;
        if (file->write_errno || (file->bytes != file->expected && !advanced &&
                                  !may_retry(file->owner, &reply, failures++)))
            return refuse_transfer(file, from, &reply, arrived);
    }
    return true;
}

static bool is_whole(const char *path, int64_t bytes)
{
    struct stat status;
    return stat(path, &status) == 0 && (bytes < 0 || status.st_size == bytes);
}

bool download_file(const pool *owner, download_source from, const char *name, int64_t bytes,
                   const char *path)
{
    if (is_whole(path, bytes))
        return true;
    pool memory = pool_beside(owner);
    const char *partial_path = pool_format(&memory, "%s.partial", path);
    partial_file file = {owner,
                         name,
                         open(partial_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666),
                         .expected = bytes,
                         .show = owner->listener ? owner->listener->progress : NULL,
                         .percent_shown = -1};
    bool done = false;
    if (file.descriptor >= 0) {
        flock(file.descriptor, LOCK_EX);
        done = is_whole(path, bytes); /* by whoever held the lock */
        if (!done && !file.show)
            notice(owner, "downloading %s", from.url);
        file.bytes = lseek(file.descriptor, 0, SEEK_END);
        done = done || (transfer(&file, from) && fsync(file.descriptor) == 0 &&
                        rename(partial_path, path) == 0);
    }
    if (!done)
        refuse(owner->error, "cannot write %s: %s", path, strerror(errno));
    if (file.show && file.percent_shown >= 0)
        file.show(name, -1, 0);
    if (file.descriptor >= 0)
        close(file.descriptor);
    pool_free(&memory);
    return done;
}
