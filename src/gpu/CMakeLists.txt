set(embedded
    kernels/attention.metal kernels/attention_masks.metal kernels/common.metal kernels/elementwise.metal
    kernels/embedding.metal kernels/gemm.metal kernels/gemv.metal kernels/normalize.metal kernels/parameters.h
    kernels/rope.metal kernels/select.metal
    cuda/attention_warpgroups.cu cuda/attention_warps.cu cuda/fragments.cu cuda/hopper.cu cuda/metal_stdlib
    cuda/prelude.cu)
list(TRANSFORM embedded PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake)
add_custom_command(
    OUTPUT sources.c
    COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=sources.c -P ${embed_script}
    DEPENDS ${embedded} ${embed_script}
    COMMENT "Embedding the GPU kernels"
    VERBATIM)

# A target of this folder, since only here does CMake know how sources.c is made.
add_library(wick-gpu OBJECT
    attention.c backend.c disk_cache.c elementwise.c embedding.c faults.c matmul.c normalize.c operands.c pipelines.c
    rope.c select.c ${CMAKE_CURRENT_BINARY_DIR}/sources.c)
target_include_directories(wick-gpu PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_sources(wick PRIVATE $<TARGET_OBJECTS:wick-gpu>)

# Only the headers are needed: the libraries are opened at run time.
if(WICK_CUDA AND NOT APPLE AND NOT CMAKE_CROSSCOMPILING)
    find_path(WICK_CUDA_INCLUDE cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
endif()
if(WICK_CUDA AND EXISTS "${WICK_CUDA_INCLUDE}/nvrtc.h")
    file(STRINGS ${WICK_CUDA_INCLUDE}/cuda.h cuda_is_recent REGEX "#define CUDA_VERSION 1[2-9]...")
endif()

if(cuda_is_recent)
    set(WICK_HAS_CUDA ON PARENT_SCOPE)
    message(STATUS "CUDA driver: built, with the headers in ${WICK_CUDA_INCLUDE}")
    target_sources(wick-gpu PRIVATE cuda/attention.c cuda/compile.c cuda/driver.c cuda/gemm.c cuda/libraries.c)
    target_include_directories(wick-gpu SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})
else()
    message(STATUS "CUDA driver: left out (it needs WICK_CUDA=ON and the headers of CUDA 12 or later)")
    target_sources(wick-gpu PRIVATE cuda/absent.c)
endif()
