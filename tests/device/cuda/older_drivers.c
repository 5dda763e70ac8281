/* Cards, drivers and libraries that are not at hand. The linker sends the calls that would find
 * them here, so a GPU opens as on such a machine. */
#include "device/cuda/cuda_device.h"
#include "device/gpu.h"
#include "tests/support/compare.h"

typedef struct {
    int sm, driver;
    size_t cudnn;
    bool integrated;
} machine;

static machine faked;
static unsigned launch_attributes;

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define FAKE(name, parameters, effect)                                                             \
    cudaError_t __wrap_##name parameters                                                           \
    {                                                                                              \
        effect;                                                                                    \
        return cudaSuccess;                                                                        \
    }
FAKE(cudaDriverGetVersion, (int *version), *version = faked.driver)
FAKE(cudaGetDeviceCount, (int *count), *count = 1)
FAKE(cudaSetDevice, (int ordinal), )
FAKE(cudaStreamCreateWithFlags, (void **stream, unsigned flags), *stream = &faked)
FAKE(cudaStreamDestroy, (void *stream), )
FAKE(cudaGetDriverEntryPointByVersion, (const char *name), )
FAKE(cudaDeviceGetAttribute, (int *value), *value = 1)
FAKE(cudaMemGetInfo, (size_t * available), *available = 1)
FAKE(cudaLibraryLoadData, (void **loaded), *loaded = &faked)
FAKE(cudaLaunchKernelExC, (const cudaLaunchConfig_t *how), launch_attributes = how->numAttrs)

cudaError_t __wrap_cudaLibraryGetKernelCount(void)
{
    return faked.driver >= 12040 ? cudaSuccess : cudaErrorCallRequiresNewerDriver;
}

cudaError_t __wrap_cudaGetDeviceProperties(struct cudaDeviceProp *card, int ordinal)
{
    *card = (struct cudaDeviceProp){.major = faked.sm / 10,
                                    .minor = faked.sm % 10,
                                    .integrated = faked.integrated,
                                    .multiProcessorCount = 100,
                                    .sharedMemPerBlockOptin = 99 << 10};
    return cudaSuccess;
}

bool __wrap_rtc_open(rtc_library *out, int driver_version, error_slot *error)
{
    out->facts = (compiler_facts){12090, {75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121}, 11};
    return true;
}

bool __wrap_cublas_open(cublas_library *out, int driver_version)
{
    return true;
}

bool __wrap_dnn_open(dnn_library *out, int driver_version)
{
    out->version = faked.cudnn;
    return true;
}
/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */

static error_slot error;

static device *open_on(machine chosen)
{
    faked = chosen;
    device *gpu = gpu_open(0, true, &error, (warning_log){0});
    assert_string_equal(error.message, "");
    return gpu;
}

static void every_driver_of_cuda_12_loads_and_launches(void **state)
{
    (void)state;
    for (int driver = 12000; driver <= 12090; driver += 10) {
        device *gpu = open_on((machine){.sm = 90, .driver = driver});
        assert_non_null(gpu->does->load(gpu, "", 0, &error));
        assert_true(gpu->does->launch(gpu, &(kernel_call){.blocks = 1, .dependent = true}, NULL));
        assert_int_equal(launch_attributes, driver >= 12030);
        assert_true(gpu->target.has_wgmma);
        device_close(gpu);
    }
}

static void an_integrated_gpu_has_the_hosts_free_memory(void **state)
{
    (void)state;
    for (int integrated = 0; integrated < 2; integrated++) {
        device *gpu = open_on((machine){.sm = 121, .driver = 13000, .integrated = integrated});
        assert_int_equal(gpu->does->free_bytes(gpu) > 1 << 20, integrated);
        device_close(gpu);
    }
}

static void cudnn_is_trusted_as_far_as_its_version_allows(void **state)
{
    (void)state;
    static const struct {
        size_t version;
        int sm;
        bool used, masks_last_keys;
    } rows[] = {{90100, 80, true, false},
                {91500, 86, true, false},
                {91501, 86, true, true},
                {90600, 120, false, false},
                {90700, 100, true, false}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        device *gpu =
            open_on((machine){.sm = rows[i].sm, .driver = 12080, .cudnn = rows[i].version});
        assert_int_equal(gpu->target.has_cudnn, rows[i].used);
        assert_int_equal(gpu->target.cudnn_masks_last_keys, rows[i].masks_last_keys);
        device_close(gpu);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_driver_of_cuda_12_loads_and_launches),
        cmocka_unit_test(an_integrated_gpu_has_the_hosts_free_memory),
        cmocka_unit_test(cudnn_is_trusted_as_far_as_its_version_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
