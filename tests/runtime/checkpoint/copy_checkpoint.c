/* For safetensors_peer.py: loads a file and saves it again, with its metadata entry "note". */
#include <reel/reel.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_metadata note = {"note", reel_file_metadata(reel_file_open(ctx, argv[1]), "note")};
    reel_load(ctx, argv[1], NULL);
    reel_status status =
        reel_save(ctx, argv[2], &(reel_file_options){.metadata = &note, .metadata_count = 1});
    if (status != REEL_OK)
        fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    return status != REEL_OK;
}
