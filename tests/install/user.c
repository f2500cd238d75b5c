// A user's program, valid as C11 and as C++17. It needs libwick-models only if USE_MODELS is defined.
#include <stdio.h>

#include <wick/wick.h>

int main(void) {
    const float values[] = {1, -2};
    float sums[2] = {0, 0};

    wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_from_data(wk_device_open("cpu"), WK_F32, WK_SHAPE(2), values);
    const wk_status status = wk_read(wk_add(x, x), sums, sizeof sums);
    wk_scope_end(scope);

#ifdef USE_MODELS
    if (wk_weights_open("./missing.safetensors") || wk_last_status() != WK_NOT_FOUND) return 1;
#endif

    printf("%s %g %g\n", wk_version(), sums[0], sums[1]);
    return status != WK_OK;
}
