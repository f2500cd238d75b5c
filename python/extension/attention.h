// The options that wick.attention and KVCache.attend share.
#ifndef WICK_PYTHON_ATTENTION_H
#define WICK_PYTHON_ATTENTION_H

#include "signature.h"

#define ATTENTION_OPTIONS                                                                                              \
    "scale: float | None = None, softcap: float = 0, causal: bool = False, is_causal: bool = False, window: int = 0, " \
    "mask: Tensor | None = None, heads: int = 0"

// `a` points to the first of those arguments.
static inline wk_status read_attention_options(const argument *a, wk_attention_options *options) {
    *options = *WK_OPTIONS(wk_attention_options, .scale = a[0].real, .softcap = a[1].real, .causal = a[2].flag,
                           .is_causal = a[3].flag, .window = a[4].integer, .mask = a[5].tensor, .heads = a[6].integer);
    return a[0].is_none || a[0].real != 0 ? WK_OK : wk_fail(WK_INVALID, "attention: the scale must not be 0");
}

#endif
