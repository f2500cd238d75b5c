// Turning bytes into sizes, axes, numbers and tensors.
#include "fuzz/arguments.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { KEPT = 8, MOST_VALUES = 2048, LETTERS = 26, WILD_ONE_IN = 24 };

static struct {
    bytes rest;
    bool has_little_memory; // where there is the memory for a tensor of 2^31 values, there is not the time
    wk_tensor *kept[KEPT];
    size_t kept_count;
    wk_dtype dtype;
    int64_t sizes[LETTERS];
    bool has_size[LETTERS];
} now;

void start_arguments(bytes input) {
    memset(&now, 0, sizeof now);
    now.rest = input;
    now.has_little_memory = wk_device_memory(wk_device_open("cpu"), WK_MEMORY_TOTAL) < 1 << 26;
}

bool has_arguments(void) {
    return now.rest.count > 0;
}

unsigned take_below(unsigned limit) {
    if (!now.rest.count) return 0;
    now.rest.count--;
    return (unsigned char)*now.rest.data++ % limit;
}

bool take_flag(void) {
    return take_below(2);
}

static bool take_wildness(void) {
    return take_below(WILD_ONE_IN) == WILD_ONE_IN - 1;
}

int take_enum(int count) {
    return take_wildness() ? (take_flag() ? -1 : count) : (int)take_below((unsigned)count);
}

static int64_t take_vast(void) {
    static const int64_t beyond_memory[] = {
        INT64_MAX, INT64_MIN, INT64_MAX - 1, INT64_MIN + 1, INT64_MAX / 2 + 1, INT64_MAX / 8, 1LL << 40, -1, INT32_MIN,
    };
    static const int64_t within_memory[] = {INT32_MAX, 1LL << 31, UINT32_MAX, 1LL << 32, 1 << 30, 65536, 513};
    return take_flag() && now.has_little_memory ? within_memory[take_below(COUNT_OF(within_memory))]
                                                : beyond_memory[take_below(COUNT_OF(beyond_memory))];
}

int64_t take_size(void) {
    static const int64_t sizes[] = {2, 1, 3, 4, 0, 1, 2, 3, 1, 2, 5, 7, 8, 17, 32, 1, 2, 3, 4, 0, 1, 2, 33, 256};
    const unsigned index = take_below(COUNT_OF(sizes) + 2);
    if (index >= COUNT_OF(sizes)) return take_vast();
    return now.has_little_memory ? sizes[index] : sizes[index] % 6;
}

int64_t take_integer(void) {
    const unsigned index = take_below(14);
    return index < 12 ? (int64_t)(index + 4) % 12 - 4 : take_vast();
}

double take_real(void) {
    static const double reals[] = {0.5,  1,      0,    2,      1e-5,   0.1,      0.9,       3,  -1,
                                   -0.0, 1e-320, 1e30, -1e300, 0x1p63, INFINITY, -INFINITY, NAN};
    return reals[take_below(take_flag() ? COUNT_OF(reals) : 8)];
}

double take_real_or_zero(void) {
    return take_flag() ? take_real() : 0;
}

int take_axis(void) {
    static const int axes[] = {0, -1, 1, 0, -1, 1, 2, -2, 0, -1, 3, -3, 4, 7, 8, -8, -9, INT_MAX, INT_MIN};
    return axes[take_below(COUNT_OF(axes))];
}

wk_dtype take_dtype(void) {
    static const wk_dtype floats[] = {WK_F32, WK_F32, WK_F16, WK_BF16, WK_F64};
    return take_below(4) < 3 ? floats[take_below(COUNT_OF(floats))] : (wk_dtype)take_enum(WK_Q6_K + 1);
}

static int64_t take_wide_axis(void) {
    return take_wildness() ? take_vast() : take_axis();
}

static wk_shape take_list(int rank, int64_t (*take)(void)) {
    static const int ranks[] = {2, 1, 3, 0, 4, 1, 2, 3, 1, 2, 5, 8, 9, -1, INT_MAX};
    wk_shape list = {.rank = rank < 0 || take_wildness() ? ranks[take_below(COUNT_OF(ranks))] : rank};
    for (int i = 0; i < list.rank && i < WK_MAX_RANK; i++) list.sizes[i] = take();
    return list;
}

wk_shape take_sizes(int rank) {
    return take_list(rank, take_size);
}

