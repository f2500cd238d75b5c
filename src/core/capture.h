// Where a call goes: to its back end at once, or into this thread's open capture.
#ifndef WICK_CORE_CAPTURE_H
#define WICK_CORE_CAPTURE_H

#include "core/call.h"

wk_status wk_dispatch(const wk_call *call);

bool wk_is_capturing(void);

// Sets this thread's capture aside, so that ops run at once; or takes it up again. Exported for the Python package.
WK_API void wk_capture_set_aside(void);

// Makes the open capture responsible for a new storage's memory.
wk_status wk_capture_adopt(wk_storage *storage);

// Dooms the open capture, if there is one, with this thread's last error.
void wk_capture_note_failure(void);

// Fails, in the name of `function`, for a storage that a capture has yet to give memory to.
wk_status wk_check_has_values(const char *function, const wk_storage *storage);

// Fails, in the name of `function`, unless the storage's values can be read or written right now.
wk_status wk_check_accessible(const char *function, const wk_storage *storage);

#endif
