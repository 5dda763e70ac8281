/* The watchdog's thread, and the lock that it shares with its owner. */
#include "dist/watchdog.h"

#include "core/clock.h"

#include <pthread.h>
#include <stdlib.h>

typedef enum { RESTING, ARMED, BITING, DISMISSED } watch_state;

struct watchdog {
    watchdog_duty duty;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended; /* the watch, by a bite or a dismissal */
    watch_state state;
    double armed_at;
};

static void *keep_watch(void *data)
{
    watchdog *self = data;
    pthread_mutex_lock(&self->lock);
    while (self->state <= ARMED) {
        struct timespec next;
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec++;
        pthread_cond_timedwait(&self->ended, &self->lock, &next);
        if (self->state == ARMED &&
            !self->duty.may_go_on(self->duty.user, clock_seconds() - self->armed_at))
            self->state = BITING;
    }
    bool bites = self->state == BITING;
    pthread_mutex_unlock(&self->lock);
    if (bites)
        self->duty.bite(self->duty.user);
    return NULL;
}

watchdog *watchdog_start(watchdog_duty duty)
{
    watchdog *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (watchdog){duty, .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&self->thread, NULL, keep_watch, self) == 0)
        return self;
    free(self);
    return NULL;
}

/* Returns the state before. Nothing follows a bite. */
static watch_state move_to(watchdog *self, watch_state next)
{
    if (!self)
        return DISMISSED;
    pthread_mutex_lock(&self->lock);
    watch_state before = self->state;
    self->state = before <= ARMED ? next : before;
    self->armed_at = clock_seconds();
    if (next > ARMED)
        pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->lock);
    return before;
}

void watchdog_arm(watchdog *self)
{
    move_to(self, ARMED);
}

bool watchdog_disarm(watchdog *self)
{
    return move_to(self, RESTING) == ARMED;
}

void watchdog_provoke(watchdog *self)
{
    move_to(self, BITING);
}

void watchdog_stop(watchdog *self)
{
    if (!self)
        return;
    move_to(self, DISMISSED);
    pthread_join(self->thread, NULL);
    free(self);
}
