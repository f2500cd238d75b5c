// Routines: captures that are called like functions, on other tensors each time. wick.compile is made of them, and they
// are exported for it alone.
//
// A routine holds no memory. Each call takes from the pool and gives back as the eager ops would, and its results are
// new tensors. It has a forward part, and may have a backward part that goes on from what the forward one saved.
#ifndef WICK_CORE_ROUTINE_H
#define WICK_CORE_ROUTINE_H

#include <wick/tensor.h>

typedef struct wk_routine wk_routine;

enum { WK_FORWARD, WK_BACKWARD, WK_ROUTINE_PARTS };

// How many bytes a tensor starts past the alignment that kernels may ask of an address.
WK_API int wk_routine_skew(const wk_tensor *tensor);

// Begins a capture. NULL if that fails.
WK_API wk_routine *wk_routine_begin(wk_device *device);

// A new tensor of the capture, with the dtype, the sizes, the strides and the skew of `like`.
WK_API wk_tensor *wk_routine_stand_in(const wk_tensor *like);

// Makes the ops since the last part the next part. Its `inputs` are stand-ins, each over a storage of its own that was
// made in the capture. The caller may then let go of all these tensors.
WK_API wk_status wk_routine_add_part(wk_routine *routine, int input_count, wk_tensor *const *inputs, int output_count,
                                     wk_tensor *const *outputs);

// Ends the capture, and forgets the ops that are in no part, even if they failed. A tensor of the capture that is still
// held gets its values from the first call, and then `*reusable` is false: there must be no second one.
WK_API wk_status wk_routine_end(wk_routine *routine, bool *reusable);

// The forward part gives its outputs and then what it saves. The backward part takes its inputs and then those.
WK_API int wk_routine_output_count(const wk_routine *routine, int part);
WK_API size_t wk_routine_steps(const wk_routine *routine, int part);

// Each input is one that its stand-in could have been made for.
// If `spends`, nothing will read the saved tensors again, and those that only the routine knows lose their memory.
WK_API wk_status wk_routine_call(wk_routine *routine, int part, wk_tensor *const *inputs, bool spends,
                                 wk_tensor **outputs);

// Its capture must have ended, or have only just begun, as when Ctrl-C makes Python drop it. NULL is allowed.
WK_API void wk_routine_free(wk_routine *routine);

#endif
