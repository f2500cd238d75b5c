// Writes a program's last error to the file "last-error" as it exits, since an example need not fail by its status.
#include <stdio.h>

#include <wick/base.h>

__attribute__((destructor)) static void write_last_error(void) {
    FILE *file = fopen("last-error", "w");
    if (!file) return;

    fputs(wk_last_error(), file);
    fclose(file);
}
