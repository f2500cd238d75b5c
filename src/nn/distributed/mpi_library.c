// Finding MPI, and calling it by either of its two binary interfaces.
#include "nn/distributed/mpi_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// Open MPI's handles are addresses, and MPICH's are ints. Every target passes both in a register or slot of 64 bits and
// is little-endian, so this type serves for either, if one that MPI is to fill starts as zero.
typedef uintptr_t handle;

enum { MPICH_WORLD = 0x44000000, MPICH_BYTE = 0x4c00010d, MPICH_ERRORS_RETURN = 0x54000001 };
enum { THREAD_SERIALIZED = 2, LONGEST_ERROR = 1024, LONGEST_VERSION = 8192 };

static struct {
    int (*Initialized)(int *flag);
    int (*Finalized)(int *flag);
    int (*Init_thread)(int *argc, char ***argv, int required, int *provided);
    int (*Finalize)(void);
    int (*Get_library_version)(char *text, int *length);
    int (*Error_string)(int code, char *text, int *length);
    int (*Comm_dup)(handle communicator, handle *copy);
    int (*Comm_set_errhandler)(handle communicator, handle handler);
    int (*Comm_rank)(handle communicator, int *rank);
    int (*Comm_size)(handle communicator, int *size);
    int (*Bcast)(void *data, int count, handle type, int root, handle communicator);
    int (*Allgather)(const void *, int, handle, void *, int, handle, handle);
    int (*Alltoall)(const void *, int, handle, void *, int, handle, handle);

    handle world;
    handle byte;
    handle errors_return;
    handle communicator; // Wick's own, so that the program's messages and error handler are left alone
} mpi;

#ifdef __APPLE__
#define OPEN_MPI_NAMES "libmpi.40.dylib", "/opt/homebrew/lib/libmpi.40.dylib", "/usr/local/lib/libmpi.40.dylib"
#define MPICH_NAMES "libmpi.12.dylib", "/opt/homebrew/lib/libmpi.12.dylib", "/usr/local/lib/libmpi.12.dylib"
#else
#define OPEN_MPI_NAMES "libmpi.so.40"
#define MPICH_NAMES "libmpi.so.12", "libmpich.so.12"
#endif

typedef struct launcher {
    const char *variable; // that it sets
    bool tells_size;      // in that variable
    const char *const *libraries;
} launcher;

static const char *const any_library[] = {OPEN_MPI_NAMES, MPICH_NAMES, NULL};

static const launcher launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", true, (const char *const[]){OPEN_MPI_NAMES, NULL}},
    {"PMI_SIZE", true, (const char *const[]){MPICH_NAMES, NULL}},
    {"PMIX_RANK", false, any_library},
};

static const launcher *find_launcher(void) {
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
        if (getenv(launchers[i].variable)) return &launchers[i];
    return NULL;
}

// Global, since MPI's plug-ins need its symbols. They are then looked up globally too, because a program that links
// Open MPI holds the only valid copy of its handles.
static bool open_any(const char *const *names, int flags) {
    for (; *names; names++)
        if (dlopen(*names, RTLD_LAZY | RTLD_GLOBAL | flags)) return true;
    return false;
}

static wk_status open_for(const launcher *starter) {
    const char *chosen = getenv("WICK_MPI_LIBRARY");
    if (chosen && *chosen) {
        if (open_any((const char *const[]){chosen, NULL}, 0)) return WK_OK;
        return wk_fail(WK_NOT_FOUND, "cannot open the MPI library that WICK_MPI_LIBRARY names: %s", dlerror());
    }

    if (open_any(starter->libraries, 0)) return WK_OK;
    return wk_fail(
        WK_NOT_FOUND,
        "this program was started by MPI's launcher (%s is set), but its library, %s, was not found; install "
        "it, or set WICK_MPI_LIBRARY to its path",
        starter->variable, starter->libraries[0]);
}

static wk_status find_functions(void) {
    // clang-format off
#define SYMBOL(name) {"MPI_" #name, (void *)&mpi.name}
    // clang-format on
    static const struct {
        const char *name;
        void *field;
    } symbols[] = {
        SYMBOL(Initialized), SYMBOL(Finalized),    SYMBOL(Init_thread), SYMBOL(Finalize),  SYMBOL(Get_library_version),
        SYMBOL(Comm_dup),    SYMBOL(Error_string), SYMBOL(Comm_rank),   SYMBOL(Comm_size), SYMBOL(Comm_set_errhandler),
        SYMBOL(Bcast),       SYMBOL(Allgather),    SYMBOL(Alltoall),
    };

    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(RTLD_DEFAULT, symbols[i].name);
        if (!address) return wk_fail(WK_UNSUPPORTED, "the MPI library lacks %s", symbols[i].name);
        memcpy(symbols[i].field, (const void *)&address, sizeof address);
    }
    return WK_OK;
}

