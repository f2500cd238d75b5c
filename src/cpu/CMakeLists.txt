file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.c)
target_sources(wick PRIVATE ${sources})

# Compiles every kernel for one instruction set, with the given flags. isa.c lists the same sets.
function(wick_cpu_kernels isa)
    string(TOUPPER ${isa} upper)

    add_library(wick-cpu-${isa} OBJECT ${kernels})
    target_include_directories(wick-cpu-${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(wick-cpu-${isa} PRIVATE WK_ISA=${isa} WK_ISA_${upper})
    # Kernels say where they fuse a multiply with an add, so that the compiler's choices cannot change a result.
    target_compile_options(wick-cpu-${isa} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
    target_sources(wick PRIVATE $<TARGET_OBJECTS:wick-cpu-${isa}>)
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" WICK_X86_64)
check_symbol_exists(__aarch64__ "" WICK_ARM64)

if(WICK_X86_64)
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    wick_cpu_kernels(avx512bf16 ${avx512} -mavx512bf16)
    wick_cpu_kernels(avx512 ${avx512})
    wick_cpu_kernels(avx2 ${avx2})
elseif(WICK_ARM64)
    wick_cpu_kernels(neon)
endif()
wick_cpu_kernels(plain)
