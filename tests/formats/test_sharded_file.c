/* Tensors that are cut up in random ways must read back whole, and a damaged list of their parts
 * must be refused or still describe readable tensors. */
#include "core/random.h"
#include "formats/sharded_file.h"
#include "formats/tensor_files.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { CUTS = 40, DAMAGES = 25, MOST_ELEMENTS = 3 * 4 * 5 };

typedef struct {
    error_slot error;
    arena memory;
    const char *path;
    unsigned draws;
} bench;

static int draw(bench *on, int limit)
{
    return (int)(random_bits(random_seed(21, 0), on->draws++) % (unsigned)limit);
}

static void write_file(bench *on, const char *path, safetensors_header header, const void *data)
{
    atomic_file file;
    assert_true(safetensors_begin(&file, path, &header, &on->memory));
    file.expendable = true;
    atomic_file_write(&file, data, header.tensor_count ? header.tensors->bytes : 0);
    assert_true(atomic_file_end(&file));
}

static void write_index(bench *on, const char *index)
{
    const reel_metadata entries[] = {{"reel.version", SHARDED_VERSION}, {SHARDS_KEY, index}};
    write_file(on, on->path, (safetensors_header){.metadata = entries, .metadata_count = 2}, NULL);
}

/* Element i is i. Each part's stretches have random lengths, and some are empty. */
static const char *write_parts(bench *on, const sharded_tensor *cut)
{
    sharded_save save = {on->path, 1 + (uint64_t)on->draws, cut->part_count * (1 + draw(on, 3))};
    int written[3] = {0}, each = (int)cut->shape.sizes[0] / cut->part_count, run = (int)cut->run;
    for (int rank = 0; rank < save.rank_count; rank++) {
        int part = rank % cut->part_count, left = each - written[part];
        int count = rank + cut->part_count < save.rank_count ? draw(on, left + 1) : left;
        int32_t values[MOST_ELEMENTS];
        for (int i = 0; i < count; i++, written[part]++)
            values[i] =
                (((written[part] / run * cut->part_count) + part) * run) + (written[part] % run);
        reel_tensor_info held = {cut->held_as, REEL_I32, REEL_SHAPE(count),
                                 .bytes = count * sizeof *values};
        write_file(on, sharded_prepare_rank_file(save, rank, &on->memory),
                   (safetensors_header){&held, .tensor_count = 1}, values);
    }
    sharded_remove(on->path, save.number, true);
    return sharded_index(save, cut, 1, &on->memory);
}

static void assert_reads_back(bench *on, int count)
{
    tensor_files files;
    assert_true(tensor_files_open(&files, on->path, &on->memory));
    stored_tensor some = *tensor_files_find(&files, "whole");
    int32_t values[MOST_ELEMENTS];
    int first = draw(on, count), length = 1 + draw(on, count - first);
    assert_true(stored_tensor_stretch(&some, first, length));
    assert_true(stored_tensor_read(&some, REEL_I32, values, &on->error));
    for (int i = 0; i < length; i++)
        assert_int_equal(values[i], first + i);
    tensor_files_close(&files);
}

/* Returns whether it was refused. */
static bool open_damaged(bench *on, const char *index)
{
    static const char letters[] = "0123456789-\",[]e";
    char *damaged = arena_string(&on->memory, index);
    damaged[draw(on, (int)strlen(damaged))] = letters[draw(on, sizeof letters - 1)];
    write_index(on, damaged);
    tensor_files files;
    bool opened = tensor_files_open(&files, on->path, &on->memory);
    assert_int_equal(on->error.status, opened ? REEL_OK : REEL_FILE_ERROR);
    for (int i = 0; opened && i < files.tensors.count; i++) {
        int32_t values[MOST_ELEMENTS];
        assert_true(files.tensors.items[i]->info.bytes <= sizeof values);
        assert_true(stored_tensor_read(files.tensors.items[i], REEL_I32, values, &on->error));
    }
    tensor_files_close(&files);
    on->error.status = REEL_OK;
    return !opened;
}

static void any_cut_reads_back_and_any_damage_is_harmless(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    bench on = {.memory.error = &on.error};
    on.path = arena_printf(&on.memory, "%s/checkpoint", folder);
    int refused = 0;
    for (int round = 0; round < CUTS; round++) {
        sharded_tensor cut = {"whole", "held", .part_count = 1 + draw(&on, 3)};
        cut.run = 1 + draw(&on, 4);
        cut.shape = REEL_SHAPE(cut.part_count * cut.run * (1 + draw(&on, 5)));
        const char *index = write_parts(&on, &cut);
        write_index(&on, index);
        assert_reads_back(&on, (int)cut.shape.sizes[0]);
        for (int i = 0; i < DAMAGES; i++)
            refused += open_damaged(&on, index);
    }
    assert_true(refused > CUTS * DAMAGES / 2);
    arena_release(&on.memory);
    test_folder_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cut_reads_back_and_any_damage_is_harmless)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
