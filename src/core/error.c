// Each thread's last error.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <wick/base.h>

enum { MESSAGE_BYTES = 1024 };

static _Thread_local char last_message[MESSAGE_BYTES];
static _Thread_local wk_status last_status;

const char *wk_version(void) {
    return WK_VERSION;
}

const char *wk_last_error(void) {
    return last_message;
}

wk_status wk_last_status(void) {
    return last_status;
}

wk_status wk_fail(wk_status status, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    // Messages quote file contents and server replies, which must not add lines or steer a terminal.
    size_t length = 0;
    for (; message[length]; length++) {
        const unsigned char byte = (unsigned char)message[length];
        last_message[length] = (char)(byte < ' ' || byte == 0x7f ? ' ' : byte);
    }
    last_message[length] = '\0';

    last_status = status;
    return status;
}

void wk_free(void *memory) {
    free(memory);
}
