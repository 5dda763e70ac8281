/* Threads for slow set-up work, such as compiling. */
#pragma once

int processor_count(void); /* that this process may use */

/* Calls job(data, i) for each i below `count`, on up to `threads` threads, and waits. The caller's
 * own thread does job 0, and does the others too if no thread can be started. */
void parallel_for(int count, int threads, void (*job)(void *data, int index), void *data);
