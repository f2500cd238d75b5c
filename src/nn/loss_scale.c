// Dynamic loss scales.
#include <float.h>

#include "core/options.h"
#include "nn/optimizer.h"

// The count of steps is an f32.
enum { LONGEST_INTERVAL = 1 << 24 };

wk_tensor *wk_loss_scale(wk_device *device, double initial) {
    if (initial >= FLT_MIN && initial <= FLT_MAX)
        return wk_from_data(device, WK_F32, WK_SHAPE(2), (float[]){(float)initial, 0});

    wk_fail(WK_INVALID, "wk_loss_scale: a loss scale cannot be %g", initial);
    return wk_error_tensor();
}

wk_status wk_read_scaling(const char *function, wk_scaling_options *options, const wk_scaling_options *given) {
    const wk_status status = wk_read_options(function, options, sizeof *options, given);
    if (status != WK_OK) return status;

    options->size = sizeof *options;
    if (options->growth == 0) options->growth = 2;
    if (options->backoff == 0) options->backoff = 0.5;
    if (options->interval == 0) options->interval = 2000;

    if (!(options->growth >= 1 && options->growth <= FLT_MAX && options->backoff > 0 && options->backoff <= 1))
        return wk_fail(WK_INVALID, "%s: a loss scale cannot grow by %g and back off by %g", function, options->growth,
                       options->backoff);
    if (options->interval < 1 || options->interval > LONGEST_INTERVAL)
        return wk_fail(WK_INVALID, "%s: the interval %" PRId64 " is out of range (1 to %d)", function,
                       options->interval, LONGEST_INTERVAL);
    return WK_OK;
}

wk_status wk_check_loss_scale(const char *function, wk_tensor *loss_scale, wk_tensor *norm) {
    const wk_status status = wk_check_alike(function, WK_OP_RESCALE, 2, 2, (wk_tensor *[]){loss_scale, norm});
    if (status != WK_OK) return status;

    if (wk_rank(loss_scale) != 1 || wk_numel(loss_scale) != 2 || !wk_is_contiguous(loss_scale))
        return wk_fail(WK_INVALID, "%s: a loss scale is a contiguous f32 [2], not %s", function,
                       WK_SIZES_TEXT(loss_scale));
    if (wk_numel(norm) != 1)
        return wk_fail(WK_INVALID, "%s: a norm is one number, not %s", function, WK_SIZES_TEXT(norm));
    return wk_check_writable(function, loss_scale);
}

wk_tensor *wk_update_loss_scale_(wk_tensor *loss_scale, wk_tensor *norm, const wk_scaling_options *given) {
    static const char FUNCTION[] = "wk_update_loss_scale_";
    wk_scaling_options options;
    if (wk_check_loss_scale(FUNCTION, loss_scale, norm) != WK_OK || wk_read_scaling(FUNCTION, &options, given) != WK_OK)
        return wk_error_tensor();

    const wk_application rescale = {
        .op = WK_OP_RESCALE,
        .inputs = {norm},
        .outputs = {loss_scale},
        .attributes.update.rescale = {(float)options.growth, (float)options.backoff, (float)options.interval},
    };
    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_apply(&rescale));
}
