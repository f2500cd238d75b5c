// The C library converts local times under a lock that a forked child never gets back from another thread. So whatever
// may convert one, as libzip does for each entry, stands between these two, and a fork waits until it is done.
#ifndef WICK_FORMATS_FORKS_H
#define WICK_FORMATS_FORKS_H

// They do not nest. Nothing between them may touch a tensor's values or call the user's code.
void wk_hold_forks(void);
void wk_allow_forks(void);

#endif
