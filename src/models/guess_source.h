// The text of guess.metal, which the build embeds.
#ifndef WICK_MODELS_GUESS_SOURCE_H
#define WICK_MODELS_GUESS_SOURCE_H

extern const char wk_guess_source[];

#endif
