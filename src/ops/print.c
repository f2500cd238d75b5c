// Tensors as text, in the layout of NumPy's str().
#include <math.h>
#include <stdio.h>

#include <wick/quantize.h>
#include <wick/shapes.h>

#include "core/array.h"
#include "core/capture.h"
#include "core/memory_stream.h"
#include "core/number.h"
#include "ops/operands.h"

enum {
    LINE_WIDTH = 75,
    SHOWN_IN_FULL = 1000, // elements
    EDGE_ITEMS = 3,
    MAX_DECIMALS = 8,
    ROUND_TRIP_DECIMALS = 24, // enough for any f64 in either notation, within the range that each is used for
    WORD_BYTES = 64,
};

typedef struct word {
    char text[WORD_BYTES];
} word;

typedef struct printer {
    FILE *out;
    wk_dtype dtype;
    wk_shape shape;  // of the values shown
    unsigned elided; // a bit for each axis whose middle is left out
    int64_t count;
    union { // by the dtype
        void *values;
        int64_t *integers;
        double *floats;
    };
    int64_t next;

    bool scientific;
    int decimals; // the most that any element has
    int exponent_digits;
    int width; // of every element
} printer;

static bool is_float(wk_dtype dtype) {
    return dtype == WK_F64 || WK_FLOATS >> dtype & 1;
}

static double rounded_to(wk_dtype dtype, double value) {
    if (dtype == WK_F16) return wk_f16_to_float(wk_float_to_f16((float)value));
    if (dtype == WK_BF16) return wk_bf16_to_float(wk_float_to_bf16((float)value));
    return dtype == WK_F32 ? (float)value : value;
}

// Where a dtype's digits no longer reach the decimal point.
static double scientific_from(wk_dtype dtype, double for_f64) {
    return dtype == WK_F16 ? 1e3 : dtype == WK_F64 ? for_f64 : 1e6;
}

// The number with its decimal point always there, as the locale writes it.
static word with_decimals(double value, bool scientific, int decimals) {
    word result;
    snprintf(result.text, sizeof result.text, scientific ? "%#.*e" : "%#.*f", decimals, value);
    return result;
}

// The fewest decimals, up to `limit`, that tell `value` from its neighbours in the dtype.
static int decimals_needed(wk_dtype dtype, double value, bool scientific, int limit) {
    for (int decimals = 0; decimals < limit; decimals++)
        if (rounded_to(dtype, strtod(with_decimals(value, scientific, decimals).text, NULL)) == value) return decimals;

    const word longest = with_decimals(value, scientific, limit);
    size_t end = strcspn(longest.text, "e");
    while (limit > 0 && longest.text[--end] == '0') limit--;
    return limit;
}

static int whole_digits(const word *number) {
    return (int)strspn(number->text, "-0123456789");
}

static word special_word(double value) {
    return isnan(value) ? (word){"nan"} : value > 0 ? (word){"inf"} : (word){"-inf"};
}

// One finite element, padded on the right to the common form.
static word finite_word(const printer *print, double value) {
    const int decimals =
        print->scientific ? print->decimals : decimals_needed(print->dtype, value, false, MAX_DECIMALS);
    const word number = with_decimals(value, print->scientific, decimals);
    const char *end = number.text + strcspn(number.text, "e");

    word result;
    const int length =
        snprintf(result.text, WORD_BYTES, "%.*s.%.*s", whole_digits(&number), number.text, decimals, end - decimals);
    if (print->scientific)
        snprintf(result.text + length, WORD_BYTES - (size_t)length, "e%c%0*ld", end[1], print->exponent_digits,
                 strtol(end + 2, NULL, 10));
    else
        snprintf(result.text + length, WORD_BYTES - (size_t)length, "%*s", print->decimals - decimals, "");
    return result;
}

static word element_word(const printer *print, int64_t index) {
    if (is_float(print->dtype))
        return isfinite(print->floats[index]) ? finite_word(print, print->floats[index])
                                              : special_word(print->floats[index]);
    if (print->dtype == WK_BOOL) return print->integers[index] ? (word){"True"} : (word){"False"};

    word result;
    snprintf(result.text, sizeof result.text, "%" PRId64, print->integers[index]);
    return result;
}

