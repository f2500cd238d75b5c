// The readers in the table of families. Each fills a new tokenizer from the vocabulary at the reader's path.
#ifndef WICK_TEXT_FAMILIES_H
#define WICK_TEXT_FAMILIES_H

#include "text/settings.h"

typedef void wk_family_reader(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer);

// From vocab.txt, or from vocab.json and merges.txt.
wk_family_reader wk_read_bert_files, wk_read_gpt2_files, wk_read_roberta_files, wk_read_qwen_files;

// From a SentencePiece model.
wk_family_reader wk_read_deberta_files, wk_read_xlm_roberta_files, wk_read_t5_files, wk_read_siglip_files,
    wk_read_llama_files;

// A true or false of tokenizer_config.json.
bool wk_family_flag(wk_tokenizer_settings *settings, const char *key, bool otherwise);

// Frames texts by a shape of frame.h, with the tokens that have two jobs.
void wk_family_frame(wk_tokenizer_settings *settings, const char *shape, wk_special_token start, wk_special_token end,
                     wk_tokenizer *tokenizer);

// The same for a decoder, where add_bos_token and add_eos_token decide.
void wk_family_frame_as_asked(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer);

#endif
