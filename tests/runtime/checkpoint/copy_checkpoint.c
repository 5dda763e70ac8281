/* For the Python tests: loads a file and saves it again, with its metadata entry "note".
 *
 * usage: copy_checkpoint FROM TO [FILE_PREFIX [DTYPE]]
 * With a reel_dtype's number, every float tensor is declared as that after it was loaded. */
#include <reel/reel.h>

#include <stdlib.h>

static void declare_floats_as(reel_context *ctx, reel_dtype dtype)
{
    reel_tape *tape = reel_tape_new(ctx);
    for (int i = 0; i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        reel_describe_variable(ctx, reel_variable_name(ctx, i), &info);
        if (info.dtype <= REEL_F16)
            reel_param(tape, info.name, dtype, info.shape, reel_init_constant(0));
    }
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_metadata note = {"note", reel_file_metadata(reel_file_open(ctx, argv[1]), "note")};
    reel_load(ctx, argv[1], &(reel_file_options){.file_prefix = argc > 3 ? argv[3] : NULL});
    if (argc > 4)
        declare_floats_as(ctx, (reel_dtype)strtol(argv[4], NULL, 10));
    reel_file_options noted = {.metadata = &note, .metadata_count = note.value != NULL};
    reel_status status = reel_save(ctx, argv[2], &noted);
    if (status != REEL_OK)
        fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    return status != REEL_OK;
}
