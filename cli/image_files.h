// The files that --image names.
#ifndef WICK_CLI_IMAGE_FILES_H
#define WICK_CLI_IMAGE_FILES_H

#include "arguments.h"

// Fails for one that cannot be opened, so that a mistyped name does not wait for a model's download.
wk_status check_image_files(const arguments *given);

#endif
