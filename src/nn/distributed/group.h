// The group of ranks, and how they make sure that they are in step.
#ifndef WICK_NN_DISTRIBUTED_GROUP_H
#define WICK_NN_DISTRIBUTED_GROUP_H

#include <wick/distributed.h>

// Joins the group, and fails in the name of `function` if that cannot be done.
wk_status wk_group_join(const char *function);

// The rest is for a group that has been joined.

// False for a group of one that has no MPI, for which nothing below may be called.
bool wk_group_uses_mpi(void);

// A hash of the machine's name.
uint64_t wk_group_machine(void);

// One thread at a time talks to the other ranks: the one that holds this lock.
void wk_group_lock(void);
void wk_group_unlock(void);

// Waits for every rank, and fails in all of them unless each has the status WK_OK and gives the same words, which
// follow "rank 1" in the message. This comes before every transfer, so that ranks that have parted ways, failed or
// ended cause an error, where MPI would hang or mix up their data.
wk_status wk_group_agree(wk_status own, const char *format, ...) WK_PRINTF(2);

#endif
