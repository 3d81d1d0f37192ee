/* A stand-in for libcuda: two cards, listed against their PCI order. It says on standard error what
 * it was asked. As it is, the chip is unknown and nothing compiles. With COMPILES defined, it lacks
 * the function that launches; with DEAD too, every launch fails; with HASHES too, card.c
 * gives it a card that hashes batches. With SLOW, each module takes a while. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef MAJOR
#define MAJOR 15
#endif

enum { PCI_BUS_ID = 33, COMPUTE_CAPABILITY_MAJOR = 75, UNSUPPORTED_PTX_VERSION = 222, UNKNOWN = 999 };

int cuDriverGetVersion(int *version) { *version = 11020; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *card, int ordinal) { *card = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int card) { snprintf(name, size, "card-%d", card); return 0; }
int cuDeviceGetUuid(char *uuid, int card) { memset(uuid, card + 1, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int card) { memset(uuid, card ? 2 : 0x11, 16); return 0; }
int cuGetErrorString(int code, const char **text) { *text = code == UNKNOWN ? "own words" : NULL; return !*text; }

int cuInit(void) {
    const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    fprintf(stderr, "the number of queues is %s\n", queues ? queues : "not set");
    return 0;
}

int cuDeviceGetAttribute(int *value, int which, int card) {
    *value = which == PCI_BUS_ID ? (card == 0 ? 0x0a : 0x01) : which == COMPUTE_CAPABILITY_MAJOR ? MAJOR : 0;
    return 0;
}

int cuDevicePrimaryCtxSetFlags_v2(int card, unsigned flags) {
    fprintf(stderr, "card-%d has flags %u\n", card, flags);
    return 0;
}

/* There is no cuModuleLoadDataEx, and PTX is not taken as a module: that would hold up launches. */
int cuModuleLoadData(void **module, const char *image) { *module = NULL; return strcmp(image, "code") != 0; }
int cuLinkComplete(void *linker, const char **image, size_t *size) { (void)linker; *image = "code"; *size = 5; return 0; }

int cuLinkAddData_v2(void *linker, int kind, const char *ptx) {
    (void)linker, (void)kind;
    fprintf(stderr, "asked for %.13s\n", strstr(ptx, ".target"));
#ifdef SLOW
    static atomic_int assemblers;
    assemblers++;
    usleep(200000);
    fprintf(stderr, "%d at work\n", assemblers--);
#endif
#ifdef COMPILES
    return 0;
#endif
    return UNSUPPORTED_PTX_VERSION;
}

#ifdef DEAD
int cuLaunchKernel(void) { return UNKNOWN; }
#endif

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuLinkCreate_v2)
SUCCEEDS(cuLinkDestroy)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuEventDestroy_v2)

#ifdef HASHES
#include "card.c"
#else
int cuMemHostAlloc(void **memory, size_t size) { *memory = calloc(1, size); return 0; }
SUCCEEDS(cuMemAlloc_v2)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemcpyHtoDAsync_v2)
SUCCEEDS(cuStreamCreate)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamDestroy_v2)
#endif
