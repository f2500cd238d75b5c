// Writing a chain's kernel over kernels/chain.metal. It is bound by memory, so as in the single ops' kernel a thread
// asks for all its inputs, with no branch among the loads, before it computes.
#include "gpu/chain_source.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/memory_stream.h"
#include "gpu/ops.h"

typedef struct writer {
    FILE *out;
    const wk_chain_recipe *recipe;
    int next_word;
} writer;

static const char *type_of(int dtype) {
    return wk_gpu_type(dtype == WK_BOOL ? WK_U8 : (wk_dtype)dtype);
}

static int operand_count(const wk_chain_recipe *recipe) {
    return recipe->input_count + recipe->output_count;
}

static int word_count(const wk_chain_recipe *recipe) {
    int count = WK_CHAIN_SIZES + recipe->rank;
    for (int i = 0; i < operand_count(recipe); i++) count += __builtin_popcount(recipe->operands[i].axes);
    for (const wk_chain_step *step = recipe->steps; step < recipe->steps + recipe->step_count; step++)
        for (int i = 0; i < step->arity; i++) count += step->operands[i] == WK_CHAIN_BY_VALUE;
    return count;
}

static void write_head(const writer *text) {
    const wk_chain_recipe *recipe = text->recipe;
    fprintf(text->out, "#include \"%s\"\n\nstruct Words { ulong at[%d]; };\n\nvoid chain(",
            recipe->has_pairs ? "chain.cu" : "chain.metal", word_count(recipe));
    for (int i = 0; i < operand_count(recipe); i++)
        fprintf(text->out, "device %s%s *memory%d, ", i < recipe->input_count ? "const " : "",
                type_of(recipe->operands[i].dtype), i);

    fprintf(text->out,
            "constant Words &p, Thread t) {\n"
            "    typedef %s Index;\n"
            "    enum { WIDTH = %d, CHUNKS = %d };\n"
            "    const Index count = Index(p.at[%d]);\n"
            "    const Index first = Index(t.group) * (CHUNKS * t.count) + t.index;\n"
            "    if (first >= count) return;\n\n",
            recipe->has_wide_indices ? "ulong" : "uint", recipe->width, recipe->chunks, WK_CHAIN_COUNT);
    for (int i = 0; i < operand_count(recipe); i++) {
        if (i < recipe->input_count)
            fprintf(text->out, "    Chunk<%s, WIDTH> loaded%d[CHUNKS];\n", type_of(recipe->operands[i].dtype), i);
        else
            fprintf(text->out, "    Index offset%d[CHUNKS];\n", i);
    }
}

// A chunk past the end reads the first one's inputs again.
static void write_indices(const writer *text) {
    fputs("        Index rest = first + chunk * t.count < count ? first + chunk * t.count : first;\n", text->out);
    for (int axis = text->recipe->rank - 1; axis > 0; axis--)
        fprintf(text->out, "        Index i%d = rest %% Index(p.at[%d]);\n        rest /= Index(p.at[%d]);\n", axis,
                WK_CHAIN_SIZES + axis, WK_CHAIN_SIZES + axis);

    const int last = text->recipe->rank - 1;
    fprintf(text->out, "        Index i0 = rest;\n        i%d = Index(p.at[%d]) + i%d * WIDTH;\n", last,
            WK_CHAIN_FIRST_COLUMN, last);
}

static void write_offset(writer *text, wk_chain_operand operand) {
    if (operand.mode == WK_CHAIN_CHUNKED)
        fprintf(text->out, "(i%d", text->recipe->rank - 1);
    else
        fputs("(Index(0)", text->out);

    for (int axis = 0; axis < text->recipe->rank; axis++)
        if (operand.axes >> axis & 1) fprintf(text->out, " + i%d * Index(p.at[%d])", axis, text->next_word++);
    fputs(")", text->out);
}

