// Usage: wick-fuzz-replay TARGET FILE...
// Gives each file to a target that reads files, and prints those that Wick refused, with the cause.
#include <stdio.h>

#include "fuzz/fuzz.h"

int main(int count, char **words) {
    static char input[1 << 20];
    const target *chosen = count > 1 ? find_target(words[1]) : NULL;
    require(chosen, "the first argument names a target");

    for (int i = 2; i < count; i++) {
        FILE *file = fopen(words[i], "rb");
        require(file, "each file can be read");
        const size_t size = fread(input, 1, sizeof input, file);
        fclose(file);
        if (!run_on_files(chosen, (bytes){input, size})) printf("%s: %s\n", words[i], wk_last_error());
    }
    return 0;
}
