// A build has four steps: clang preprocesses the source, the simulator translates it, clang compiles the result, and ld
// links it. Asked to link, clang would start a second copy of itself, which costs as much as compiling a small kernel.
#include "compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "files.h"
#include "translate.h"

enum { OLDEST_CLANG = 17, NEWEST_CLANG = 30, MAX_ARGUMENTS = 96, FLAG_BYTES = 1536 };

static char compiler[PATH_MAX];

static bool find_program(const char *name) {
    if (strchr(name, '/')) return snprintf(compiler, PATH_MAX, "%s", name) < PATH_MAX && access(compiler, X_OK) == 0;

    for (const char *folder = sim_setting("PATH"); folder && *folder;) {
        const int length = (int)strcspn(folder, ":");
        if (length > 0 && snprintf(compiler, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
            access(compiler, X_OK) == 0)
            return true;
        folder += length + (folder[length] == ':');
    }
    return false;
}

static void find_compiler(void) {
    const char *chosen = sim_setting("WICK_SIM_CLANG");
    for (int version = NEWEST_CLANG; !chosen && version >= OLDEST_CLANG; version--) {
        char name[32];
        snprintf(name, sizeof name, "clang++-%d", version);
        if (find_program(name)) return;
    }
    if (!find_program(chosen ? chosen : "clang++")) compiler[0] = '\0';
}

const char *sim_compiler(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_compiler);
    return compiler[0] ? compiler : NULL;
}

static const char *processor_flags(void) {
#if defined(__x86_64__)
    const bool recent = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return recent ? "-march=x86-64-v3" : "";
#else
    return "--target=aarch64-linux-gnu -mno-outline-atomics"; // whose functions only the static libgcc has
#endif
}

// The flags of both runs of clang, with spaces between them.
static void list_flags(const sim_build *build, char flags[FLAG_BYTES]) {
    const sim_compile_options *options = &build->options;
    const int major = (int)(options->language_version >> 16 & 0xff);
    const int minor = (int)(options->language_version & 0xff);

    // AddressSanitizer's calls are left for the runtime that the program already has, be it gcc's or clang's.
    const char *checks = "-fsanitize=address,alignment -fsanitize-address-use-after-return=never -mllvm "
                         "-asan-globals=0 -gline-tables-only -gdwarf-4";

    // This form of it needs no runtime, and only calls a function before each access.
    const char *own_checks =
        "-D__SIM_CHECKED -fno-omit-frame-pointer -fsanitize=kernel-address,alignment,array-bounds "
        "-fsanitize-recover=kernel-address -mllvm -asan-instrumentation-with-call-threshold=0 -mllvm "
        "-asan-kernel-mem-intrinsic-prefix -mllvm -asan-stack=0 -mllvm -asan-globals=0 -gline-tables-only -gdwarf-4 "
        "-fdebug-compilation-dir=.";
    if (build->checked) checks = own_checks;

    snprintf(flags, FLAG_BYTES,
             "-std=c++%d -O%d -fPIC -fvisibility=hidden -nostdinc -fno-exceptions -fno-rtti -fno-threadsafe-statics "
             "-fno-stack-protector -fdeclspec -fsigned-char -fno-strict-aliasing -fno-math-errno -ffp-contract=on "
             "-fno-strict-float-cast-overflow -Xclang -cl-single-precision-constant "
             "-fexcess-precision=16 -fsanitize=integer-divide-by-zero -fno-sanitize-recover=all "
             "-fno-sanitize-link-runtime -fno-caret-diagnostics -Wno-everything -Werror=vla -Werror=zero-length-array "
             "-Werror=return-type -Werror=c++11-narrowing %s %s %s -D__METAL_VERSION__=%d -D__SIM_FAST_MATH=%d "
             "-D__SIM_FAST_FUNCTIONS=%d -D__SIM_SIMD_SHUFFLES=%d -D__SIM_SIMD_REDUCTIONS=%d -D__SIM_MATRICES=%d "
             "-D__SIM_BFLOAT=%d",
             major >= 4 ? 17 : 14, build->optimized ? 2 : 0, processor_flags(), options->fast_math ? "-ffast-math" : "",
             build->sanitized || build->checked ? checks : "", major * 100 + minor * 10, options->fast_math,
             options->fast_functions, options->simd_shuffles, options->simd_reductions, options->matrices,
             options->bfloat);
}

char *sim_build_key(const sim_build *build) {
    char flags[FLAG_BYTES];
    list_flags(build, flags);

    struct stat status = {0};
    stat(compiler, &status);

    char *key;
    const int length = asprintf(&key, "%s\n%s %lld %lld\n%s\n%s", sim_digest, compiler, (long long)status.st_size,
                                (long long)status.st_mtime, flags, build->source);
    return length < 0 ? NULL : key;
}