static void choose_notation(printer *print) {
    double largest = 0;
    double smallest = INFINITY;
    for (int64_t i = 0; i < print->count; i++) {
        if (!isfinite(print->floats[i]) || print->floats[i] == 0) continue;
        largest = fmax(largest, fabs(print->floats[i]));
        smallest = fmin(smallest, fabs(print->floats[i]));
    }
    print->scientific = largest >= scientific_from(print->dtype, 1e8) || smallest < rounded_to(print->dtype, 1e-4) ||
                        rounded_to(print->dtype, largest / smallest) > 1000;
    print->exponent_digits = largest >= 1e100 || smallest < 1e-99 ? 3 : 2;

    for (int64_t i = 0; i < print->count; i++) {
        if (!isfinite(print->floats[i])) continue;
        const int decimals = decimals_needed(print->dtype, print->floats[i], print->scientific, MAX_DECIMALS);
        if (decimals > print->decimals) print->decimals = decimals;
    }
}

static void choose_width(printer *print) {
    print->width = print->dtype == WK_BOOL ? (int)strlen("False") : 0;
    for (int64_t i = 0; i < print->count; i++) {
        const int width = (int)strlen(element_word(print, i).text);
        if (width > print->width) print->width = width;
    }
}

// A lone float follows Python's rules: all its digits, and "1.0" or "1e-05" rather than "1." or "1.e-05".
static void print_scalar(printer *print) {
    const double value = is_float(print->dtype) ? print->floats[0] : 0;
    if (!is_float(print->dtype) || !isfinite(value)) {
        fputs(element_word(print, 0).text, print->out);
        return;
    }

    const bool scientific = value != 0 && (fabs(value) < 1e-4 || fabs(value) >= scientific_from(print->dtype, 1e16));
    int decimals = decimals_needed(print->dtype, value, scientific, ROUND_TRIP_DECIMALS);
    if (decimals == 0 && !scientific) decimals = 1;

    const word number = with_decimals(value, scientific, decimals);
    const char *end = number.text + strcspn(number.text, "e");
    fprintf(print->out, "%.*s%s%s", whole_digits(&number), number.text, decimals > 0 ? "." : "", end - decimals);
}

// Spaces are held back until something follows them on the line, so that no line ends in one.
typedef struct line {
    int column;
    int held_spaces;
} line;

static void print_word(const printer *print, line *current, const char *text, int width) {
    const int indent = print->shape.rank;
    if (current->column > indent && current->column + 1 + width > LINE_WIDTH - indent) {
        fputc('\n', print->out);
        *current = (line){.column = indent, .held_spaces = indent};
    } else if (current->column > indent) {
        current->column++;
        current->held_spaces++;
    }

    const int length = (int)strlen(text);
    const int visible = (int)strcspn(text, " ");
    fprintf(print->out, "%*s%.*s", current->held_spaces + width - length, "", visible, text);
    current->held_spaces = length - visible;
    current->column += width;
}

static void print_row(printer *print) {
    const int axis = print->shape.rank - 1;
    line current = {.column = print->shape.rank};

    for (int64_t i = 0; i < print->shape.sizes[axis]; i++) {
        if (i == EDGE_ITEMS && print->elided >> axis & 1) print_word(print, &current, "...", 3);
        print_word(print, &current, element_word(print, print->next++).text, print->width);
    }
    fprintf(print->out, "%*s", current.held_spaces, "");
}

static void print_gap(const printer *print, int axis) {
    for (int inner = axis + 1; inner < print->shape.rank; inner++) fputc('\n', print->out);
    fprintf(print->out, "%*s", axis + 1, "");
}

static void print_axis(printer *print, int axis) {
    fputc('[', print->out);
    if (axis == print->shape.rank - 1) print_row(print);

    for (int64_t i = 0; axis < print->shape.rank - 1 && i < print->shape.sizes[axis]; i++) {
        if (i > 0) print_gap(print, axis);
        if (i == EDGE_ITEMS && print->elided >> axis & 1) {
            fputs("...", print->out);
            print_gap(print, axis);
        }
        print_axis(print, axis + 1);
    }
    fputc(']', print->out);
}

