/* Opens NVRTC and compiles with it. */
#include "device/cuda/rtc.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "device/kernels.h"

enum { FIRST_WITH_MINIMAL = 12040, MOST_OPTIONS = 8 };

bool rtc_open(rtc_library *out, int driver_version, error_slot *error)
{
#define SYMBOL(name) LIBRARY_SYMBOL(rtc_library, name)
    static const library_symbol symbols[] = {RTC_FUNCTIONS(SYMBOL){0}};
    library_description wanted = {"NVRTC",
                                  "REEL_NVRTC",
                                  {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"},
                                  "cuda_nvrtc",
                                  "install the CUDA toolkit"};
    if (driver_version / 1000 == 12) {
        /* One that is too new comes last, so that the error can name it. */
        const char *const files[] = {wanted.files[1], wanted.files[2], wanted.files[0]};
        memcpy((void *)wanted.files, (const void *)files, sizeof files);
    }
    if (!library_open(&out->file, &wanted, symbols, out, error))
        return false;

    int major = 0, minor = 0;
    compiler_facts *facts = &out->facts;
    if (out->nvrtcVersion(&major, &minor) != NVRTC_SUCCESS ||
        out->nvrtcGetNumSupportedArchs(&facts->known_count) != NVRTC_SUCCESS ||
        facts->known_count > MAX_ARCHITECTURES ||
        out->nvrtcGetSupportedArchs(facts->known) != NVRTC_SUCCESS)
        return error_set(error, REEL_UNSUPPORTED, "%s does not answer as NVRTC", out->file.path);
    facts->version = major * 1000 + minor * 10;

    char builtins[64];
    (void)snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", major, minor);
    library_open_beside(&out->file, builtins);
    return true;
}

/* Contraction is off so that a value has the same bits wherever it is computed. */
static int choose_options(const rtc_library *compiler, const char **options)
{
    int count = 0;
    options[count++] = "--std=c++17";
    options[count++] = "--fmad=false";
    options[count++] = "--disable-warnings";
    if (compiler->facts.version >= FIRST_WITH_MINIMAL)
        options[count++] = "--minimal";
    return count;
}

void rtc_describe(const rtc_library *compiler, const architecture *as, char *out, size_t room)
{
    /* Patch releases report the same version, and differ in size. */
    struct stat file = {0};
    stat(compiler->file.path, &file);
    (void)snprintf(out, room, "NVRTC %d.%d (%lld bytes) %s",
                   CUDA_VERSION_PARTS(compiler->facts.version), (long long)file.st_size,
                   architecture_option(as).text);
    const char *options[MOST_OPTIONS];
    for (int i = 0, count = choose_options(compiler, options); i < count; i++)
        (void)snprintf(out + strlen(out), room - strlen(out), " %s", options[i]);
}

static bool take_output(nvrtcProgram compiled, __typeof__(nvrtcGetPTXSize) *size_of_it,
                        __typeof__(nvrtcGetPTX) *get, text *out)
{
    size_t bytes = 0;
    char *data = size_of_it(compiled, &bytes) == NVRTC_SUCCESS
                     ? NEW_ARRAY(out->memory, char, bytes + 1)
                     : NULL;
    if (!data || get(compiled, data) != NVRTC_SUCCESS)
        return error_out_of_memory(out->memory->error);
    text_append(out, data, bytes);
    return error_ok(out->memory->error);
}

bool rtc_build(const rtc_library *compiler, const architecture *as, const char *source,
               text *binary)
{
    error_slot *error = binary->memory->error;
    char architecture_flag[64];
    (void)snprintf(architecture_flag, sizeof architecture_flag, "--gpu-architecture=%s",
                   architecture_option(as).text);
    const char *options[MOST_OPTIONS] = {architecture_flag};
    int count = 1 + choose_options(compiler, options + 1);

    nvrtcProgram unit;
    if (compiler->nvrtcCreateProgram(&unit, source, "kernels.cu", 0, NULL, NULL) != NVRTC_SUCCESS)
        return error_out_of_memory(error);
    nvrtcResult status = compiler->nvrtcCompileProgram(unit, count, options);
    text log = {.memory = binary->memory};
    if (status == NVRTC_SUCCESS && as->cubin)
        take_output(unit, compiler->nvrtcGetCUBINSize, compiler->nvrtcGetCUBIN, binary);
    else if (status == NVRTC_SUCCESS)
        take_output(unit, compiler->nvrtcGetPTXSize, compiler->nvrtcGetPTX, binary);
    else if (take_output(unit, compiler->nvrtcGetProgramLogSize, compiler->nvrtcGetProgramLog,
                         &log))
        kernels_refused(error, "NVRTC",
                        text_string(&log)[0] ? text_string(&log)
                                             : compiler->nvrtcGetErrorString(status));
    compiler->nvrtcDestroyProgram(&unit);
    return error_ok(error);
}
