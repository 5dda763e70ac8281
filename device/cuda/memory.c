/* A GPU's memory, and copies to and from it. */
#include "device/cpu/processor.h"
#include "device/cuda/cuda_device.h"

size_t cuda_free_bytes(device *self)
{
    size_t available = 0, total = 0;
    /* On an integrated GPU the driver counts the page cache as used, though it would give way. */
    if (cuda_enter(self)->integrated)
        return host_free_bytes();
    return cudaMemGetInfo(&available, &total) == cudaSuccess ? available : 0;
}

void *cuda_allocate(device *self, memory_kind kind, size_t bytes)
{
    cuda_enter(self);
    void *memory = NULL;
    cudaError_t status = kind == MEMORY_DEVICE ? cudaMalloc(&memory, bytes)
                                               : cudaHostAlloc(&memory, bytes, cudaHostAllocMapped);
    if (status == cudaErrorMemoryAllocation && kind == MEMORY_DEVICE)
        error_set(self->error, REEL_OUT_OF_MEMORY,
                  "out of memory on %s: %zu MiB more are needed, with %zu MiB in use and %zu MiB "
                  "free; use a smaller batch or a memory budget",
                  self->name, (bytes >> 20) + 1, self->allocated_bytes >> 20,
                  cuda_free_bytes(self) >> 20);
    return cuda_check(self, status, "allocating", self->error) ? memory : NULL;
}

void cuda_release(device *self, memory_kind kind, void *memory)
{
    cuda_enter(self);
    if (kind == MEMORY_DEVICE)
        cudaFree(memory);
    else
        cudaFreeHost(memory);
}

static struct cudaPointerAttributes attributes_of(const void *address)
{
    struct cudaPointerAttributes found = {.type = cudaMemoryTypeUnregistered};
    if (cudaPointerGetAttributes(&found, address) != cudaSuccess)
        cudaGetLastError();
    return found;
}

bool cuda_owns(device *self, const void *address)
{
    const cuda_device *gpu = cuda_enter(self);
    struct cudaPointerAttributes found = attributes_of(address);
    return found.type == cudaMemoryTypeManaged ||
           (found.type == cudaMemoryTypeDevice && found.device == gpu->ordinal);
}

bool cuda_copy(device *self, void *to, const void *from, size_t bytes, device_stream *on)
{
    cuda_enter(self);
    if (bytes == 0)
        return true;
    /* A copy with plain host memory would block inside the driver, where a dead rank goes unseen.
     */
    if (self->peers.healthy &&
        (attributes_of(to).type == cudaMemoryTypeUnregistered ||
         attributes_of(from).type == cudaMemoryTypeUnregistered) &&
        !cuda_finish(self, on))
        return false;
    return cuda_check(self, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, (cudaStream_t)on),
                      "copying", self->error);
}

bool cuda_fill(device *self, void *to, int byte, size_t bytes, device_stream *on)
{
    cuda_enter(self);
    return bytes == 0 || cuda_check(self, cudaMemsetAsync(to, byte, bytes, (cudaStream_t)on),
                                    "filling memory", self->error);
}
