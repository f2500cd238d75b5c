file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.c)
target_sources(wick PRIVATE ${sources})

# Compiles every kernel for one instruction set, with the given flags. isa.c lists the same sets.
function(wick_cpu_kernels isa)
    if(NOT isa IN_LIST WICK_CPU_ISAS)
        return()
    endif()
    string(TOUPPER ${isa} upper)

    add_library(wick-cpu-${isa} OBJECT ${kernels})
    target_include_directories(wick-cpu-${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(wick-cpu-${isa} PRIVATE WK_ISA=${isa} WK_ISA_${upper})
    # Kernels say where they fuse a multiply with an add, so that the compiler's choices cannot change a result.
    target_compile_options(wick-cpu-${isa} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
    target_sources(wick PRIVATE $<TARGET_OBJECTS:wick-cpu-${isa}>)

    # A sanitizer's checks make the unrolled kernels so long that careful register allocation is a fifth of their build.
    if(WICK_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL GNU)
        target_compile_options(wick-cpu-${isa} PRIVATE -fira-region=one --param=ira-max-conflict-table-size=0)
    endif()

    # Parsing this again for each file is a tenth of the kernels' build. ccache would not keep what is compiled this way.
    if(isa MATCHES avx AND CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT CMAKE_C_COMPILER_LAUNCHER)
        target_precompile_headers(wick-cpu-${isa} PRIVATE <immintrin.h>)
    endif()
    set_property(SOURCE isa.c TARGET_DIRECTORY wick APPEND PROPERTY COMPILE_DEFINITIONS WK_HAS_${upper})
    set_property(TARGET wick APPEND PROPERTY WICK_ISAS ${isa})
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" WICK_X86_64)
check_symbol_exists(__aarch64__ "" WICK_ARM64)

if(WICK_X86_64)
    set(avx2 -mavx2 -mfma -mf16c)

    # The compiler emits a BF16 instruction only where a kernel names one, which it does after asking the CPU.
    wick_cpu_kernels(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16)
    wick_cpu_kernels(avx2 ${avx2})
elseif(WICK_ARM64)
    wick_cpu_kernels(neon)
endif()
wick_cpu_kernels(plain)

get_target_property(built wick WICK_ISAS)
if(NOT built)
    message(FATAL_ERROR "WICK_CPU_ISAS is \"${WICK_CPU_ISAS}\", which names no instruction set of this processor")
endif()
