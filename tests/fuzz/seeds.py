"""Small, valid inputs for each fuzz target, written by the peers. fuzz.h says how files become one input."""

import io
import json
import pickle
import pickletools
import random
import zipfile
from collections import OrderedDict
from pathlib import Path

import encoder_api
import gguf_files
import numpy as np
import safetensors.torch
import test_chat
import test_encoders
import test_gguf_reading
import test_models
import test_moondream
import torch
from sentencepiece import SentencePieceTrainer, sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

FIXTURES = Path(__file__).parents[1] / "formats/fixtures"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
SHAPES = [(), (3,), (2, 0), (2, 1, 3)]
PIECES = ["<unk>", "<s>", "</s>", *"▁abĠé中", "ab", "▁a", "▁ab", "##b", "<0xC3>", "<0xA9>"]
MERGES = [("a", "b"), ("▁", "a"), ("▁a", "b")]
TINY = {
    "vocab_size": len(PIECES),
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 16,
    "head_dim": 4,
    "layer_types": ["sliding_attention"],
    "n_embd": 8,
    "n_inner": 8,
    "n_layer": 1,
    "n_head": 2,
    "n_positions": 16,
    "dim": 8,
    "hidden_dim": 8,
    "n_layers": 1,
    "n_heads": 2,
}


def as_bytes(contents):
    if isinstance(contents, dict | list):
        contents = json.dumps(contents, ensure_ascii=False)
    return contents.encode() if isinstance(contents, str) else contents


def folder(main, others=None):
    return as_bytes(main) + b"".join(f"\n==> {name}\n".encode() + as_bytes(c) for name, c in (others or {}).items())


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def shrunk(config):
    return {key: TINY.get(key, value) if value else value for key, value in config.items()}


def some_tensors(*dtypes):
    return {f"{name}.{i}": torch.ones(SHAPES[i]).to(getattr(torch, name)) for name in dtypes for i in range(4)}


def safetensors_seeds(scratch):
    for name in DTYPES:
        yield safetensors.torch.save(some_tensors(name), {"format": "pt", "é": name})
    yield safetensors.torch.save(some_tensors("float8_e4m3fn", "int8"))

    index = {"metadata": {"total_size": 8}, "weight_map": {"a": "model.safetensors", "b": "shard.safetensors"}}
    first, second = (safetensors.torch.save({name: torch.ones(1)}) for name in "ab")
    yield folder(first, {"shard.safetensors": second, "model.safetensors.index.json": index})


def zipped_again(archive, method):
    def write(stream):
        with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(stream, "w", method) as new:
            for name in old.namelist():
                if name.endswith("data.pkl") or "/data/" in name or name.endswith("byteorder"):
                    new.writestr(name, old.read(name))

    return written(write)


def with_wide_integers(file):
    """Gives each small integer in the older form's five pickles eight bytes, which can change into any number."""
    stream = io.BytesIO(file)
    steps = [step for _ in range(5) for step in pickletools.genops(stream)]
    for code, value, at in reversed(steps):
        if code.name == "BININT1":
            file = file[:at] + pickle.LONG1 + b"\x08" + value.to_bytes(8, "little") + file[at + 2 :]
    return file


def pickle_seeds(scratch):
    base = torch.arange(6.0).reshape(2, 3)
    states = [
        base,
        OrderedDict(a=torch.nn.Parameter(base), b=base.T[1:], c=base[0, :1].expand(2, 2)),
        {"more": [b"\xff", {1.5}, None, True, (1, 2**70, -300), "é"], 3: (base.bfloat16(), base.bool())},
        {"layer": torch.nn.BatchNorm1d(1).state_dict(), "size": base.shape},
        {"wide": base.to(torch.uint32), "kind": torch.float16, "place": torch.device("cpu")},
    ]
    for state in states:
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            for zipped in (False, True):
                settings = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
                file = written(lambda stream: torch.save(state, stream, **settings))  # noqa: B023
                yield file if zipped or protocol > 2 else with_wide_integers(file)

    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield zipped_again(written(lambda stream: torch.save(states[1], stream)), method)


