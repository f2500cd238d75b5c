// The output folder, which holds the checkpoint until the model is finished.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "../output.h"
#include "job.h"

#define CHECKPOINT "checkpoint.safetensors"

// What a kill leaves of a file that was being written.
#define UNFINISHED ".wick-*.part"

static wk_status fail_to_use(const tuning_job *job) {
    return wk_fail(WK_IO, "cannot use %s as the output folder: %s", job->settings.output, strerror(errno));
}

// Hidden files, such as a file manager's, do not count.
static wk_status look_inside(tuning_job *job) {
    const char *path = job->settings.output;
    DIR *folder = opendir(path);
    if (!folder) return fail_to_use(job);

    bool is_empty = true;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        job->resumes |= strcmp(entry->d_name, CHECKPOINT) == 0;
        is_empty &= entry->d_name[0] == '.';
    }

    if (is_empty || job->resumes) {
        rewinddir(folder);
        for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
            if (fnmatch(UNFINISHED, entry->d_name, 0) == 0) unlinkat(job->folder, entry->d_name, 0);
    }
    closedir(folder);

    if (is_empty || job->resumes) return WK_OK;
    return wk_fail(WK_INVALID, "%s is not empty, and holds no checkpoint to resume from; choose another --output",
                   path);
}

wk_status claim_folder(tuning_job *job) {
    if (job->folder >= 0) return WK_OK;

    job->folder = open(job->settings.output, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (job->folder < 0) return errno == ENOENT ? WK_OK : fail_to_use(job);

    // Some file systems have no locks.
    if (flock(job->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return wk_fail(WK_IO, "another wick finetune is writing to %s", job->settings.output);
    return look_inside(job);
}

static wk_status check_room(const tuning_job *job) {
    // A trained value has two moments in f32 and, unless it is in f32 itself, a master.
    const wk_model *model = job->current.model;
    const double value_bytes = wk_model_dtype(model) == WK_F32 ? 4 + 8 : 2 + 8 + 4;
    const double needed = (double)wk_dtype_bytes(wk_model_dtype(model), wk_model_size(model, WK_MODEL_PARAMETERS)) +
                          (job->resumes ? 0 : value_bytes * (double)job->trained_values);

    struct statvfs disk;
    if (fstatvfs(job->folder, &disk) != 0 || disk.f_blocks == 0) return WK_OK;

    const double room = (double)disk.f_bavail * (double)disk.f_frsize;
    if (needed <= room) return WK_OK;
    return wk_fail(WK_IO, "%s has room for %s, and the model and its checkpoint need %s", job->settings.output,
                   describe_size(room).text, describe_size(needed).text);
}

static wk_status resume(tuning_job *job) {
    wk_status status = check_identity(job);
    if (status == WK_OK) status = wk_load_checkpoint(job->checkpoint, job->module, job->optimizer, NULL);
    if (status != WK_OK) return status;

    wk_tensor *steps = wk_optimizer_steps(job->optimizer);
    status = wk_read(steps, &job->step, sizeof job->step);
    wk_release(steps);
    if (status == WK_OK && (job->step < 0 || job->step > job->settings.steps))
        return wk_fail(WK_CORRUPT, "%s is damaged: its count of steps is out of range", job->checkpoint);
    return status;
}

wk_status prepare_folder(tuning_job *job) {
    if (asprintf(&job->checkpoint, "%s/" CHECKPOINT, job->settings.output) < 0) {
        job->checkpoint = NULL;
        return wk_fail(WK_NO_MEMORY, "out of memory");
    }

    // A difference from the checkpoint is the better message, so it is looked for first.
    const bool known_to_resume = job->resumes;
    wk_status status = known_to_resume ? resume(job) : WK_OK;
    if (status == WK_OK)
        status = wk_save_model(job->settings.output, job->current.model, job->current.source,
                               WK_OPTIONS(wk_save_model_options, .check_only = true));
    if (status == WK_OK) status = claim_folder(job);
    if (status == WK_OK && job->resumes && !known_to_resume) status = resume(job);
    return status == WK_OK ? check_room(job) : status;
}

wk_status save_checkpoint(tuning_job *job) {
    const char *notes = json_object_to_json_string_ext(job->identity, JSON_C_TO_STRING_PLAIN);
    if (!notes) return wk_fail(WK_NO_MEMORY, "out of memory");
    return wk_save_checkpoint(job->checkpoint, job->module, job->optimizer,
                              WK_OPTIONS(wk_checkpoint_options, .notes = notes));
}

wk_status save_model(tuning_job *job) {
    return wk_save_model(job->settings.output, job->current.model, job->current.source, NULL);
}

wk_status remove_checkpoint(tuning_job *job) {
    if (unlink(job->checkpoint) == 0 || errno == ENOENT) return WK_OK;
    return wk_fail(WK_IO, "cannot remove %s: %s", job->checkpoint, strerror(errno));
}

void release_folder(tuning_job *job) {
    if (job->folder >= 0) close(job->folder);
    json_object_put(job->identity);
    free(job->checkpoint);
}
