// A stand-in for the library that Nsight names in NVTX_INJECTION64_PATH. It writes down the ranges as "name(...)".
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

char fake_nsight_ranges[1024];

static char domain_name[16];

static void note(const char *text, const char *bracket) {
    const size_t used = strlen(fake_nsight_ranges);
    snprintf(fake_nsight_ranges + used, sizeof fake_nsight_ranges - used, "%s%s", text, bracket);
}

static nvtxDomainHandle_t create_domain(const char *name) {
    snprintf(domain_name, sizeof domain_name, "%s", name);
    return (nvtxDomainHandle_t)domain_name;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    const int valid = domain && strcmp((const char *)domain, "wick") == 0 && range->version == NVTX_VERSION &&
                      range->size == sizeof *range && range->messageType == NVTX_MESSAGE_TYPE_ASCII;
    note(valid ? range->message.ascii : "invalid", "(");
    return 0;
}

static int pop(nvtxDomainHandle_t domain) {
    note(domain ? "" : "invalid", ")");
    return 0;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) return 0;

    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