static void write_loads(writer *text) {
    static const char *const readers[] = {[WK_CHAIN_CHUNKED] = "load<WIDTH>(",
                                          [WK_CHAIN_REPEATED] = "repeated<WIDTH>(*(",
                                          [WK_CHAIN_STRIDED] = "gather<WIDTH>("};

    fputs("#pragma unroll\n    for (uint chunk = 0; chunk < CHUNKS; chunk++) {\n", text->out);
    write_indices(text);
    for (int i = 0; i < operand_count(text->recipe); i++) {
        const wk_chain_operand operand = text->recipe->operands[i];
        const bool is_input = i < text->recipe->input_count;
        if (is_input)
            fprintf(text->out, "        loaded%d[chunk] = %smemory%d + ", i, readers[operand.mode], i);
        else
            fprintf(text->out, "        offset%d[chunk] = ", i);

        write_offset(text, operand);
        if (is_input && operand.mode == WK_CHAIN_STRIDED) fprintf(text->out, ", Index(p.at[%d])", text->next_word - 1);
        fputs(!is_input ? ";\n" : operand.mode == WK_CHAIN_REPEATED ? "));\n" : ");\n", text->out);
    }
    fputs("    }\n\n", text->out);
}

static void write_constant(writer *text, int dtype) {
    fprintf(text->out, "repeated<WIDTH>(as_type<%s>(%s(p.at[%d])))", type_of(dtype), wk_gpu_bits_type((wk_dtype)dtype),
            text->next_word++);
}

// A term of a sum has been rounded to the dtype already. In that type, it can be added to pairs.
static void write_value(writer *text, const wk_chain_step *step) {
    const bool is_term = step->op == WK_OP_ADD || step->op == WK_OP_SUB;
    if (is_term) fprintf(text->out, "rounded(As<%s>(), ", type_of(step->dtype));
    write_constant(text, WK_FLOATS >> step->dtype & 1 ? WK_F32 : step->dtype == WK_F64 ? WK_F64 : WK_I64);
    if (is_term) fputs(")", text->out);
}

static void write_step(writer *text, const wk_chain_step *step) {
    if (step->op == WK_OP_FILL) {
        write_constant(text, step->result);
        return;
    }
    if (step->op == WK_OP_COPY && step->dtype == step->result) {
        fprintf(text->out, "v%d", step->operands[0]);
        return;
    }

    if (step->op == WK_OP_COPY && step->result == WK_BOOL)
        fputs("apply(to_truth(), As<uchar>()", text->out);
    else
        fprintf(text->out, "apply(op_%s(), As<%s>()", wk_op_table[step->op].name, type_of(step->result));
    for (int i = 0; i < step->arity; i++) {
        fputs(", ", text->out);
        if (step->operands[i] == WK_CHAIN_BY_VALUE)
            write_value(text, step);
        else
            fprintf(text->out, "v%d", step->operands[i]);
    }
    fputs(")", text->out);
}

// Whether a step may end in a product that no conversion rounds, and has others after it.
static bool may_contract(const wk_chain_recipe *recipe, int index) {
    const wk_chain_step *step = &recipe->steps[index];
    if (step->op == WK_OP_ADD || step->op == WK_OP_SUB || step->op == WK_OP_COPY || step->op == WK_OP_FILL)
        return false;
    return (step->result == WK_F32 || step->result == WK_F64) && index < recipe->step_count - 1;
}

static void write_steps(writer *text) {
    const wk_chain_recipe *recipe = text->recipe;
    fputs("#pragma unroll\n"
          "    for (uint chunk = 0; chunk < CHUNKS; chunk++) {\n"
          "        if (first + chunk * t.count >= count) return;\n\n",
          text->out);
    for (int i = 0; i < recipe->input_count; i++)
        fprintf(text->out, "        const auto v%d = loaded%d[chunk];\n", i, i);

    for (int i = 0; i < recipe->step_count; i++) {
        fprintf(text->out, "        const auto v%d = %s", WK_CHAIN_INPUTS + i,
                may_contract(recipe, i) ? "sealed(" : "");
        write_step(text, &recipe->steps[i]);
        if (may_contract(recipe, i)) fprintf(text->out, ", p.at[%d])", WK_CHAIN_ZERO);
        fputs(";\n", text->out);
    }

    for (int i = recipe->input_count; i < operand_count(recipe); i++)
        fprintf(text->out, "        store(memory%d + offset%d[chunk], v%d);\n", i, i,
                recipe->stored[i - recipe->input_count]);
    fputs("    }\n}\n", text->out);
}

char *wk_chain_source(const wk_chain_recipe *recipe) {
    wk_memory_stream stream = {0};
    writer text = {wk_memory_stream_open(&stream), recipe, WK_CHAIN_SIZES + recipe->rank};
    if (!text.out) return NULL;

    write_head(&text);
    write_loads(&text);
    write_steps(&text);
    return wk_memory_stream_close(&stream);
}
