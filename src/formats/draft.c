// Replacing a file in one step.
#include "formats/draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/hash.h"
#include "hub/paths.h"

// A draft's name has a hash of its file's, and then what makes it unique.
#define DRAFT_NAME(unique) ".wick-%016" PRIx64 "-" unique ".part"

enum { MAX_LINKS = 40, PERMISSIONS = 0777, NEW_FILE_PERMISSIONS = 0666 };

static wk_status fail_with_errno(const wk_draft *draft) {
    return wk_fail(errno == ENOENT ? WK_NOT_FOUND : WK_IO, "cannot write %s: %s", draft->path, strerror(errno));
}

// realpath would refuse a link whose file does not exist yet.
static wk_status find_target(wk_draft *draft) {
    draft->target = wk_format_text("%s", draft->path);
    for (int links = 0; links < MAX_LINKS; links++) {
        free(draft->folder);
        draft->folder = draft->target ? wk_parent_folder(draft->target) : NULL;
        if (!draft->folder) return WK_NO_MEMORY;

        char next[PATH_MAX];
        const int length = (int)readlink(draft->target, next, sizeof next);
        if (length < 0) return WK_OK;

        free(draft->target);
        draft->target = *next == '/' ? wk_format_text("%.*s", length, next)
                                     : wk_format_text("%s/%.*s", draft->folder, length, next);
    }
    errno = ELOOP;
    return fail_with_errno(draft);
}

// A rename would replace a device or a read-only file as readily as any other.
static wk_status check_target(wk_draft *draft) {
    draft->replaces = stat(draft->path, &draft->replaced) == 0;
    if (!draft->replaces) return errno == ENOENT ? WK_OK : fail_with_errno(draft);

    if (!S_ISREG(draft->replaced.st_mode))
        return wk_fail(WK_IO, "cannot write %s: it is %s", draft->path,
                       S_ISDIR(draft->replaced.st_mode) ? "a folder" : "not a regular file");
    return faccessat(AT_FDCWD, draft->path, W_OK, AT_EACCESS) == 0 ? WK_OK : fail_with_errno(draft);
}

static uint64_t hash_of_name(const wk_draft *draft) {
    const char *slash = strrchr(draft->target, '/');
    const char *name = slash ? slash + 1 : draft->target;
    return wk_hash(0, name, strlen(name));
}

// mkstemp would not heed the umask.
static wk_status create_temporary(wk_draft *draft) {
    static atomic_uint serial;
    const mode_t mode = draft->replaces ? S_IRUSR | S_IWUSR : NEW_FILE_PERMISSIONS;
    for (;;) {
        char *name = wk_format_text("%s/" DRAFT_NAME("%ld-%u"), draft->folder, hash_of_name(draft), (long)getpid(),
                                    atomic_fetch_add(&serial, 1));
        if (!name) return WK_NO_MEMORY;

        draft->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (draft->descriptor >= 0) {
            flock(draft->descriptor, LOCK_EX | LOCK_NB); // some file systems have no locks
            draft->temporary = name;
            return WK_OK;
        }

        const wk_status status = errno == EEXIST ? WK_OK : fail_with_errno(draft);
        free(name);
        if (status != WK_OK) return status;
    }
}

wk_status wk_draft_begin(wk_draft *draft, const char *path) {
    *draft = (wk_draft){.path = path, .descriptor = -1};

    wk_status status = check_target(draft);
    if (status == WK_OK) status = find_target(draft);
    return status == WK_OK ? create_temporary(draft) : status;
}

// A writer takes its lock before its first byte, and holds it for as long as it lives. So empty drafts are left alone.
static void remove_if_abandoned(int folder, const char *name) {
    struct stat facts;
    if (fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0)
        return;

    const int descriptor = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlinkat(folder, name, 0);
    close(descriptor);
}

void wk_draft_remove_abandoned(const wk_draft *draft) {
    DIR *folder = opendir(draft->folder);
    if (!folder) return;

    char pattern[64];
    snprintf(pattern, sizeof pattern, DRAFT_NAME("*"), hash_of_name(draft));
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        if (fnmatch(pattern, entry->d_name, 0) == 0) remove_if_abandoned(dirfd(folder), entry->d_name);
    closedir(folder);
}

wk_status wk_draft_write(const wk_draft *draft, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = write(draft->descriptor, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR) return fail_with_errno(draft);
        if (count > 0) done += (size_t)count;
    }
    return WK_OK;
}

// As far as the user and the file system allow. The rights of a group that cannot be kept do not pass to another.
static void keep_access(const wk_draft *draft) {
    const struct stat *old = &draft->replaced;
    const bool same_group = fchown(draft->descriptor, old->st_uid, old->st_gid) == 0 ||
                            fchown(draft->descriptor, (uid_t)-1, old->st_gid) == 0;
    fchmod(draft->descriptor, old->st_mode & (same_group ? PERMISSIONS : PERMISSIONS & ~S_IRWXG));
}

static wk_status put_in_place(const wk_draft *draft) {
    if (draft->replaces) keep_access(draft);
    if (fsync(draft->descriptor) != 0 || rename(draft->temporary, draft->target) != 0) return fail_with_errno(draft);

    // Without this a power cut could bring the old file back. Not every file system offers it.
    const int folder = open(draft->folder, O_RDONLY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return WK_OK;
}

wk_status wk_draft_end(wk_draft *draft, wk_status status) {
    if (status == WK_OK) status = put_in_place(draft);
    if (draft->descriptor >= 0) close(draft->descriptor);
    if (status != WK_OK && draft->temporary) unlink(draft->temporary);

    free(draft->temporary);
    free(draft->folder);
    free(draft->target);
    return status;
}
