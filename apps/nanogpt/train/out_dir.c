/* Locks the folder of a run, and sets an earlier run aside. */
#include "apps/nanogpt/train/out_dir.h"

#include "apps/nanogpt/sources.h"
#include "apps/nanogpt/train/resume.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static void close_lock(void *descriptor)
{
    close(*(int *)descriptor);
}

/* The lock is on a file, since NFS locks no folder. It ends with the process, however that ends. */
bool out_dir_claim(pool *memory, const char *out_dir, bool holds)
{
    if (!folder_make(memory, out_dir))
        return false;
    int *lock = POOL_NEW(memory, int, 1);
    *lock = open(path_join(memory, out_dir, ".lock"), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0)
        return true;
    bool taken = flock(*lock, (holds ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (holds)
        pool_defer(memory, close_lock, lock);
    else
        close_lock(lock);
    return !taken ||
           refuse(memory->error,
                  "another run is writing to %s; give this one an out_dir of its own", out_dir);
}

bool out_dir_set_aside(pool *memory, const char *out_dir, const char *program, report *log)
{
    const char *folder = NULL;
    for (int number = 1; !folder || path_exists(folder); number++)
        folder = path_join(memory, out_dir, pool_format(memory, "earlier-%d", number));
    static const char *const names[] = {CHECKPOINT_NAME, LATEST_NAME, PYTORCH_NAME};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path = path_join(memory, out_dir, names[i]);
        if (!path_exists(path))
            continue;
        if (!folder_make(memory, folder) || rename(path, path_join(memory, folder, names[i])) != 0)
            return refuse(memory->error, "cannot move %s to %s: %s", path, folder, strerror(errno));
        report_line(log, "moved an earlier run's %s to %s", names[i], folder);
    }
    if (!path_exists(folder))
        return true;
    rename(path_join(memory, out_dir, EARLIER_LOG_NAME), path_join(memory, folder, LOG_NAME));
    const saved_model *earlier = open_checkpoint(memory, folder, true);
    if (earlier)
        report_line(log, "that run goes on with: %s",
                    resume_command(memory, program, earlier->facts.settings, folder));
    error_clear(memory->error); /* what is wrong with that checkpoint must not cost this one */
    return true;
}
