/* A stand-in for the driver's library: one GPU, and the call that $FAILING names gives an error.
   With -DWITH_HEADER the compiler holds these definitions to the CUDA toolkit's own declarations. */
#include <stdlib.h>
#include <string.h>

#ifdef WITH_HEADER
#include <cuda.h>
#undef cuDeviceGetUuid
#else
typedef int CUresult, CUdevice;
typedef struct { char bytes[16]; } CUuuid;
#endif

/* Not 0, so that a caller which does not pass the handle on is caught. */
#define HANDLE 7

static int started;

static CUresult status(const char *name, int sound) {
    const char *failing = getenv("FAILING");
    return failing && strstr(name, failing) ? 999 : !(started && sound);
}

CUresult cuInit(unsigned int flags) { started = 1; return status(__func__, flags == 0); }
CUresult cuDeviceGetCount(int *count) { *count = 1; return status(__func__, 1); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = HANDLE; return status(__func__, ordinal == 0); }
CUresult cuGetErrorName(CUresult error, const char **name) { *name = "CUDA_ERROR_UNKNOWN"; return 0; }

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    memset(uuid->bytes, 0xaa, 16);
    return status(__func__, device == HANDLE);
}

#ifndef OLD_DRIVER
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    for (int i = 0; i < 16; i++) uuid->bytes[i] = i;
    return status(__func__, device == HANDLE);
}
#endif
