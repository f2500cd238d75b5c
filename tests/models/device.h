// The device that the models' tests run on: the one that $WICK_TEST_DEVICE names, or the CPU.
#ifndef WICK_TESTS_MODELS_DEVICE_H
#define WICK_TESTS_MODELS_DEVICE_H

#include <stdlib.h>

#include <wick/device.h>

#include "hub/scratch.h"

static inline const char *test_device_name(void) {
    const char *name = getenv("WICK_TEST_DEVICE");
    return name ? name : "cpu";
}

// Fails the test if the device does not open.
static inline wk_device *test_device(void) {
    wk_device *device = wk_device_open(test_device_name());
    if (!device) fail_msg("%s", wk_last_error());
    return device;
}

#endif
