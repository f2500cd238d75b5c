// What ner, classify and embed share: texts go to the model a bounded group at a time, and results come in their order.
#ifndef WICK_CLI_TEXT_STREAM_H
#define WICK_CLI_TEXT_STREAM_H

#include "session.h"

typedef struct text_task {
    wk_task task;

    // `pairs` is NULL without --pairs.
    wk_predictions *(*predict)(const session *current, const wk_text *texts, const wk_text *pairs, size_t count);
    wk_status (*print)(const session *current, const wk_predictions *predictions, size_t index);
} text_task;

wk_status check_text_task(const arguments *given);
wk_status run_text_task(const arguments *given, const text_task *task);

#endif
