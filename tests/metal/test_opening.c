// Opens a simulated GPU, multiplies two matrices on it, and prints what happened, for ctest to match.
//
// Usage: test_opening DEVICE
#include <stdio.h>

#include <wick/functional.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "sim.h"

int main(int count, char **arguments) {
    const wk_scope scope = wk_scope_begin();
    wk_device *device = wk_device_open(count > 1 ? arguments[1] : "metal-sim");
    const long long at_open = wk_sim_read_counters().libraries_compiled;

    float product[2][2];
    wk_tensor *x = wk_from_data(device, WK_F32, WK_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    if (wk_read(wk_matmul(x, x), product, sizeof product) == WK_OK)
        printf("%s: %g %g %g %g; opening compiled %lld\n", wk_device_description(device), product[0][0], product[0][1],
               product[1][0], product[1][1], at_open);
    else
        puts(wk_last_error());
    wk_scope_end(scope);
    return 0;
}