def npy_seeds(scratch):
    arrays = [np.ones(SHAPES[i % 4], code) for i, code in enumerate("? u1 i1 >i2 i4 u4 >i8 f2 >f4 f8 c8 U2".split())]
    arrays += [np.ones((2, 3), "f4", order="F"), np.zeros(2, [("a", "i4"), ("b", "f4", (2,))])]
    for index, array in enumerate(arrays):
        yield written(lambda stream: np.lib.format.write_array(stream, array, (1 + index % 3, 0)))  # noqa: B023
    yield written(lambda stream: np.savez(stream, arrays[3], b=arrays[12]))
    yield written(lambda stream: np.savez_compressed(stream, arrays[0], b=arrays[7]))


def trained_pieces(scratch, kind="unigram", **settings):
    """With a map of characters that is a few rules, and not all of NFKC."""
    (scratch / "rules.tsv").write_text("FB01\t66 69\n65 301\tE9\nD\t\nA\t20\n")
    settings |= {"model_type": kind, "normalization_rule_tsv": str(scratch / "rules.tsv"), "minloglevel": 2}
    settings |= {"vocab_size": 280 if settings.get("byte_fallback") else 24, "hard_vocab_limit": False}
    lines = ["ab ab a b, it's 12 é 中"] * 3
    return written(lambda to: SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=to, **settings))


def spm_seeds(scratch):
    unigram = trained_pieces(scratch, user_defined_symbols=["[MASK]"], control_symbols=["[CLS]"])
    for name in ("DebertaV2", "XLMRoberta", "T5", "Siglip"):
        for settings in ({"extra_ids": 2}, {"do_lower_case": True, "split_by_punct": True, "extra_ids": 0}):
            yield folder(unigram, {"tokenizer_config.json": {"tokenizer_class": f"{name}Tokenizer", **settings}})
    for byte_fallback in (False, True):
        settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": byte_fallback}
        yield folder(trained_pieces(scratch, "bpe", byte_fallback=byte_fallback), {"tokenizer_config.json": settings})


def vocabulary():
    return {piece: index for index, piece in enumerate(PIECES)}


def small_tokenizer(model=None, normalizer=None, pre_tokenizer=None, processor=None, decoder=None):
    tokenizer = Tokenizer(model or models.BPE(vocabulary(), MERGES, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor, tokenizer.decoder = processor, decoder
    return tokenizer


def tokenizer_parts(scratch):
    rules = sentencepiece_model_pb2.ModelProto.FromString(trained_pieces(scratch)).normalizer_spec.precompiled_charsmap
    n, p, d = normalizers, pre_tokenizers, decoders
    ends = ("</s>", 2), ("<s>", 1)
    template = processors.TemplateProcessing("<s> $A", "$A </s> $B:1", ends)
    return [
        [
            models.BPE(vocabulary(), MERGES, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
            models.BPE(vocabulary(), MERGES, ignore_merges=True),
            models.Unigram([(piece, -1.5) for piece in PIECES], 0, True),
            models.WordPiece(vocabulary(), unk_token="<unk>"),
            models.WordLevel(vocabulary(), unk_token="<unk>"),
        ],
        [
            *(None, n.NFC(), n.NFKD(), n.BertNormalizer(), n.Nmt(), n.Precompiled(rules)),
            n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
            n.Sequence([n.NFD(), n.StripAccents(), n.Lowercase(), n.Strip(), n.Replace(Regex(" {2,}"), "")]),
        ],
        [
            *(None, p.ByteLevel(), p.Metaspace(), p.BertPreTokenizer(), p.Whitespace(), p.CharDelimiterSplit(",")),
            p.Sequence([p.Split(Regex(r"\p{L}+|\s+(?!\S)"), "isolated"), p.ByteLevel(False, use_regex=False)]),
            p.Sequence([p.WhitespaceSplit(), p.Punctuation("contiguous"), p.Digits(True)]),
            p.Sequence([p.Split("a", "merged_with_next", True), p.Metaspace(prepend_scheme="first", split=False)]),
        ],
        [
            *(None, processors.BertProcessing(*ends), processors.RobertaProcessing(*ends)),
            processors.Sequence([processors.ByteLevel(), template]),
        ],
        [
            *(None, d.ByteLevel(), d.Metaspace(), d.WordPiece()),
            d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)]),
        ],
    ]


