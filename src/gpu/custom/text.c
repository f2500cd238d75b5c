// Only the last function follows the user's source, and it has no name that a user's macro may have.
#include "gpu/custom/text.h"

#include <inttypes.h>

#include "gpu/ops.h"

static void write_run_heading(FILE *out, const wk_custom_signature *signature) {
    fputs("inline void __run(", out);
    for (int i = 0; i < signature->tensor_count; i++) fprintf(out, "device uchar *__%d, ", i);
    fputs("constant uchar *__bytes, constant long *__layouts, __Thread __place)", out);
}

// The simulator checks every access of a source with this pragma, against the ranges that it is told of here.
static void write_checks(FILE *out, const wk_custom_program *program, const wk_custom_signature *signature) {
    fputs("#pragma wick_sim checked\n#ifdef __SIM_CHECKED\n", out);
    for (int i = 0; i < signature->tensor_count; i++) {
        const bool written = i >= signature->input_count;
        fprintf(out, "    __sim::allow(%d, \"%s %d\", tensor_%d, block.extents[%d], %d);\n", i,
                written ? "output" : "input", written ? i - signature->input_count : i, i, i, written);
    }
    fprintf(out,
            "    __sim::allow(%d, \"threadgroup memory\", t.scratch, block.threadgroup_bytes, true);\n"
            "    __sim::allow(%d, \"the parameters\", &block, sizeof block, false);\n"
            "    __sim::start_checking(\"%s\", \"custom_prelude.metal\", %d);\n"
            "#endif\n",
            signature->tensor_count, signature->tensor_count + 1, program->name, signature->tensor_count + 2);
}

void wk_write_custom_text(FILE *out, const wk_custom_program *program, const wk_custom_signature *signature) {
    if (strstr(program->text, "thread_elements")) fputs("#define __WICK_APPLE_LAYOUT\n", out);
    fputs("#include \"custom_prelude.metal\"\n"
          "namespace __wick {\n"
          "typedef Thread __Thread;\n"
          "template <typename T> using __Tensor = Tensor<T>;\n",
          out);
    write_run_heading(out, signature);

    // The last array has room for the layouts too.
    const size_t parameter_bytes = wk_custom_padded((size_t)signature->parameter_bytes);
    fprintf(out, ";\n}\nstruct alignas(%d) " WK_CUSTOM_BLOCK " {\n    uint groups[3];\n    uint threadgroup_bytes;\n",
            WK_CUSTOM_ALIGNMENT);
    if (parameter_bytes > 0) fprintf(out, "    uchar parameters[%zu];\n", parameter_bytes);
    fprintf(out, "    long extents[%d];\n};\n", signature->tensor_count + 2 * signature->axes);

    fprintf(out, "inline void " WK_CUSTOM_PREFIX "%s(", program->name);
    for (int i = 0; i < signature->tensor_count; i++) fprintf(out, "device uchar *tensor_%d, ", i);
    fputs("constant " WK_CUSTOM_BLOCK " &block, Thread t) {\n", out);
    write_checks(out, program, signature);

    fputs("    __wick::__run(", out);
    for (int i = 0; i < signature->tensor_count; i++) fprintf(out, "tensor_%d, ", i);
    fprintf(out, "%s, block.extents + %d, __wick::__place(t, block.groups, %d, %d, %d));\n}\n",
            parameter_bytes > 0 ? "block.parameters" : "nullptr", signature->tensor_count, signature->threads[0],
            signature->threads[1], signature->threads[2]);
}

static void write_templates(FILE *out, const wk_custom_signature *signature) {
    for (int i = 0; i < signature->template_count; i++) {
        fputs(i == 0 ? "<" : ", ", out);
        if (signature->types[i] != WK_NO_DTYPE)
            fputs(wk_gpu_type((wk_dtype)signature->types[i]), out);
        else if (signature->values[i] == INT64_MIN) // which no literal can spell
            fprintf(out, "%" PRId64 " - 1", INT64_MIN + 1);
        else
            fprintf(out, "%" PRId64, signature->values[i]);
    }
    if (signature->template_count > 0) fputs(">", out);
}

// Pointers have their tensors' types, so the compiler deduces template arguments from them and refuses a wrong dtype.
void wk_write_custom_foreign_text(FILE *out, const wk_custom_program *program, const wk_custom_signature *signature) {
    // ptxas leaves a user's line out of its table if the call that leads there has the same number.
    fprintf(out, "namespace __wick { namespace __user {\n%s\n\n#line 1000000 \"launch.metal\"\n}\n", program->text);
    write_run_heading(out, signature);
    fprintf(out, " {\n    __user::%s", program->name);
    write_templates(out, signature);
    fputs("(\n", out);

    for (int i = 0, layout = 0; i < signature->tensor_count; layout += 2 * signature->ranks[i++]) {
        const char *qualifier = i < signature->input_count ? "const " : "";
        const char *type = wk_gpu_type((wk_dtype)signature->dtypes[i]);
        if (program->strided) fprintf(out, "__Tensor<%s%s>{", qualifier, type);
        fprintf(out, "(device %s%s *)__%d", qualifier, type, i);
        if (program->strided) fprintf(out, ", %d, __layouts + %d}", signature->ranks[i], layout);
        fputs(",\n", out);
    }
    if (signature->parameter_bytes > 0) fprintf(out, "__parameters<%d>{__bytes},\n", signature->parameter_bytes);
    fputs("__place);\n}\n}\n", out);
}
