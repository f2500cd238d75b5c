// A user's program that needs libwick alone. It prints the version and "2 -4". Usage: tensors DEVICE
#include <stdio.h>

#include <wick/wick.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;

    const float values[] = {1, -2};
    float sums[2] = {0, 0};

    wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_from_data(wk_device_open(argv[1]), WK_F32, WK_SHAPE(2), values);
    const wk_status status = wk_read(wk_add(x, x), sums, sizeof sums);
    wk_scope_end(scope);

    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());
    printf("%s %g %g\n", wk_version(), sums[0], sums[1]);
    return status != WK_OK;
}