wk_shape take_integers(int rank) {
    return take_list(rank, take_integer);
}

wk_shape take_axes(void) {
    return take_list((int)take_below(3), take_wide_axis);
}

void start_call(void) {
    memset(now.has_size, 0, sizeof now.has_size);
    now.dtype = take_dtype();
}

wk_dtype call_dtype(void) {
    return now.dtype;
}

void set_size(char letter, int64_t size) {
    now.sizes[letter - 'a'] = size;
    now.has_size[letter - 'a'] = true;
}

int64_t size_of(char letter) {
    if (!now.has_size[letter - 'a']) set_size(letter, take_size());
    return now.sizes[letter - 'a'];
}

void keep(wk_tensor *result) {
    now.kept[now.kept_count++ % KEPT] = result;
}

void forget_results(void) {
    now.kept_count = 0;
}

static wk_tensor *earlier_result(void) {
    if (!now.kept_count) return wk_number(take_real());
    return now.kept[(now.kept_count - 1 - take_below(now.kept_count < KEPT ? (unsigned)now.kept_count : KEPT)) % KEPT];
}

static wk_tensor *small_only(wk_tensor *tensor) {
    return wk_numel(tensor) <= MOST_VALUES ? tensor : wk_integer(1);
}

// The same values with other strides, or some of them repeated.
static wk_tensor *laid_out(wk_tensor *x) {
    const unsigned layout = wk_rank(x) ? take_below(8) : 0;
    if (layout == 5) return wk_transpose(wk_contiguous(wk_transpose(x, 0, -1)), 0, -1);
    if (layout == 6) return wk_select(wk_stack((wk_tensor *[]){x, x}, 2, -1), -1, 1);
    return layout == 7 && wk_numel(x) ? wk_expand(wk_narrow(x, take_flag() ? 0 : -1, 0, 1), wk_shape_of(x)) : x;
}

static wk_tensor *filled(wk_dtype dtype, wk_shape shape, int64_t limit) {
    static double values[MOST_VALUES];
    double count = 1;
    for (int axis = 0; axis < shape.rank && axis < WK_MAX_RANK; axis++) count *= (double)shape.sizes[axis];
    if (fabs(count) > MOST_VALUES) return wk_integer(1);

    const int64_t step = 1 + take_below(4);
    for (int64_t i = 0; i < (int64_t)count; i++)
        values[i] = limit > 0 ? (double)(i * step % limit) : limit ? (double)(i * step % 7) / 4 - 0.5 : 0;
    if (count > 0 && take_wildness())
        values[take_below(256) % (int)count] = limit < 0 ? take_real() : (int)take_integer();

    wk_tensor *wide = wk_from_data(wk_device_open("cpu"), WK_F64, shape, values);
    if (wk_dtype_is_quantized(dtype)) return wk_quantize(wk_cast(wide, WK_F32), dtype);

    wk_tensor *made = laid_out(wk_cast(wide, dtype));
    return dtype >= WK_F16 && take_flag() ? wk_requires_grad_(wk_detach(made), true) : made;
}

static wk_tensor *lettered(wk_dtype dtype, const char *letters, int64_t limit) {
    if (take_wildness()) return take_below(8) ? small_only(earlier_result()) : NULL;

    wk_shape shape = {0};
    for (; *letters; letters++) shape.sizes[shape.rank++] = *letters == '1' ? 1 : size_of(*letters);
    return filled(dtype, shape, limit);
}

wk_tensor *operand_of(wk_dtype dtype, const char *letters) {
    return lettered(dtype, letters, -1);
}

wk_tensor *operand(const char *letters) {
    return operand_of(now.dtype, letters);
}

wk_tensor *optional(const char *letters) {
    return take_flag() ? operand(letters) : NULL;
}

wk_tensor *indices(const char *letters, int64_t limit) {
    return lettered(take_flag() ? WK_I32 : WK_I64, letters, limit > 0 ? limit : 0);
}

wk_tensor *any_view(void) {
    static const char *const shapes[] = {"bc", "c", "abc", "", "a1c", "b1", "dabc", "e1d1a1bc"};
    if (take_flag()) return earlier_result();
    return operand_of(take_below(4) < 3 ? now.dtype : take_dtype(), shapes[take_below(COUNT_OF(shapes))]);
}

wk_tensor *any_tensor(void) {
    return small_only(any_view());
}
