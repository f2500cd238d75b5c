// What the trampoline calls on either side of a method.
#ifndef WICK_SIM_MESSAGE_H
#define WICK_SIM_MESSAGE_H

#include "object.h"

// Takes the lock and gives the method, or NULL if the message is to do nothing and give zero.
sim_code sim_begin_message(sim_object *receiver, const char *selector, bool through_stret);
void sim_end_message(void);

#endif
