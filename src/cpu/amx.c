// Finding AMX, and getting leave to use it.
#include "cpu/amx.h"

#include <stdatomic.h>

#include "cpu/isa.h"

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// Linux refuses if it is too old, or if a thread has a signal stack with no room for AMX's registers.
static bool obtain_amx(void) {
    enum { FEATURES_LEAF = 7, BF16_AND_TILES = 1 << 22 | 1 << 24, ASK_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned words[4];
    return __get_cpuid_count(FEATURES_LEAF, 0, &words[0], &words[1], &words[2], &words[3]) &&
           (words[3] & BF16_AND_TILES) == BF16_AND_TILES && syscall(SYS_arch_prctl, ASK_PERMISSION, TILE_DATA) == 0;
}
#else
static bool obtain_amx(void) {
    return false;
}
#endif

bool wk_cpu_has_amx(void) {
    enum { UNASKED, GRANTED, REFUSED };
    static atomic_int answer;
    if (answer == UNASKED) answer = wk_cpu_dots_pairs && obtain_amx() ? GRANTED : REFUSED;
    return answer == GRANTED;
}