def tokenizer_seeds(scratch):
    generator = random.Random(0)
    parts = tokenizer_parts(scratch)
    for _ in range(40):
        tokenizer = small_tokenizer(*map(generator.choice, parts))
        tokenizer.add_special_tokens(["<s>", AddedToken("[MASK]", lstrip=True, rstrip=True)])
        tokenizer.add_tokens([AddedToken("Ab", single_word=True)])
        yield as_bytes(tokenizer.to_str())

    tokenizer.enable_padding(direction="left", pad_token="<s>")
    tokenizer.enable_truncation(8)
    settings = {"model_max_length": 9, "padding_side": "left", "unk_token": "<unk>", "bos_token": {"content": "<s>"}}
    yield folder(tokenizer.to_str(), {"tokenizer_config.json": settings})

    extras = {"special_tokens_map.json": {"additional_special_tokens": ["<x>"]}, "added_tokens.json": {"Ab": 30}}
    words = "\n".join(["[UNK]", "[CLS]", "[SEP]", *PIECES])
    yield folder("", {"vocab.txt": words, "tokenizer_config.json": {"do_lower_case": True}, **extras})
    for name in ("GPT2", "Roberta", "Qwen2"):
        added = {"added_tokens_decoder": {"1": {"content": "<s>", "special": True}}, "add_prefix_space": True}
        config = {"tokenizer_class": f"{name}Tokenizer", **settings, **added}
        merges = "\n".join(["#version: 0.2", *map(" ".join, MERGES)])
        yield folder("", {"vocab.json": vocabulary(), "merges.txt": merges, "tokenizer_config.json": config})


def jinja_seeds(scratch):
    config = {"tokenizer_config.json": {"bos_token": "<s>", "eos_token": {"content": "</s>"}}}
    for path in test_chat.TEMPLATES:
        yield folder(path.read_bytes(), config)

    generator = random.Random(0)
    start = "{% set ns = namespace(v=1) %}{% set x = 'p' %}{% set y = 2 %}"
    for _ in range(100):
        yield folder(start + "{{ " + test_chat.random_expression(generator, 2) + " }}", config)
    for _ in range(20):
        yield folder(start + test_chat.random_statements(generator, 2), config)


def language_models(scratch, *names):
    for name in names:
        yield test_models.make_model(scratch, shrunk(test_models.CONFIGS[name] | {"n_inner": 8}))


def rare_settings():
    tokens = {"add_bos_token": True, "add_eos_token": True, "add_space_prefix": False, "eos_token_ids": [1, 2]}
    tokens |= {"eot_token_id": 3, "eom_token_id": 4, "unknown_token_id": 0, "remove_extra_whitespaces": False}
    shapes = {"vocab_size": len(PIECES), "expert_count": 0, "rope.dimension_count": 4, "attention.value_length": 4}
    windows = {"attention.causal": True, "attention.sliding_window": 2, "attention.sliding_window_pattern": [True]}
    yarn = {"type": "yarn", "factor": 2.0, "attn_factor": 1.0, "yarn_truncate": True, "original_context_length": 8}
    parts = [("tokenizer.ggml", tokens), ("llama", shapes | {"rope.scale_linear": 2.0}), ("llama", windows)]
    for prefix, settings in [*parts, ("llama.rope.scaling", yarn), ("general", {"type": "model"})]:
        yield {f"{prefix}.{key}": value for key, value in settings.items()}


