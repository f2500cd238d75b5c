// Checks of the ops that move or convert values: casts, copies, fills and the embedding lookup. All are exact.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "suite.h"

typedef struct cast_case {
    wk_dtype from;
    wk_dtype to;
} cast_case;

static const cast_case cast_cases[] = {
    {WK_F32, WK_F16},  {WK_F32, WK_BF16}, {WK_F16, WK_BF16}, {WK_BF16, WK_F32}, {WK_F32, WK_I32},
    {WK_I32, WK_I64},  {WK_I64, WK_I8},   {WK_I64, WK_F32},  {WK_U32, WK_F32},  {WK_I8, WK_F16},
    {WK_F16, WK_BOOL}, {WK_F64, WK_F32},  {WK_F32, WK_F64},
};

static void try_cast(trial *run, const void *settings) {
    const cast_case *cast = settings;
    run->may_be_refused = cast->from == WK_F64 || cast->to == WK_F64;
    wk_tensor *values = random_values(run, cast->from, WK_SHAPE(2309), 1000);
    wk_copy_(wk_narrow(values, 0, 5, 3), wk_zeros(wk_device_of(values), cast->from, WK_SHAPE(3)));
    add_result(run, wk_cast(operand(run, values), cast->to));
}

// One dtype of each size.
static const wk_dtype sized_dtypes[] = {WK_U8, WK_BF16, WK_F32, WK_I64};

static void try_transpose(trial *run, const void *settings) {
    const wk_dtype *dtype = settings;
    const wk_shape shape = *dtype == WK_F32 ? WK_SHAPE(2, 70, 37) : WK_SHAPE(2, 144, 80);
    add_result(run, wk_contiguous(wk_transpose(random_operand(run, *dtype, shape), 1, 2)));
}

static void try_fill(trial *run, const void *settings) {
    const wk_dtype *dtype = settings;
    add_result(run, wk_full(run->device, *dtype, WK_SHAPE(4111), 93));
}

static void try_copy_into_part(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *whole = random_operand(run, WK_F32, WK_SHAPE(19, 40));
    wk_tensor *aligned = wk_copy_(wk_narrow(whole, 1, 4, 10), random_operand(run, WK_F32, WK_SHAPE(19, 10)));
    wk_tensor *stepped = wk_copy_(wk_slice(whole, 1, 17, 39, 3), random_operand(run, WK_F32, WK_SHAPE(8)));
    add_result(run, wk_check(aligned) != WK_OK ? aligned : wk_check(stepped) != WK_OK ? stepped : whole);
}

static void try_most_axes(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *x = random_operand(run, WK_I16, WK_SHAPE(2, 3, 2, 3, 2, 3, 2, 3));
    add_result(run, wk_contiguous(wk_permute(x, WK_SHAPE(7, 6, 5, 4, 3, 2, 1, 0))));
}

// Only the two rows are touched.
static void try_distant_rows(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *values = random_operand(run, WK_U8, WK_SHAPE(2, 33));
    wk_tensor *memory = run->is_reference ? values : wk_empty(run->device, WK_U8, WK_SHAPE(2049, 1 << 20));
    if (wk_check(memory) == WK_NO_MEMORY) {
        run->may_be_refused = true;
        wk_fail(WK_UNSUPPORTED, "%s", wk_last_error());
        memory = wk_error_tensor();
    }

    wk_tensor *rows = wk_narrow(wk_slice(memory, 0, 0, 2049, 2048), 1, 0, 33);
    add_result(run, run->is_reference ? values : wk_clone(wk_copy_(rows, values)));
}

enum { SHARED_VALUES = 32768, SHARED_BYTES = SHARED_VALUES * sizeof(float) };

static void unmap(void *pages) {
    munmap(pages, SHARED_BYTES);
}

// As a model's weights are shared: from the middle of a page of a file that is mapped read-only.
static void try_sharing(trial *run, const void *settings) {
    (void)settings;
    static float values[SHARED_VALUES];
    FILE *file = tmpfile();
    void *pages = MAP_FAILED;
    if (file && wk_read(random_values(run, WK_F32, WK_SHAPE(SHARED_VALUES), 1), values, sizeof values) == WK_OK &&
        fwrite(values, sizeof values, 1, file) == 1 && fflush(file) == 0)
        pages = mmap(NULL, SHARED_BYTES, PROT_READ, MAP_SHARED, fileno(file), 0);
    if (pages == MAP_FAILED) wk_fail(WK_IO, "cannot map a temporary file: %s", strerror(errno));
    if (file) fclose(file);

    wk_tensor *mapped = pages == MAP_FAILED
                            ? wk_error_tensor()
                            : wk_wrap(wk_device_open("cpu"), WK_F32, WK_SHAPE(SHARED_VALUES), pages, pages, unmap);
    add_result(run, wk_abs(wk_share(wk_narrow(mapped, 0, 4100, 20001), run->device)));
}

typedef struct embedding_case {
    wk_dtype dtype;
    int64_t width;
} embedding_case;

static const embedding_case embedding_cases[] = {{WK_BF16, 72}, {WK_F32, 1100}, {WK_I8, 37}};

static void try_embedding(trial *run, const void *settings) {
    const embedding_case *lookup = settings;
    wk_tensor *ids = wk_from_data(run->device, WK_I32, WK_SHAPE(2, 3), (int32_t[]){10, 0, 3, 3, 7, 1});
    add_result(run, wk_embedding(ids, random_operand(run, lookup->dtype, WK_SHAPE(11, lookup->width))));
}

// The device must work on after the fault.
static void try_bad_id(trial *run, const void *settings) {
    (void)settings;
    wk_tensor *table = random_operand(run, WK_F32, WK_SHAPE(11, 1100));
    wk_tensor *ids = wk_from_data(run->device, WK_I64, WK_SHAPE(3), (int64_t[]){2, 10, 11});
    add_fault(run, wk_embedding(ids, table));
    add_result(run, wk_embedding(wk_narrow(ids, 0, 0, 2), table));
}

void check_copies(suite *all) {
    for (const cast_case *cast = cast_cases; cast < cast_cases + COUNT_OF(cast_cases); cast++)
        check(all, try_cast, cast, "cast %s to %s", wk_dtype_name(cast->from), wk_dtype_name(cast->to));

    for (const wk_dtype *dtype = sized_dtypes; dtype < sized_dtypes + COUNT_OF(sized_dtypes); dtype++) {
        check(all, try_transpose, dtype, "copy %s, transposed", wk_dtype_name(*dtype));
        check(all, try_fill, dtype, "fill %s", wk_dtype_name(*dtype));
    }
    check(all, try_copy_into_part, NULL, "copy f32, into parts of a tensor");
    check(all, try_most_axes, NULL, "copy i16, 8 axes");
    check(all, try_distant_rows, NULL, "copy u8, rows 2 GiB apart");
    check(all, try_sharing, NULL, "memory shared with the CPU");

    for (size_t i = 0; i < COUNT_OF(embedding_cases); i++) {
        const embedding_case *lookup = &embedding_cases[i];
        check(all, try_embedding, lookup, "embedding %s, width %d", wk_dtype_name(lookup->dtype), (int)lookup->width);
    }
    check(all, try_bad_id, NULL, "embedding f32, an id out of range");
}
