// What Ctrl-C, a closed pipe and a limit on file size do to a command.
//
// The first Ctrl-C, SIGTERM or SIGHUP asks the command to stop, which it does at its next check. One that has not ended
// a second later is ended, unless it has work to keep. From then on another signal ends it at once.
#ifndef WICK_CLI_SIGNALS_H
#define WICK_CLI_SIGNALS_H

#include <wick/base.h>

// Also makes a closed pipe and a file that is too large into errors of the write.
void catch_signals(void);

bool is_interrupted(void);

// WK_CANCELLED once the command has been asked to stop.
wk_status check_interrupt(void);

// Between these, ending at once would lose work that the next check saves. They nest.
void begin_keeping_work(void);
void end_keeping_work(void);

// Goes on after a Ctrl-C, as if none had come. False, with nothing changed, after another signal or none.
bool forgive_interrupt(void);

// If a signal has come, ends the process by it, which is what stops a shell's loop.
void end_if_interrupted(void);

#endif
