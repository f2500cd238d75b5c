// Computes relu(x w + b) on the best device at hand, and prints it.
#include <stdio.h>

#include <wick/wick.h>

int main(void) {
    const float xs[] = {1, 2, 3, 4, 5, 6};
    const float ws[] = {1, 0, -1, 2, 0, 1, -1, 0, 1, 1, 0, -1};
    const float bs[] = {0.5f, -6, 4, 0};

    wk_scope scope = wk_scope_begin();
    wk_device *device = wk_device_open("auto");
    wk_tensor *x = wk_from_data(device, WK_F32, WK_SHAPE(2, 3), xs);
    wk_tensor *w = wk_from_data(device, WK_F32, WK_SHAPE(3, 4), ws);
    wk_tensor *b = wk_from_data(device, WK_F32, WK_SHAPE(4), bs);

    // A failed op's error travels through the later ones, so one check at the end is enough.
    char *text = wk_to_string(wk_relu(wk_add(wk_matmul(x, w), b)));
    wk_scope_end(scope);
    if (!text) {
        fprintf(stderr, "%s\n", wk_last_error());
        return 1;
    }

    puts(text);
    wk_free(text);
    return 0;
}
