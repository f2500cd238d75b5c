// --trace, --profile and --metal-capture.
#ifndef WICK_CLI_TRACING_H
#define WICK_CLI_TRACING_H

#include "arguments.h"

// Runs the command inside whatever the flags ask for, and completes that even if the command fails.
wk_status run_traced(const command *chosen, const arguments *given);

#endif
