if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
    return()
endif()

add_subdirectory(kernels)

add_library(wick-metal-sim SHARED
    blit_encoder.c buffer.c command_buffer.c commands.c compute_encoder.c device.c dispatch.c encoder.c foundation.c
    library.c message.c object.c options.c pipeline.c pool.c queue.c settings.c state.c trampoline.c)
target_sources(wick-metal-sim PRIVATE capture.c)
target_include_directories(wick-metal-sim INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(wick-metal-sim PRIVATE wick-sim-kernels Threads::Threads)

# Threads call back into it as they end, so it is never unloaded.
target_link_options(wick-metal-sim PRIVATE LINKER:-z,nodelete)
