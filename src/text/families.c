// The families of tokenizer that Wick can make without a tokenizer.json, as transformers' classes make them.
#include "text/families.h"

// The tokens are in the order unknown, padding, start, end, class, separator, mask.
#define FAIRSEQ_TOKENS "<unk>", "<pad>", "<s>", "</s>", "<s>", "</s>", "<mask>"
#define END_OF_TEXT "<|endoftext|>"

const wk_family wk_families[] = {
    {.names = "BertTokenizer DistilBertTokenizer ElectraTokenizer bert distilbert electra",
     .file = "vocab.txt",
     .read = wk_read_bert_files,
     .tokens = {"[UNK]", "[PAD]", NULL, NULL, "[CLS]", "[SEP]", "[MASK]"}},
    {.names = "DebertaV2Tokenizer deberta-v2",
     .file = "spm.model",
     .read = wk_read_deberta_files,
     .tokens = {"[UNK]", "[PAD]", "[CLS]", "[SEP]", "[CLS]", "[SEP]", "[MASK]"}},
    {.names = "XLMRobertaTokenizer xlm-roberta",
     .file = "sentencepiece.bpe.model",
     .read = wk_read_xlm_roberta_files,
     .tokens = {FAIRSEQ_TOKENS},
     .needs_name = true},
    {.names = "T5Tokenizer t5 mt5",
     .file = "spiece.model",
     .read = wk_read_t5_files,
     .tokens = {"<unk>", "<pad>", NULL, "</s>"},
     .needs_name = true},
    {.names = "SiglipTokenizer siglip siglip_text_model",
     .file = "spiece.model",
     .read = wk_read_siglip_files,
     .tokens = {"<unk>", "</s>", NULL, "</s>"},
     .max_length = 64,
     .prefers_file = true,
     .needs_name = true},
    {.names = "LlamaTokenizer",
     .file = "tokenizer.model",
     .read = wk_read_llama_files,
     .tokens = {"<unk>", NULL, "<s>", "</s>"},
     .pads_left = true,
     .needs_name = true},
    {.names = "GPT2Tokenizer CodeGenTokenizer gpt2 codegen phi",
     .file = "vocab.json",
     .read = wk_read_gpt2_files,
     .tokens = {END_OF_TEXT, NULL, END_OF_TEXT, END_OF_TEXT},
     .needs_name = true},
    {.names = "RobertaTokenizer BartTokenizer roberta bart",
     .file = "vocab.json",
     .read = wk_read_roberta_files,
     .tokens = {FAIRSEQ_TOKENS},
     .needs_name = true},
    {.names = "Qwen2Tokenizer qwen2 qwen3",
     .file = "vocab.json",
     .read = wk_read_qwen_files,
     .tokens = {END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
     .needs_name = true},
    {0},
};

bool wk_family_flag(wk_tokenizer_settings *settings, const char *key, bool otherwise) {
    return wk_reader_flag(&settings->reader, settings->config, key, otherwise);
}

static int32_t id_of(const wk_tokenizer_settings *settings, wk_special_token job, const wk_tokenizer *tokenizer) {
    const wk_span text = wk_special_spelling(settings, job);
    return text.length && settings->reader.status == WK_OK ? wk_token_to_id(tokenizer, text.data, text.length) : -1;
}

void wk_family_frame(wk_tokenizer_settings *settings, const char *shape, wk_special_token start, wk_special_token end,
                     wk_tokenizer *tokenizer) {
    wk_reader_check(&settings->reader, wk_frame_set(&tokenizer->frame, shape, id_of(settings, start, tokenizer),
                                                    id_of(settings, end, tokenizer)));
}

void wk_family_frame_as_asked(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    const bool starts = wk_family_flag(settings, "add_bos_token", false);
    const bool ends = wk_family_flag(settings, "add_eos_token", false);
    wk_reader_check(&settings->reader, wk_frame_set(&tokenizer->frame, WK_FRAME_EACH,
                                                    starts ? id_of(settings, WK_SPECIAL_START, tokenizer) : -1,
                                                    ends ? id_of(settings, WK_SPECIAL_END, tokenizer) : -1));
}
