// The hashes come from OpenSSL's libcrypto, which is loaded by the first check. Its objects are opaque, so these few
// declarations stand in for its headers.
#include "hub/digest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/library.h"
#include "hub/paths.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, READ_BYTES = 256 << 10 };

static struct {
    void *(*new_context)(void);
    void (*free_context)(void *context);
    const void *(*sha1)(void);
    const void *(*sha256)(void);
    int (*begin)(void *context, const void *kind, void *engine);
    int (*add)(void *context, const void *data, size_t bytes);
    int (*end)(void *context, unsigned char *hash, unsigned *bytes);
} crypto;

static wk_library library = {
    .need = "checking a download needs OpenSSL's libcrypto",
    .files = {WK_LIBRARY_FILE("libcrypto", 3), WK_LIBRARY_FILE("libcrypto", 4), WK_LIBRARY_FILE("libcrypto", 1.1)},
    .symbols = "EVP_MD_CTX_new\0EVP_MD_CTX_free\0EVP_sha1\0EVP_sha256\0"
               "EVP_DigestInit_ex\0EVP_DigestUpdate\0EVP_DigestFinal_ex\0",
    .functions = &crypto,
};

wk_status wk_digest_begin(wk_digest *digest, const char *etag, int64_t bytes) {
    const size_t digits = strspn(etag, "0123456789abcdef");
    if (etag[digits] || (digits != SHA1_DIGITS && digits != SHA256_DIGITS)) return WK_OK;
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    digest->etag = etag;
    if (!digest->context) digest->context = crypto.new_context();
    if (!digest->context) return wk_fail(WK_NO_MEMORY, "out of memory for checking a download");
    errno = 0;
    digest->failed = !crypto.begin(digest->context, digits == SHA1_DIGITS ? crypto.sha1() : crypto.sha256(), NULL);
    if (digest->failed && wk_library_ran_out("checking a download")) return WK_NO_MEMORY;

    char git_header[32];
    if (digits == SHA1_DIGITS)
        wk_digest_add(digest, git_header, (size_t)snprintf(git_header, sizeof git_header, "blob %" PRId64, bytes) + 1);
    return WK_OK;
}

void wk_digest_add(wk_digest *digest, const void *data, size_t bytes) {
    if (digest->context && !digest->failed) digest->failed = !crypto.add(digest->context, data, bytes);
}

wk_status wk_digest_add_file(wk_digest *digest, const char *path, wk_status (*between)(void *context), void *context) {
    if (!digest->context) return WK_OK;

    char *buffer = wk_new(READ_BYTES);
    if (!buffer) return WK_NO_MEMORY;

    const int file = open(path, O_RDONLY | O_CLOEXEC);
    wk_status status = file < 0 ? wk_fail(WK_IO, "cannot open %s: %s", path, strerror(errno)) : WK_OK;
    for (ssize_t count; status == WK_OK && (count = read(file, buffer, READ_BYTES)) != 0;) {
        if (count < 0 && errno != EINTR) status = wk_fail(WK_IO, "cannot read %s: %s", path, strerror(errno));
        if (count < 0) continue;

        wk_digest_add(digest, buffer, (size_t)count);
        if (between) status = between(context);
    }

    if (file >= 0) close(file);
    free(buffer);
    return status;
}

wk_status wk_digest_compare(wk_digest *digest, bool *matches) {
    *matches = !digest->context;
    if (!digest->context) return WK_OK;

    unsigned char hash[SHA256_DIGITS / 2];
    unsigned bytes = 0;
    if (digest->failed || !crypto.end(digest->context, hash, &bytes))
        return wk_fail(WK_UNSUPPORTED, "libcrypto cannot compute the hash %s", digest->etag);

    char text[SHA256_DIGITS + 1] = "";
    for (size_t i = 0; i < bytes; i++) snprintf(text + 2 * i, 3, "%02x", hash[i]);
    *matches = strcmp(text, digest->etag) == 0;
    return WK_OK;
}

void wk_digest_free(wk_digest *digest) {
    if (digest->context) crypto.free_context(digest->context);
}

wk_status wk_file_has_hash(const char *path, int64_t bytes, const char *etag, bool *matches) {
    wk_digest digest = {0};
    wk_status status = wk_digest_begin(&digest, etag, bytes);
    if (status == WK_OK) status = wk_digest_add_file(&digest, path, NULL, NULL);
    if (status == WK_OK) status = wk_digest_compare(&digest, matches);
    wk_digest_free(&digest);
    return status;
}
