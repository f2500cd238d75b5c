file(GLOB embedded CONFIGURE_DEPENDS
    kernels/*.metal kernels/*.h metal/prelude.metal cuda/*.cu cuda/metal_stdlib custom/*.metal custom/*.cu)
file(GLOB launchers CONFIGURE_DEPENDS ops/*.c custom/*.c)

set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake)
add_custom_command(
    OUTPUT sources.c
    COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=sources.c -P ${embed_script}
    DEPENDS ${embedded} ${embed_script}
    COMMENT "Embedding the GPU kernels"
    VERBATIM)

# Targets of this folder, since only here does CMake know how sources.c is made. The first turns kernels into source
# or machine code, and needs no device.
add_library(wick-gpu-text OBJECT disk_cache.c instance.c metal/source.c ${CMAKE_CURRENT_BINARY_DIR}/sources.c)
add_library(wick-gpu OBJECT
    ${launchers} backend.c chain_source.c faults.c operands.c pipelines.c timer.c metal/tracing.c ../core/trace/nvtx.c
    metal/driver.c metal/interop.c metal/memory.c metal/pipelines.c metal/probe.c metal/queue.c metal/recording.c
    metal/runtime.c)
target_sources(wick PRIVATE $<TARGET_OBJECTS:wick-gpu> $<TARGET_OBJECTS:wick-gpu-text>)

# It cannot link libwick, which may hold what it makes.
add_executable(wick-kernel-source kernel_source.c ../core/error.c)
target_link_libraries(wick-kernel-source PRIVATE wick-gpu-text Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(wick-kernel-source PRIVATE WK_VERSION="${PROJECT_VERSION}")
set_target_properties(wick-kernel-source PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(targets wick-gpu wick-gpu-text wick-kernel-source)
foreach(target ${targets})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
endforeach()

# Makes library.c in the caller's binary folder.
function(wick_precompile_metal xcrun)
    set(script ${PROJECT_SOURCE_DIR}/cmake/precompile_metal.cmake)
    set(list ${PROJECT_SOURCE_DIR}/src/gpu/metal/common_kernels.txt)
    add_custom_command(
        OUTPUT library.c
        COMMAND ${CMAKE_COMMAND} -DTOOL=$<TARGET_FILE:wick-kernel-source> -DXCRUN=${xcrun} -DLIST=${list}
                -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/precompiled -DOUTPUT=library.c -P ${script}
        DEPENDS wick-kernel-source ${list} ${script}
        COMMENT "Precompiling the common Metal kernels"
        VERBATIM)
endfunction()

if(WICK_METAL_PRECOMPILE)
    find_program(WICK_XCRUN xcrun REQUIRED)
    wick_precompile_metal(${WICK_XCRUN})
    target_sources(wick-gpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/library.c)
else()
    target_sources(wick-gpu PRIVATE metal/no_library.c)
endif()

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
    target_sources(wick-gpu PRIVATE cuda/attention.c cuda/driver.c cuda/gemm.c cuda/linear.c cuda/marks.c
                                    cuda/product_then.c cuda/quantized_linear.c cuda/small_gemm.c cuda/tensor_map.c)
    target_sources(wick-gpu PRIVATE cuda/attention_backward.c cuda/channels_last.c cuda/convolution.c)
    target_sources(wick-gpu-text PRIVATE cuda/compile.c cuda/libraries.c)
    if(EXISTS ${WICK_CUDA_INCLUDE}/nvtx3/nvToolsExt.h)
        set(WICK_HAS_NVTX ON PARENT_SCOPE)
        target_compile_definitions(wick-gpu PRIVATE WK_HAS_NVTX)
    endif()
    list(LENGTH embedded count)
    set_source_files_properties(cuda/compile.c PROPERTIES COMPILE_DEFINITIONS WK_GPU_SOURCE_COUNT=${count})
    target_compile_definitions(wick-kernel-source PRIVATE WK_HAS_CUDA)
    foreach(target ${targets})
        target_include_directories(${target} SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})
    endforeach()
else()
    message(STATUS "CUDA driver: left out (it needs WICK_CUDA=ON and the headers of CUDA 12 or later)")
    target_sources(wick-gpu PRIVATE cuda/absent.c)
endif()
