// NVTX 3 is all in its header. A profiler names a library of its own in NVTX_INJECTION64_PATH, and the first call opens
// that library and lets it fill a table of functions. So the variable also says whether anybody is listening.
#include "core/trace/nvtx.h"

#ifdef WK_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/trace/hooks.h"

static nvtxDomainHandle_t domain;

__attribute__((constructor)) static void look_for_profiler(void) {
    const char *library = getenv("NVTX_INJECTION64_PATH");
    if (library && *library) atomic_fetch_or(&wk_watchers, WK_WATCHED_BY_NVTX);
}

static void create_domain(void) {
    domain = nvtxDomainCreateA("wick");
}

void wk_nvtx_push(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);

    const nvtxEventAttributes_t range = {
        .version = NVTX_VERSION, .size = sizeof range, .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = name};
    nvtxDomainRangePushEx(domain, &range);
}

void wk_nvtx_pop(void) {
    nvtxDomainRangePop(domain);
}
#else
void wk_nvtx_push(const char *name) {
    (void)name;
}

void wk_nvtx_pop(void) {
}
#endif