// A sanitizer that was preloaded for this program must not be loaded into the compiler too.
static char **environment_for_compiler(void) {
    size_t count = 0;
    while (environ[count]) count++;

    char **kept = (char **)calloc(count + 1, sizeof *kept);
    for (size_t from = 0, to = 0; kept && from < count; from++)
        if (strncmp(environ[from], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0) kept[to++] = environ[from];
    return kept;
}

// Sends what the program writes on `stream` to the file `output`. Gives an errno.
static int spawn(pid_t *child, char *const *arguments, int stream, const char *output) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return error;

    char **environment = environment_for_compiler();
    error = environment ? posix_spawn_file_actions_addopen(&actions, stream, output, O_WRONLY | O_CREAT | O_TRUNC,
                                                           S_IRUSR | S_IWUSR)
                        : ENOMEM;
    if (!error) error = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environment);
    free((void *)environment);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static bool succeeds(pid_t child) {
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0;
}

char *sim_output_of(const char *const *arguments) {
    char path[PATH_MAX];
    const int file = mkostemp(sim_temporary_path(path), O_CLOEXEC);
    if (file < 0) return NULL;
    close(file);

    pid_t child;
    const bool ran = spawn(&child, (char *const *)arguments, STDOUT_FILENO, path) == 0 && succeeds(child);
    char *output = ran ? sim_read_file(path, NULL) : NULL;
    unlink(path);
    return output;
}

static bool run_tool(char *const *arguments, const char *folder, FILE *log) {
    char output[PATH_MAX];
    pid_t child;
    const int error = spawn(&child, arguments, STDERR_FILENO, sim_join_path(output, folder, "messages"));
    if (error) {
        fprintf(log, "error: cannot run %s: %s\n", arguments[0], strerror(error));
        return false;
    }

    if (succeeds(child)) return true;

    char *messages = sim_read_file(output, NULL);
    if (messages && *messages)
        fputs(messages, log);
    else
        fprintf(log, "error: %s failed without a message\n", arguments[0]);
    free(messages);
    return false;
}

static bool run_compiler(const sim_build *build, const char *const *extra, const char *folder, FILE *log) {
    char flags[FLAG_BYTES];
    list_flags(build, flags);

    char *arguments[MAX_ARGUMENTS] = {compiler};
    int count = 1;
    char *rest;
    for (char *flag = strtok_r(flags, " ", &rest); flag; flag = strtok_r(NULL, " ", &rest)) arguments[count++] = flag;
    while (*extra) arguments[count++] = (char *)*extra++;
    return run_tool(arguments, folder, log);
}

static bool write_inputs(const sim_build *build, const char *folder, const char *source_path) {
    char path[PATH_MAX];
    for (const sim_header *header = sim_headers; header->name; header++)
        if (!sim_write_file(sim_join_path(path, folder, header->name), header->text, strlen(header->text)))
            return false;

    char *text;
    if (asprintf(&text, "#line 1 \"program_source\"\n%s\n", build->source) < 0) return false;
    const bool written = sim_write_file(source_path, text, strlen(text));
    free(text);
    return written;
}

static bool translate_in_place(const sim_build *build, const char *path, FILE *log) {
    char *text = sim_read_file(path, NULL);
    FILE *out = text ? fopen(path, "we") : NULL;
    const bool translated = out && sim_translate(text, build->options.language_version, out, log);
    const bool written = out && fclose(out) == 0;
    if (!written) fprintf(log, "error: cannot rewrite %s: %s\n", path, strerror(errno));
    free(text);
    return translated && written;
}

bool sim_build_library(const sim_build *build, const char *folder, char built[PATH_MAX], FILE *log) {
    char source[PATH_MAX];
    char prelude[PATH_MAX];
    char flat[PATH_MAX];
    char object[PATH_MAX];
    sim_join_path(source, folder, "source.cpp");
    sim_join_path(prelude, folder, "prelude.h");
    sim_join_path(flat, folder, "flat.ii");
    sim_join_path(object, folder, "module.o");
    sim_join_path(built, folder, "module.so");

    if (!write_inputs(build, folder, source)) {
        fprintf(log, "error: cannot write in %s: %s\n", folder, strerror(errno));
        return false;
    }

    const char *const preprocess[] = {"-E", "-isystem", folder, "-include", prelude, source, "-o", flat, NULL};
    const char *const compile[] = {"-c", flat, "-o", object, NULL};
    char *const link[] = {"ld",  "-shared",      "--eh-frame-hdr",   object, "-o",
                          built, "-l:libm.so.6", "-l:libgcc_s.so.1", NULL};
    return run_compiler(build, preprocess, folder, log) && translate_in_place(build, flat, log) &&
           run_compiler(build, compile, folder, log) && run_tool(link, folder, log);
}
