// Under mpirun every rank trains on batches of its own. The first, the leader, alone prints and uses the output folder.
#include "job.h"

wk_status join_ranks(tuning_job *job) {
    const arguments *given = job->current.given;
    if (wk_set_num_threads((int)given->threads) != WK_OK || wk_distributed_init() != WK_OK) return wk_last_status();

    job->rank = wk_distributed_rank();
    job->ranks = wk_distributed_size();
    job->current.device = wk_distributed_device(device_name(given));
    return job->current.device ? WK_OK : wk_last_status();
}

wk_status sum_over_ranks(const tuning_job *job, double *values, int64_t count) {
    if (job->ranks == 1) return WK_OK;

    const wk_scope scope = wk_scope_begin();
    wk_tensor *own = wk_from_data(wk_device_open("cpu"), WK_F64, WK_SHAPE(count), values);
    const wk_status status = wk_read(wk_all_reduce_(own, WK_COMBINE_SUM), values, (size_t)count * sizeof *values);
    wk_scope_end(scope);
    return status;
}

wk_status check_same_run(const tuning_job *job) {
    if (job->ranks == 1) return WK_OK;

    const int64_t hash = (int64_t)hash_identity(job);
    int64_t leaders = 0;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *own = wk_from_data(wk_device_open("cpu"), WK_I64, WK_SHAPE(), &hash);
    const wk_status status = wk_read(wk_broadcast_(own, 0), &leaders, sizeof leaders);
    wk_scope_end(scope);

    if (status != WK_OK || hash == leaders) return status;
    return wk_fail(WK_INVALID, "rank %d has another text, model or setting than rank 0", job->rank);
}

static wk_status take_leaders_values(const wk_module *module) {
    wk_status status = WK_OK;
    for (int64_t i = 0; i < wk_module_count(module) && status == WK_OK; i++) {
        const wk_scope scope = wk_scope_begin();
        status = wk_check(wk_broadcast_(wk_detach(wk_module_get(module, wk_module_name(module, i))), 0));
        wk_scope_end(scope);
    }
    return status;
}

wk_status share_progress(tuning_job *job) {
    double step = (double)job->step;
    wk_status status = sum_over_ranks(job, &step, 1);
    job->step = (int64_t)step;
    if (status != WK_OK || job->ranks == 1 || job->step == 0) return status;

    status = take_leaders_values(job->module);
    return status == WK_OK ? take_leaders_values(wk_optimizer_state(job->optimizer)) : status;
}
