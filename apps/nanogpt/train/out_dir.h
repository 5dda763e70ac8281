/* A run's folder: one run at a time, and no earlier run lost by accident. */
#pragma once

#include "apps/nanogpt/train/report.h"

/* Makes the folder, and fails if another run is writing to it. With `holds`, others fail from now
 * until the pool is freed. A file system without locks lets everyone pass. */
bool out_dir_claim(pool *memory, const char *out_dir, bool holds);

/* Moves any checkpoints, with their log, to a new folder inside, and says how `program` goes on
 * with them. */
bool out_dir_set_aside(pool *memory, const char *out_dir, const char *program, report *log);
