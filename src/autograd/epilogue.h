// Work that a gradient's hook leaves for the end of wk_backward.
#ifndef WICK_AUTOGRAD_EPILOGUE_H
#define WICK_AUTOGRAD_EPILOGUE_H

#include <wick/base.h>

typedef struct wk_epilogue {
    // Called once, with recording off, even if the pass has failed. It gets the status so far, and gives the new one.
    wk_status (*run)(void *context, wk_status status);
    void *context;
    struct wk_epilogue *next;
} wk_epilogue;

// Has it run, after any earlier ones, when this thread's outermost pass ends. It must last until then.
void wk_after_backward(wk_epilogue *epilogue);

// A pass stands between these two. The second takes its status, and gives that of the epilogues.
void wk_enter_backward(void);
wk_status wk_leave_backward(wk_status status);

#endif
