// Calling a custom op's CPU function, which is the op's kernel on that device.
#ifndef WICK_OPS_CUSTOM_CPU_H
#define WICK_OPS_CUSTOM_CPU_H

#include "core/call.h"

wk_status wk_run_custom_on_cpu(const wk_call *call);

#endif
