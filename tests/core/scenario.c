// Records scenarios and replays them.
#include "core/scenario.h"

#include "support/reference.h"

enum { RUNS = 3 };

static const double EPSILON = 1e-3;

static array *paired(array *reference, wk_tensor *tensor) {
    reference->tensor = tensor;
    return reference;
}

array *linear(const array *x, const array *weight, const array *bias) {
    return paired(reference_linear(x, weight, bias), wk_linear(x->tensor, weight->tensor, tensor_of(bias)));
}

array *rms_norm(const array *x, const array *weight) {
    return paired(reference_rms_norm(x, weight, EPSILON), wk_rms_norm(x->tensor, tensor_of(weight), EPSILON));
}

array *add(const array *a, const array *b) {
    return paired(reference_binary(WK_OP_ADD, a, b), wk_add(a->tensor, b->tensor));
}

array *swiglu(const array *gate, const array *up) {
    return paired(reference_binary(WK_OP_SWIGLU, gate, up), wk_swiglu(gate->tensor, up->tensor));
}

array *narrow(const array *x, int axis, int64_t start, int64_t length) {
    return paired(reference_narrow(x, axis, start, length), wk_narrow(x->tensor, axis, start, length));
}

array *reshape(const array *x, wk_shape shape) {
    return paired(reference_reshape(x, shape), wk_reshape(x->tensor, shape));
}

array *transpose(const array *x, int axis0, int axis1) {
    return paired(reference_transpose(x, axis0, axis1), wk_transpose(x->tensor, axis0, axis1));
}

array *rope(const array *x, const array *cosines, const array *sines, wk_rope_pairing pairing) {
    return paired(reference_rope(x, cosines, sines, pairing),
                  wk_rope(x->tensor, cosines->tensor, sines->tensor, pairing));
}

void cache_write(array *cache, const array *values, const array *starts) {
    reference_cache_write(cache, values, starts);
    wk_cache_write_(cache->tensor, values->tensor, starts->tensor);
}

// Captures the scenario. Its results, and the references that go with the present inputs, are left in `out`.
static wk_graph *capture(const scenario *what, const operands *in, results *out) {
    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    *out = what->record(in);
    for (int i = 0; i < MAX_RESULTS; i++) wk_retain(tensor_of(out->kept[i]));
    wk_scope_end(scope);

    // Hands the results to the case's scope.
    for (int i = 0; i < MAX_RESULTS && out->kept[i]; i++) {
        wk_scope_keep(wk_scope_begin(), out->kept[i]->tensor);
        wk_release(out->kept[i]->tensor);
    }
    return wk_capture_end();
}

size_t check_scenario(const scenario *what, const operands *in, array *const *written, int written_count) {
    results got;
    wk_graph *graph = capture(what, in, &got);
    const size_t steps = wk_graph_steps(graph);
    describe_case(", %zu steps", steps);

    results wanted = got;
    for (int run = 0; run < RUNS; run++) {
        begin_step("run %d", run);
        if (run > 0) {
            // This second capture never runs. It is there for its references.
            change_operands(in);
            wk_graph_free(capture(what, in, &wanted));
        }

        expect_ok(wk_graph_run(graph));
        for (int i = 0; i < MAX_RESULTS && got.kept[i]; i++) expect_array(got.kept[i]->tensor, wanted.kept[i]);
        for (int i = 0; i < written_count; i++) expect_storage(written[i]);
    }
    wk_graph_free(graph);
    return steps;
}
