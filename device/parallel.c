/* Short-lived threads that share a list of jobs. */
#include "device/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { MAX_THREADS = 32 };

typedef struct {
    void (*job)(void *data, int index);
    void *data;
    int count;
    atomic_int next;
} job_list;

int processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

static void *take_jobs(void *data)
{
    job_list *jobs = data;
    for (int index; (index = atomic_fetch_add(&jobs->next, 1)) < jobs->count;)
        jobs->job(jobs->data, index);
    return NULL;
}

void parallel_for(int count, int threads, void (*job)(void *data, int index), void *data)
{
    if (count <= 0)
        return;
    job_list jobs = {job, data, count, 1};
    pthread_t helpers[MAX_THREADS];
    int started = 0;
    while (started + 1 < threads && started + 1 < count && started < MAX_THREADS &&
           pthread_create(&helpers[started], NULL, take_jobs, &jobs) == 0)
        started++;
    job(data, 0);
    take_jobs(&jobs);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
