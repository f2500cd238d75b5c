// What this CPU is called, and which of the kernels' instruction sets it has.
#include "cpu/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/utsname.h>
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

enum { AVX512BF16, AVX512, AVX2, NEON, PLAIN, ISA_COUNT };
enum { NAME_BYTES = 96 };

bool wk_cpu_dots_pairs;
bool wk_cpu_dots_bytes;
bool wk_cpu_reads_one_stream;

// Best first.
static const char *const isa_names[ISA_COUNT] = {"avx512bf16", "avx512", "avx2", "neon", "plain"};

static const wk_kernels *const built[ISA_COUNT] = {
#ifdef WK_HAS_AVX512
    [AVX512BF16] = &wk_avx512_kernels, [AVX512] = &wk_avx512_kernels,
#endif
#ifdef WK_HAS_AVX2
    [AVX2] = &wk_avx2_kernels,
#endif
#ifdef WK_HAS_NEON
    [NEON] = &wk_neon_kernels,
#endif
#ifdef WK_HAS_PLAIN
    [PLAIN] = &wk_plain_kernels,
#endif
};

static bool is_usable(int isa) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    // Every CPU with these two has F16C, which older compilers cannot ask about.
    if (isa <= AVX2 && !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return false;
    if (isa <= AVX512 && !(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")))
        return false;
    if (isa == AVX512BF16 && !__builtin_cpu_supports("avx512bf16")) return false;
#endif
    return built[isa] != NULL;
}

static bool has_byte_dots(int isa) {
#if defined(__x86_64__)
    return isa <= AVX512 && __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__linux__)
    return isa == NEON && getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
    return isa == NEON;
#else
    (void)isa;
    return false;
#endif
}

static bool reads_one_stream(int isa) {
#if defined(__x86_64__)
    return isa <= AVX512 && __builtin_cpu_is("amd");
#else
    (void)isa;
    return false;
#endif
}

// `name` arrives zeroed, and stays so if the system gives none.
static void read_cpu_name(char name[NAME_BYTES]) {
#if defined(__APPLE__)
    size_t room = NAME_BYTES - 1;
    sysctlbyname("machdep.cpu.brand_string", name, &room, NULL, 0);
#elif defined(__x86_64__)
    const unsigned first_brand_leaf = 0x80000002;
    unsigned words[3][4] = {{0}};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(first_brand_leaf + i, &words[i][0], &words[i][1], &words[i][2], &words[i][3]);
    memcpy(name, words, sizeof words);
#else
    struct utsname system;
    if (uname(&system) == 0) snprintf(name, NAME_BYTES, "%.64s CPU", system.machine);
#endif
}

static void describe(int isa, char *description, size_t room) {
    char padded[NAME_BYTES] = {0};
    read_cpu_name(padded);

    for (size_t length = strlen(padded); length > 0 && padded[length - 1] == ' '; length--) padded[length - 1] = '\0';
    const char *name = padded + strspn(padded, " ");
    snprintf(description, room, "%s (%s)", *name ? name : "CPU", isa_names[isa]);
}

wk_status wk_choose_isa(const wk_kernels **kernels, char *description, size_t room) {
    int best = 0;
    while (best < ISA_COUNT && !is_usable(best)) best++;
    if (best == ISA_COUNT)
        return wk_fail(WK_UNSUPPORTED, "this CPU has none of the instruction sets that WICK_CPU_ISAS built Wick for");

    const char *wanted = getenv("WICK_CPU_ISA");
    if (!wanted || !*wanted) wanted = isa_names[best];

    int isa = 0;
    while (isa < ISA_COUNT && strcmp(wanted, isa_names[isa]) != 0) isa++;
    if (isa == ISA_COUNT)
        return wk_fail(WK_INVALID, "WICK_CPU_ISA is \"%.64s\"; use avx512bf16, avx512, avx2, neon or plain", wanted);
    if (!is_usable(isa))
        return wk_fail(WK_UNSUPPORTED, "WICK_CPU_ISA is %s, which this CPU or this build lacks; its best is %s", wanted,
                       isa_names[best]);

    *kernels = built[isa];
    wk_cpu_dots_pairs = isa == AVX512BF16;
    wk_cpu_dots_bytes = has_byte_dots(isa);
    wk_cpu_reads_one_stream = reads_one_stream(isa);
    describe(isa, description, room);
    return WK_OK;
}
