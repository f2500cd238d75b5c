// Compares tensors and errors with what they should be.
#include "support/expect.h"

#include <math.h>
#include <string.h>

static bool agrees(double got, double wanted, double error) {
    if (isnan(got) || isnan(wanted)) return isnan(got) && isnan(wanted);
    return got == wanted || fabs(got - wanted) <= error;
}

static const char *index_text(wk_shape shape, int64_t index) {
    wk_shape coordinates = shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        coordinates.sizes[axis] = index % shape.sizes[axis];
        index /= shape.sizes[axis];
    }
    return shape_text(coordinates);
}

void expect_array(wk_tensor *got, const array *wanted) {
    const array *found = download(got);
    if (!found) {
        fail_case("%s", wk_last_error());
        return;
    }

    if (found->dtype != wanted->dtype || strcmp(shape_text(found->shape), shape_text(wanted->shape)) != 0) {
        fail_case("got %s %s, wanted %s %s", wk_dtype_name(found->dtype), shape_text(found->shape),
                  wk_dtype_name(wanted->dtype), shape_text(wanted->shape));
        return;
    }

    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = wanted->count - 1; i >= 0; i--) {
        if (agrees(found->values[i], wanted->values[i], wanted->errors[i])) continue;
        wrong++;
        first = i;
    }
    if (wrong)
        fail_case("at %s of %s got %.9g, wanted %.9g within %.2g (%lld of %lld wrong)",
                  index_text(wanted->shape, first), shape_text(wanted->shape), found->values[first],
                  wanted->values[first], wanted->errors[first], (long long)wrong, (long long)wanted->count);
}

void expect_storage(const array *wanted) {
    expect_array(wanted->storage, storage_image(wanted));
}

void expect_values(wk_tensor *got, wk_dtype dtype, wk_shape shape, const double *values) {
    array *wanted = new_array(dtype, shape);
    memcpy(wanted->values, values, (size_t)wanted->count * sizeof *values);
    expect_array(got, wanted);
}

void expect_status(wk_status got, wk_status status, const char *words) {
    if (got == WK_OK)
        fail_case("got success, wanted status %d with \"%s\"", status, words);
    else if (got != status || wk_last_status() != status || !strstr(wk_last_error(), words))
        fail_case("got status %d with \"%s\", wanted %d with \"%s\"", got, wk_last_error(), status, words);
}

void expect_error(wk_tensor *got, wk_status status, const char *words) {
    if (!got) {
        fail_case("got NULL, wanted an error tensor with \"%s\"", words);
        return;
    }

    wk_fail(WK_CANCELLED, "a later failure, which the tensor must not report");
    expect_status(wk_check(got), status, words);
}

void expect_ok(wk_status got) {
    if (got != WK_OK) fail_case("%s", wk_last_error());
}