static wk_status copy_edges(wk_tensor *shown, wk_tensor *x, unsigned elided, int axis);

// Along the blocks, only the first and the last are dequantized if the middle is left out.
static wk_status copy_block_edges(wk_tensor *shown, wk_tensor *x, unsigned elided, int axis) {
    const int64_t block = wk_dtype_block_size(wk_dtype_of(x));
    if (!(elided >> axis & 1)) return copy_edges(shown, wk_dequantize(x, WK_F32), elided, axis);

    wk_tensor *ends[] = {wk_dequantize(wk_narrow(x, axis, 0, block), WK_F32),
                         wk_dequantize(wk_narrow(x, axis, -block, block), WK_F32)};
    wk_tensor *both = wk_cat(ends, 2, axis);
    return wk_check(both) == WK_OK ? copy_edges(shown, both, elided, axis) : wk_last_status();
}

// Copies the parts of `x` that are shown, from `axis` inward, so that a huge tensor is never read in full.
static wk_status copy_edges(wk_tensor *shown, wk_tensor *x, unsigned elided, int axis) {
    if (wk_is_quantized(wk_dtype_of(x)) && axis == wk_block_axis(&x->view))
        return copy_block_edges(shown, x, elided, axis);
    if (axis == wk_rank(x)) return wk_check(wk_copy_(shown, x));
    if (!(elided >> axis & 1)) return copy_edges(shown, x, elided, axis + 1);

    wk_status status = WK_OK;
    for (int64_t start = 0; status == WK_OK && start >= -EDGE_ITEMS; start -= EDGE_ITEMS) {
        wk_tensor *part = wk_narrow(x, axis, start, EDGE_ITEMS);
        status = wk_check(part);
        if (status == WK_OK) status = copy_edges(wk_narrow(shown, axis, start, EDGE_ITEMS), part, elided, axis + 1);
    }
    return status;
}

// The shown values as f64 or i64, on the CPU.
static wk_tensor *fetch(printer *print, wk_tensor *x) {
    print->shape = wk_shape_of(x);
    for (int axis = 0; wk_numel(x) > SHOWN_IN_FULL && axis < wk_rank(x); axis++) {
        if (wk_size(x, axis) <= (int64_t)2 * EDGE_ITEMS) continue;
        print->elided |= 1U << axis;
        print->shape.sizes[axis] = (int64_t)2 * EDGE_ITEMS;
    }

    wk_tensor *shown = wk_empty(wk_device_open("cpu"), is_float(print->dtype) ? WK_F64 : WK_I64, print->shape);
    return copy_edges(shown, x, print->elided, 0) == WK_OK ? shown : wk_error_tensor();
}

static char *render(printer *print, const wk_tensor *shown) {
    wk_memory_stream stream = {0};
    print->out = wk_memory_stream_open(&stream);
    if (!print->out) return NULL;

    print->count = wk_numel(shown);
    print->values = shown->view.storage->buffer.handle;

    if (print->count == 0) {
        fputs("[]", print->out);
    } else if (print->shape.rank == 0) {
        print_scalar(print);
    } else {
        if (is_float(print->dtype)) choose_notation(print);
        choose_width(print);
        print_axis(print, 0);
    }

    return wk_memory_stream_close(&stream);
}

char *wk_to_string(wk_tensor *tensor) {
    if (wk_check_any_operand("wk_to_string", tensor) != WK_OK) return NULL;
    if (wk_check_accessible("wk_to_string", tensor->view.storage) != WK_OK) return NULL;

    const wk_scope scope = wk_scope_begin();
    printer print = {.dtype = wk_is_quantized(wk_dtype_of(tensor)) ? WK_F32 : wk_dtype_of(tensor)};
    wk_tensor *shown = fetch(&print, tensor);

    char *text = NULL;
    if (wk_check(shown) == WK_OK) {
        text = render(&print, shown);
        if (!text) wk_fail_host_memory();
    }
    wk_scope_end(scope);
    return text;
}
