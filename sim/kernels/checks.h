// Checking each access of a kernel against the ranges that it has declared, with no sanitizer in the program.
#ifndef WICK_SIM_KERNELS_CHECKS_H
#define WICK_SIM_KERNELS_CHECKS_H

#include "workspace.h"

// What a checked module calls. After a bad access it does not return, and the group has a fault.
sim_check sim_check_access;

// "file:line: " for the workspace's bad access, or "" if that cannot be told.
void sim_locate_access(const sim_workspace *workspace, char *place, size_t size);

#endif
