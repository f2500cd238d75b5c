// What a compiled kernel and the code that runs it share. Read as C by the simulator and as C++ by each kernel, which
// has no standard headers.
#ifndef WICK_SIM_KERNELS_ABI_H
#define WICK_SIM_KERNELS_ABI_H

enum { SIM_WIDTH = 32, SIM_MAX_REGIONS = 128, SIM_MAX_RANGES = 32, SIM_STACK_BYTES = 1 << 19 };

typedef struct sim_context {
    void *stack;
    void *frame;
    const void *resume;
} sim_context;

// How far a thread has come through one function or loop. The chain of these orders threads that have diverged.
typedef struct sim_frame {
    const struct sim_frame *parent;
    unsigned long base;     // a hash of the frames above
    unsigned long position; // the loop's round in the high half, the statement in the low
} sim_frame;

typedef enum sim_wait { SIM_FINISHED, SIM_AT_BARRIER, SIM_AT_OPERATION } sim_wait;

typedef struct sim_lane sim_lane;

// Carries out an operation for the `active` lanes of a SIMD-group, out of those `present`. Gives the rule that they
// broke, if any.
typedef const char *(*sim_operation)(sim_lane *const *lanes, unsigned active, unsigned present);

// Memory that a checked kernel may touch.
typedef struct sim_range {
    const char *name;
    unsigned long start;
    unsigned long bytes;
    int writable;
} sim_range;

// A checked module exports `wick_sim_check`, which is to point at one of these. A kernel that has found a mistake
// itself passes SIM_REFUSED, and the address of a text.
enum { SIM_READ, SIM_WRITE, SIM_REFUSED };
typedef void sim_check(unsigned long address, unsigned long bytes, int kind);

typedef struct sim_group {
    void *const *buffers;
    void *regions[SIM_MAX_REGIONS]; // threadgroup memory: one for each argument, then one for each variable
    unsigned position[3];
    unsigned size[3];
    unsigned full_size[3];
    unsigned groups[3];
    unsigned threads[3];

    sim_context scheduler;
    const char *fault; // set by a thread that cannot go on
    const sim_lane *faulty;

    // Set by a checked kernel (see checks.h). The subject is NULL for any other.
    const char *subject;
    const char *prelude;
    sim_range ranges[SIM_MAX_RANGES];
    int range_count;
} sim_group;

// One thread. It lies at the top of its own stack.
struct sim_lane {
    sim_context context;
    const sim_context *next; // who runs when this one waits
    const sim_frame *frame;
    unsigned long place; // equal among threads that wait at the same point, and 0 once finished
    sim_operation operation;
    const char *file;
    unsigned line;
    unsigned column;
    sim_wait wait;
    unsigned index; // in the threadgroup
    int checked;
    sim_group *group;
    __attribute__((aligned(16))) unsigned long value[4]; // an operation's operands, and then its result
};

typedef struct sim_parameter {
    const char *name;
    int space; // a sim_space
    int slot;
    unsigned long size;
    unsigned long alignment;
    int writable;
} sim_parameter;

typedef struct sim_variable {
    unsigned long size;
    unsigned long alignment;
} sim_variable;

// A module exports `wick_sim_entries`, the first of a list of these.
typedef struct sim_entry {
    const struct sim_entry *next;
    const char *name;
    void (*start)(void); // jumped to on a lane's stack; never returns
    const sim_parameter *parameters;
    int parameter_count;
    const sim_variable *variables;
    int variable_count;
    int max_threads;
} sim_entry;

// Stacks are aligned to their size, so any address in one leads to its lane. Their tops are staggered, or they would
// all compete for the same few sets of the cache and of the TLB.
static inline sim_lane *sim_lane_of(void *address) {
    const unsigned long bits = (unsigned long)address;
    const unsigned long stagger = (bits / SIM_STACK_BYTES * 75 % 2048 + 4) * 64;
    return (sim_lane *)((char *)address - bits % SIM_STACK_BYTES + SIM_STACK_BYTES - stagger);
}

// Every register is declared lost, so the compiler saves just those that are live.
__attribute__((always_inline)) static inline void sim_switch(sim_context *from, const sim_context *to) {
#if defined(__x86_64__)
    __asm__ volatile("lea 1f(%%rip), %%rax\n"
                     "mov %%rsp, (%0)\n"
                     "mov %%rbp, 8(%0)\n"
                     "mov %%rax, 16(%0)\n"
                     "mov (%1), %%rsp\n"
                     "mov 8(%1), %%rbp\n"
                     "jmp *16(%1)\n"
                     "1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
                       "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
                       "xmm13", "xmm14", "xmm15", "cc", "memory");
#elif defined(__aarch64__)
    register sim_context *saved __asm__("x0") = from;
    register const sim_context *loaded __asm__("x1") = to;
    __asm__ volatile("adr x2, 1f\n"
                     "mov x3, sp\n"
                     "stp x3, x29, [%0]\n"
                     "str x2, [%0, 16]\n"
                     "ldp x3, x29, [%1]\n"
                     "ldr x2, [%1, 16]\n"
                     "mov sp, x3\n"
                     "mov x30, xzr\n"
                     "br x2\n"
                     "1: hint 36" // a landing pad, where branch targets are checked
                     : "+r"(saved), "+r"(loaded)
                     :
                     : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16",
                       "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30", "v0",
                       "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15",
                       "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29",
                       "v30", "v31", "cc", "memory");
#else
#error "The simulator runs on x86_64 and aarch64"
#endif
}

#endif