static wk_status find_handles(void) {
    mpi.world = (handle)dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world");
    mpi.byte = (handle)dlsym(RTLD_DEFAULT, "ompi_mpi_byte");
    mpi.errors_return = (handle)dlsym(RTLD_DEFAULT, "ompi_mpi_errors_return");
    if (mpi.world && mpi.byte && mpi.errors_return) return WK_OK;

    char version[LONGEST_VERSION] = "";
    int length = 0;
    mpi.Get_library_version(version, &length);
    if (!strstr(version, "MPICH") && !strstr(version, "MVAPICH") && !strstr(version, "Intel"))
        return wk_fail(WK_UNSUPPORTED, "the MPI library has neither Open MPI's interface nor MPICH's: %.80s", version);

    mpi.world = MPICH_WORLD;
    mpi.byte = MPICH_BYTE;
    mpi.errors_return = MPICH_ERRORS_RETURN;
    return WK_OK;
}

static wk_status check(int code, const char *doing) {
    if (code == 0) return WK_OK;

    char reason[LONGEST_ERROR] = "unknown error";
    int length = 0;
    mpi.Error_string(code, reason, &length);
    return wk_fail(WK_NETWORK, "MPI failed while %s: %s", doing, reason);
}

static wk_status join(wk_mpi_place *place, bool running) {
    int provided = 0;
    int code = running ? 0 : mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &provided);
    if (code != 0) return wk_fail(WK_NETWORK, "MPI did not start (its error %d)", code);

    place->started = !running;
    if (place->started) code = mpi.Comm_set_errhandler(mpi.world, mpi.errors_return);
    if (code == 0) code = mpi.Comm_dup(mpi.world, &mpi.communicator);
    if (code == 0) code = mpi.Comm_set_errhandler(mpi.communicator, mpi.errors_return);
    if (code == 0) code = mpi.Comm_rank(mpi.communicator, &place->rank);
    if (code == 0) code = mpi.Comm_size(mpi.communicator, &place->size);
    place->used = code == 0;
    return check(code, "starting");
}

// Under another MPI's launcher, a library takes each process for a group of one.
static wk_status check_size(const launcher *starter, int size) {
    const char *told = starter && starter->tells_size ? getenv(starter->variable) : NULL;
    if (!told || strtol(told, NULL, 10) == size) return WK_OK;
    return wk_fail(WK_UNSUPPORTED,
                   "the launcher started %s processes, but the MPI library sees %d, so they belong to different MPIs; "
                   "use the library's own mpirun, or set WICK_MPI_LIBRARY",
                   told, size);
}

wk_status wk_mpi_start(wk_mpi_place *place) {
    *place = (wk_mpi_place){.size = 1};
    const launcher *starter = find_launcher();
    const bool loaded = dlsym(RTLD_DEFAULT, "MPI_Initialized") || open_any(any_library, RTLD_NOLOAD);
    if (!loaded && !starter) return WK_OK;

    wk_status status = loaded ? WK_OK : open_for(starter);
    if (status == WK_OK) status = find_functions();
    if (status != WK_OK) return starter ? status : WK_OK;

    int running = 0;
    mpi.Initialized(&running);
    if (!running && !starter) return WK_OK;
    if (wk_mpi_has_ended()) return wk_fail(WK_INVALID, "the program has already ended MPI");

    status = find_handles();
    if (status == WK_OK) status = join(place, running);
    return status == WK_OK ? check_size(starter, place->size) : status;
}

bool wk_mpi_has_ended(void) {
    int ended = 0;
    mpi.Finalized(&ended);
    return ended;
}

void wk_mpi_end(void) {
    mpi.Finalize();
}

wk_status wk_mpi_broadcast(void *data, size_t bytes, int root) {
    return check(mpi.Bcast(data, (int)bytes, mpi.byte, root, mpi.communicator), "broadcasting");
}

wk_status wk_mpi_all_gather(const void *part, void *parts, size_t bytes) {
    return check(mpi.Allgather(part, (int)bytes, mpi.byte, parts, (int)bytes, mpi.byte, mpi.communicator), "gathering");
}

wk_status wk_mpi_all_to_all(const void *sent, void *received, size_t bytes) {
    return check(mpi.Alltoall(sent, (int)bytes, mpi.byte, received, (int)bytes, mpi.byte, mpi.communicator),
                 "exchanging");
}
