set(headers
    abi.h atomics.h checks.h entries.h functions.h matrices.h metal_stdlib numbers.h prelude.h scalars.h simdgroups.h
    threads.h traits.h vectors.h)
list(TRANSFORM headers PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/library/)

# A change to any of these makes cached modules stale.
set(translator compiler.c entry.c flow.c tokens.c translate.c)
list(TRANSFORM translator PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

add_custom_command(
    OUTPUT headers.c
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" "-DSOURCES=${translator}" -DOUTPUT=headers.c
        -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS ${headers} ${translator} embed.cmake
    COMMENT "Embedding the simulator's Metal library"
    VERBATIM)

add_library(wick-sim-kernels STATIC
    ${translator} cache.c checks.c files.c module.c run.c scheduler.c workspace.c
    ${CMAKE_CURRENT_BINARY_DIR}/headers.c)
target_include_directories(wick-sim-kernels PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wick-sim-kernels PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
