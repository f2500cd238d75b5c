// MPI, opened at run time. It only carries bytes, so little of its interface is needed, and none of its headers.
#ifndef WICK_NN_DISTRIBUTED_MPI_LIBRARY_H
#define WICK_NN_DISTRIBUTED_MPI_LIBRARY_H

#include <wick/base.h>

typedef struct wk_mpi_place {
    bool used;    // false in a program that has nothing to do with MPI
    bool started; // by Wick, and not by the program
    int rank;
    int size;
} wk_mpi_place;

// Finds the library, starts it if need be, and makes a communicator whose failures are returned. Call it once.
wk_status wk_mpi_start(wk_mpi_place *place);

// MPI aborts at any call once it has ended.
bool wk_mpi_has_ended(void);
void wk_mpi_end(void);

// One thread at a time may call these. `bytes`, under 2 GiB, is the size of one rank's part.
wk_status wk_mpi_broadcast(void *data, size_t bytes, int root);
wk_status wk_mpi_all_gather(const void *part, void *parts, size_t bytes);
wk_status wk_mpi_all_to_all(const void *sent, void *received, size_t bytes);

#endif
