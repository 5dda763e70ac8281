#include "tests/import/fixture.h"

#include "formats/file_range.h"

#include <stdlib.h>

const char *fixture_path(void)
{
    static char path[4096];
    const char *sources = getenv("REEL_SOURCE_DIR");
    (void)snprintf(path, sizeof path, "%s/tests/import/from_torch_2_11.pt2",
                   sources ? sources : ".");
    return path;
}

sample fixture_bytes(arena *memory)
{
    file_range file;
    assert_true(range_open(&file, fixture_path(), memory->error));
    sample whole = {"fixture", range_load(file, memory), file.bytes};
    range_close(&file);
    return whole;
}

void record_fixture(reel_tape *tape, reel_module *module, const char *scope, reel_shape shape,
                    reel_tensor *outputs[OUTPUT_COUNT])
{
    reel_tensor *inputs[2];
    inputs[0] = reel_input(tape, "ids", REEL_I64, shape);
    inputs[1] = reel_input(tape, "present", REEL_BOOL, shape);
    reel_nn_module(tape, module, scope, inputs, 2, outputs, OUTPUT_COUNT);
}

void feed_samples(reel_step *step, reel_module *module)
{
    for (int i = 0; i < reel_module_input_count(module); i++) {
        int64_t values[BATCH * LENGTH];
        reel_tensor_info info;
        assert_int_equal(reel_module_describe_input(module, i, &info), REEL_OK);
        reel_module_read_sample(module, i, values, info.bytes);
        reel_feed(step, info.name, values, info.bytes);
    }
}