def gguf_seeds(scratch):
    path = scratch / "model.gguf"
    names = ["llama-3", "llama-tied", "yarn-tuned", "mistral", "qwen2", "qwen3", "gpt2", "phi"]
    for index, model in enumerate(language_models(scratch, *names)):
        settings = gguf_files.tokenizer_settings(small_tokenizer(), [None, "llama-bpe", None, "smollm"][index % 4])
        yield gguf_files.write_model(path, model, settings).read_bytes()

    model, *_ = language_models(scratch, "llama")
    for settings in rare_settings():
        yield gguf_files.write_model(
            path, model, gguf_files.tokenizer_settings(small_tokenizer()) | settings
        ).read_bytes()

    kinds = {name: gguf_files.Type[name] for name in "F16 BF16 Q4_0 Q5_1 Q8_0 Q2_K Q4_K Q6_K IQ4_NL".split()}
    for name, kind in kinds.items():
        values = np.ones((1, gguf_files.gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        settings = {"flag": True, "real": 0.5, "lists": [[1, 2], [3]], "texts": ["é", ""], "reals": [0.5]}
        yield gguf_files.write(path, "llama", settings, {name: values}, kinds, alignment=8).read_bytes()

    tensors = {name: np.ones(2, np.float32) for name in "ab"}
    gguf_files.write(path, "llama", {}, tensors, split_max_tensors=1)
    first, second = sorted(scratch.glob("model-*.gguf"))
    yield folder(first.read_bytes(), {second.name: second.read_bytes()})


def llama2c_seeds(scratch):
    test_gguf_reading.write_tokenizer_bin(scratch / "tokenizer.bin", small_tokenizer())
    for model in language_models(scratch, "llama", "llama-tied"):
        for version in range(3):
            checkpoint = test_gguf_reading.write_llama2c(scratch / "stories.bin", model, version).read_bytes()
            yield folder(checkpoint, {"tokenizer.bin": (scratch / "tokenizer.bin").read_bytes()})


def saved(scratch, others):
    """Once with the weights that were just saved, and once without."""
    config = json.loads((scratch / "config.json").read_text())
    yield folder(config, others)
    yield folder(config, others | {"model.safetensors": (scratch / "model.safetensors").read_bytes()})


def embedding_modules():
    kinds = [("Transformer", ""), ("Pooling", "module"), ("Dense", "module"), ("Normalize", "")]
    dense = {"linear.weight": torch.ones(2, 8), "linear.bias": torch.ones(2)}
    return {
        "modules.json": [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in kinds],
        "module/config.json": {"pooling_mode": ["max"], "include_prompt": True, "out_features": 2},
        "module/model.safetensors": safetensors.torch.save(dense),
        "sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": True},
        "config_sentence_transformers.json": {"default_prompt_name": "q", "prompts": {"q": "a "}},
    }


def config_seeds(scratch):
    generation = {"generation_config.json": {"eos_token_id": [1, 2], "temperature": 0.5}}
    names = "llama-3 llama-linear yarn-mscale mistral-layer-types qwen2-window-later-layers qwen3 gpt2 phi-head-norms"
    for _ in language_models(scratch, *names.split()):
        yield from saved(scratch, generation)

    framed = small_tokenizer(processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)))
    tokenizer = {"tokenizer.json": framed.to_str(), "tokenizer_config.json": {"pad_token": "</s>"}}
    encoders = test_encoders.FAMILIES | test_encoders.VARIANTS
    names = "bert roberta distilbert deberta-v3 deberta-v2 deberta-own-keys deberta-projected"
    for name, task in zip(names.split(), [*encoder_api.CLASSES] * 3, strict=False):
        encoder_api.make_model(scratch, shrunk(encoders[name]), task)
        yield from saved(scratch, tokenizer | (embedding_modules() if task == "embed" else {}))

    tower = shrunk(test_moondream.TOWER) | {"image_size": 4, "patch_size": 2}
    text = tower | {"vocab_size": len(PIECES), "max_position_embeddings": 8, "bos_token_id": 1, "eos_token_id": 2}
    SiglipModel(SiglipConfig(vision_config=tower, text_config=text)).save_pretrained(scratch)
    processor = SiglipImageProcessor(size={"height": 4, "width": 4}).to_json_string()
    yield from saved(scratch, tokenizer | {"preprocessor_config.json": processor})

    test_moondream.Moondream(tower, shrunk(test_moondream.DECODER) | {"rotary_dim": 2, "vocab_size": 64}).save(scratch)
    yield from saved(scratch, {})


def image_seeds(scratch):
    steps = {"size": {"shortest_edge": 4}, "crop_size": 3, "do_center_crop": True, "image_mean": [0.5] * 3}
    steps |= {"resample": 2, "image_std": 0.5, "rescale_factor": 0.01, "do_normalize": True}
    for name in ("turned.jpg", "progressive.jpg", "turned.png", "turned.webp"):
        yield folder((FIXTURES / name).read_bytes(), {"preprocessor_config.json": steps})
    yield folder((FIXTURES / name).read_bytes(), {"processor_config.json": {"image_processor": steps}})


def calls_seeds(scratch):
    return (random.Random(seed).randbytes(200) for seed in range(200))


def write_seeds(target, into, scratch):
    """Returns the files."""
    into.mkdir(parents=True, exist_ok=True)
    seeds = list(globals()[f"{target}_seeds"](scratch))
    paths = [into / f"seed-{index}" for index in range(len(seeds))]
    for path, seed in zip(paths, seeds, strict=True):
        path.write_bytes(seed)
    return paths
