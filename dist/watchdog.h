/* A thread that steps in when the host is stuck inside the driver, behind a collective that will
 * never end. */
#pragma once

#include <stdbool.h>

typedef struct watchdog watchdog;

/* Both run on the watchdog's thread. */
typedef struct {
    /* Asked now and then while it is armed, and never during watchdog_disarm or after it. */
    bool (*may_go_on)(void *user, double seconds_armed);
    void (*bite)(void *user); /* at most once; it may block until the owner has noticed */
    void *user;
} watchdog_duty;

watchdog *watchdog_start(watchdog_duty duty); /* NULL without memory */

/* The rest take NULL too. Disarming returns whether it was armed. */
void watchdog_arm(watchdog *self);
bool watchdog_disarm(watchdog *self);
void watchdog_provoke(watchdog *self); /* has it bite now, and does not wait */
void watchdog_stop(watchdog *self);    /* waits for the end of a bite, and frees it */
