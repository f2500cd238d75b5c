// GGUF's names for the ways of splitting text and for the special tokens. The patterns are those of the models' own
// tokenizer.json files, letter for letter, since a tokenizer is known by them when it is written.
#include "text/gguf.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define PLAIN_WORDS(digits) CONTRACTION "|" WORD_LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                                                    \
    WORD_LEAD UPPER "*" LOWER "+" ending "|" WORD_LEAD UPPER "+" LOWER "*" ending "|" digits                           \
                    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

const wk_gguf_split wk_gguf_splits[] = {
    {"gpt-2 phi-2 olmo mpt gigachat a.x-4.0 mellum trillion granite-docling", .patterns = {WK_GPT2_PATTERN}},
    {"smollm starcoder refact codeshell command-r exaone minerva-7b", .patterns = {"\\p{N}", WK_GPT2_PATTERN}},
    {"llama-bpe llama3 llama-v3 falcon3 midm-2.0", {PLAIN_WORDS("\\p{N}{1,3}")}, true, true},
    {"smaug-bpe dbrx", .patterns = {PLAIN_WORDS("\\p{N}{1,3}")}},
    {"qwen2 deepseek-r1-qwen stablelm2 megrez", .patterns = {WK_QWEN_PATTERN}},
    {"tekken pixtral", {CASED_WORDS("", "\\p{N}")}, true, true},
    {"gpt-4o llama4", .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {"deepseek-coder",
     .patterns = {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+", "\\p{N}"}},
    {0},
};

const wk_gguf_role wk_gguf_roles[] = {
    [WK_ROLE_START] = {"tokenizer.ggml.bos_token_id", WK_SPECIAL_START, 1},
    [WK_ROLE_END] = {"tokenizer.ggml.eos_token_id", WK_SPECIAL_END, 2},
    [WK_ROLE_UNKNOWN] = {"tokenizer.ggml.unknown_token_id", WK_SPECIAL_UNKNOWN, 0},
    {"tokenizer.ggml.padding_token_id", WK_SPECIAL_PADDING, -1},
    {"tokenizer.ggml.seperator_token_id", WK_SPECIAL_SEPARATOR, -1}, // as the format spells it
    {"tokenizer.ggml.mask_token_id", WK_SPECIAL_MASK, -1},
    {0},
};
