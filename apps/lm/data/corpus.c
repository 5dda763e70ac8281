/* Finds a corpus's files. */
#include "apps/lm/data/corpus.h"

#include "apps/common/unicode.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <string.h>

#define RECORDS "*.@(jsonl|ndjson|json)?(.gz)"
#define TEXTS "*.@(txt|md)?(.gz)"
#define NAMED_FOR(words) "?(*[-_.])@(" words ")[-_.]*"

static bool matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

bool corpus_file_has_records(const corpus *files, int index)
{
    return !files->is_plain && matches(files->paths.items[index], RECORDS);
}

bool corpus_has_records(const corpus *files)
{
    for (int i = 0; i < files->paths.count; i++)
        if (corpus_file_has_records(files, i))
            return true;
    return false;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void close_walk(void *walk)
{
    fts_close(walk);
}

/* The corpus that a file in a folder belongs to, or NULL. */
static corpus *choose_corpus(const char *name, corpus *train, corpus *val)
{
    if (!matches(name, RECORDS))
        return matches(name, TEXTS) && !matches(name, "readme.*") ? train : NULL;
    if (!val || matches(name, NAMED_FOR("train")))
        return train;
    if (matches(name, NAMED_FOR("val|valid|validation")))
        return val;
    return matches(name, NAMED_FOR("test")) ? NULL : train;
}

static bool add_folder(pool *memory, const char *folder, corpus *train, corpus *val)
{
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, compare_names);
    if (!walk)
        return refuse(memory->error, "cannot read the folder %s: %s", folder, strerror(errno));
    pool_defer(memory, close_walk, walk);
    const char *first_left_out = NULL;
    int left_out = 0;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
            fts_set(walk, entry, FTS_SKIP);
        } else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR) {
            return refuse(memory->error, "cannot read %s: %s", entry->fts_path,
                          strerror(entry->fts_errno));
        } else if (entry->fts_info == FTS_F || entry->fts_info == FTS_SLNONE) {
            const char *path = arena_string(&memory->arena, entry->fts_path);
            corpus *chosen = choose_corpus(entry->fts_name, train, val);
            if (chosen)
                LIST_PUSH(&memory->arena, chosen->paths, path);
            else if (left_out++ == 0)
                first_left_out = path;
        }
    }
    if (left_out && train->paths.count)
        notice(memory, "%s%s left out, by name", first_left_out,
               left_out > 1 ? pool_format(memory, " and %d more are", left_out - 1) : " is");
    return true;
}

static bool map_first(pool *memory, corpus *files)
{
    return !files->paths.count || textfile_map(memory, files->paths.items[0], &files->first);
}

bool corpus_open(pool *memory, const char *const *names, int count, corpus *train, corpus *val)
{
    *train =
        (corpus){.name = count > 1 ? pool_format(memory, "%s and the rest", names[0]) : names[0]};
    if (val)
        *val = *train;
    for (int i = 0; i < count; i++) {
        if (!path_is_folder(names[i]))
            LIST_PUSH(&memory->arena, train->paths, names[i]);
        else if (!add_folder(memory, names[i], train, val))
            return false;
    }
    return map_first(memory, train) && (!val || map_first(memory, val));
}

bool corpus_check(const corpus *files, error_slot *error)
{
    return files->paths.count ||
           refuse(error,
                  "%s is a folder without data: no file in it is named .txt, .md, .jsonl or .json",
                  files->name);
}
