"""Small models and tokenizers, written as GGUF by the gguf package, and the wick command."""

import functools
import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
from model_api import BUILD, DEVICE
from test_models import VOCABULARY, make_model
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

Type = gguf.GGMLQuantizationType
TEXT = Path(__file__).with_name("multilingual.txt").read_text(encoding="utf-8")
SAMPLES = [*TEXT.split("\n"), TEXT, "", " ", "  two  spaces ", "3333+777 I'VE it's\r\n\n\tx", "a<s>b </s>c<extra>"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"

# From the tokenizer.json of Llama 3, Qwen2 and Mistral NeMo.
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {"llama-bpe": LLAMA3, "qwen2": LLAMA3.replace("{1,3}", ""), "tekken": TEKKEN}
BYTE_LEVEL = ["gpt-2", "smollm", *PATTERNS]
SPECIALS = ["<unk>", "<s>", "</s>"]


def run(*words, stdin=b""):
    return subprocess.run([BUILD / "wick", *map(str, words)], input=stdin, capture_output=True)


def wick(*words, stdin=b""):
    result = run(*words, "--json", "--device", DEVICE, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def failure(*words, status=1, stdin=b""):
    result = run(*words, stdin=stdin)
    assert (result.returncode, result.stdout) == (status, b""), result.stderr
    return result.stderr.decode()


def quantize(source, path, kind):
    assert wick("quantize", "-m", source, "-o", path, "--type", kind)["bytes"] == path.stat().st_size
    return path


def starting_with_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


@functools.cache
def byte_level(name, size=VOCABULARY - 6):
    """Leaves the last ids of a test model without tokens."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in ("llama-bpe", "tekken")))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name not in PATTERNS)]
    if name in PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated"))
    if name == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))

    # It learns from pieces that are not split, so that its merges would cross any split that was missed.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=SPECIALS, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([*SAMPLES[:-1], *[SAMPLES[-2]] * 5], trainer)

    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(["<extra>"])
    return starting_with_bos(tokenizer) if name in ("llama-bpe", "tekken") else tokenizer


@functools.cache
def sentencepiece(size=VOCABULARY):
    """Made as Llama 2's was: a token's score falls with its id, and each way to cut it in two is a merge."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(SAMPLES[:-1], trainers.BpeTrainer(vocab_size=size - 259, limit_alphabet=30))

    pieces = sorted(learner.get_vocab(), key=learner.token_to_id)
    tokens = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    cuts = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [cut for cut in cuts if set(cut) <= set(pieces)]
    vocabulary = {token: index for index, token in enumerate(tokens)}

    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(SPECIALS)
    return starting_with_bos(tokenizer)


def make_folder(folder, config, tokenizer=None, **options):
    """Saves a model with a tokenizer and a chat template, and returns the model."""
    folder.mkdir(exist_ok=True)
    model = make_model(folder, config | {"bos_token_id": 1, "eos_token_id": 2}, **options)
    (tokenizer or byte_level("gpt-2")).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


def tokens_of(tokenizer):
    return [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]


def tokenizer_settings(tokenizer, name=None):
    """Without a name, for SentencePiece."""
    tokens = tokens_of(tokenizer)
    kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "<extra>": 4}
    settings = {
        "model": "gpt2" if name else "llama",
        "tokens": tokens,
        "token_type": [kinds.get(token, 6 if token.startswith("<0x") else 1) for token in tokens],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if name:
        settings |= {
            "pre": name,
            "merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
        }
    else:
        settings["scores"] = [float(300 - index) for index in range(len(tokens))]
    return {f"tokenizer.ggml.{key}": value for key, value in settings.items()} | {"tokenizer.chat_template": TEMPLATE}


def architecture_of(model):
    if model.config.model_type == "phi":
        return "phi2"
    return "llama" if "istral" in model.config.model_type else model.config.model_type


def rope_settings(config):
    rope = config.rope_parameters
    settings = {"rope.freq_base": float(rope["rope_theta"])}
    if rope["rope_type"] in ("linear", "yarn"):
        settings |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        settings["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
        keys = {"beta_fast": "yarn_beta_fast", "beta_slow": "yarn_beta_slow", "attention_factor": "yarn_attn_factor"}
        settings |= {f"rope.scaling.{new}": float(rope[old]) for old, new in keys.items() if old in rope}
    return settings


def settings_of(model):
    config = model.config
    settings = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
    }
    if config.model_type == "gpt2":
        settings["feed_forward_length"] = config.n_inner or 4 * config.n_embd
        settings["attention.layer_norm_epsilon"] = config.layer_norm_epsilon
    elif config.model_type == "phi":
        settings |= rope_settings(config) | {
            "feed_forward_length": config.intermediate_size,
            "attention.head_count_kv": config.num_key_value_heads,
            "attention.layer_norm_epsilon": config.layer_norm_eps,
            "rope.dimension_count": model.model.layers[0].self_attn.rotary_ndims,
        }
    else:
        settings |= rope_settings(config) | {
            "feed_forward_length": config.intermediate_size,
            "attention.head_count_kv": config.num_key_value_heads,
            "attention.key_length": model.model.layers[0].self_attn.head_dim,
            "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        }
        if config.model_type == "mistral" and config.sliding_window:
            settings["attention.sliding_window"] = config.sliding_window
    return {f"{architecture_of(model)}.{key}": value for key, value in settings.items()}


def views_of(model):
    """Each weight by its name in GGUF, as a view whose packed values are in the file's order, and its shape there."""
    architecture = architecture_of(model)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        view = parameter.data.T if ".c_" in name and parameter.dim() == 2 else parameter.data
        shape = view.shape
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            view = view.view(-1, 2, model.model.layers[0].self_attn.head_dim // 2, *shape[1:]).transpose(1, 2)
        yield names.get_name(name.removeprefix("transformer."), try_suffixes=[".weight", ".bias"]), view, shape


def tensors_of(model):
    tensors = {name: view.reshape(shape).contiguous().numpy() for name, view, shape in views_of(model)}
    rope = getattr(model.config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        plain = 1 / rope["rope_theta"] ** (torch.arange(len(scaled)) / len(scaled))
        tensors["rope_freqs.weight"] = (plain / scaled).numpy()
    return tensors


def stored_tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def take_weights(model, path):
    """Gives the model the values that the gguf package finds in a file."""
    stored = stored_tensors(path)
    for name, view, _ in views_of(model):
        values = gguf.dequantize(stored[name].data, stored[name].tensor_type)
        view.copy_(torch.tensor(values).reshape(view.shape))
    return model


def write(path, architecture, settings, tensors, types=None, alignment=None, **options):
    """A setting of None is left out. A tensor that is in `types` is quantized, unless it is bytes already."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if alignment:
        writer.data_alignment = alignment
        writer.add_uint32("general.alignment", alignment)

    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in settings.items():
        if value is not None:
            adders.get(type(value), writer.add_array)(key, value)

    for name, values in tensors.items():
        kind = (types or {}).get(name)
        if kind is not None and values.dtype != np.uint8:
            values = gguf.quantize(values, kind)
        writer.add_tensor(name, values, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_model(path, model, settings=None, tensors=None, **options):
    tensors = {name: values for name, values in (tensors_of(model) | (tensors or {})).items() if values is not None}
    return write(path, architecture_of(model), settings_of(model) | (settings or {}), tensors, **options)
