// What the environment says about the hub and its cache, read as huggingface_hub reads it.
#ifndef WICK_HUB_SETTINGS_H
#define WICK_HUB_SETTINGS_H

#include <wick/base.h>

typedef struct wk_hub_settings {
    char *home;
    char *cache;
    char *endpoint;      // with no slash at its end
    const char *host;    // the endpoint as messages name it: no scheme, no password
    const char *offline; // the variable that forbids requests, or NULL
    long reply_seconds;  // the wait for a file's description
    long stall_seconds;  // the wait for more of a file
} wk_hub_settings;

// Fills a zeroed struct, which must be freed even on failure.
wk_status wk_hub_read_settings(wk_hub_settings *settings);
void wk_hub_free_settings(wk_hub_settings *settings);

// Sets `*header` to a new Authorization line, or to NULL if the user has no token.
wk_status wk_hub_authorization(const wk_hub_settings *settings, char **header);

#endif
