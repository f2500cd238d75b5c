// Each thread's list of epilogues.
#include "autograd/epilogue.h"

static _Thread_local int depth;
static _Thread_local wk_epilogue *waiting;

void wk_after_backward(wk_epilogue *epilogue) {
    wk_epilogue **end = &waiting;
    while (*end) end = &(*end)->next;
    epilogue->next = NULL;
    *end = epilogue;
}

void wk_enter_backward(void) {
    depth++;
}

wk_status wk_leave_backward(wk_status status) {
    while (depth == 1 && waiting) {
        const wk_epilogue next = *waiting;
        waiting = next.next;
        status = next.run(next.context, status);
    }
    depth--;
    return status;
}
