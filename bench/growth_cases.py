"""Jobs whose work is proportional to one size. Each writes its files into a folder, and gives a command line.

The models are tiny, so that the code around them shows. The language model has a sliding window, which keeps
attention's own work linear.
"""

import itertools
import json
import os
import string
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import numpy as np
import tokenizers
from safetensors.numpy import save_file

COMMAND = Path(os.environ.get("WICK_BUILD", Path(__file__).parent.parent / "build")).resolve() / "wick"
Line = list[object]
WIDTH = 32
PROSE = " ".join(" ".join(topics.values()).split())
TOKENIZERS = {
    "BPE": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "WordPiece": "google-bert/bert-base-uncased",
    "Unigram": "FacebookAI/xlm-roberta-base",
}
TEXTS = {"prose": PROSE, "one word": "".join(filter(str.isalpha, PROSE)), "spaces": " ", "accents": "\u0301\u0316"}
ENCODERS = {"ner": "BertForTokenClassification", "classify": "BertForSequenceClassification", "embed": "BertModel"}
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant: "


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    size: int  # at 1x
    prepare: Callable[[Path, int], Line]


def write(path: Path, content: Any) -> Path:
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def repeated(text: str, length: int) -> str:
    return (text * (length // len(text) + 1))[:length]


def lines_of(folder: Path, count: int, length: int) -> Path:
    text = repeated(PROSE, count * length)
    return write(folder / "text", "".join(f"a{text[at : at + length]}\n" for at in range(0, len(text), length)))


def words(count: int) -> list[str]:
    """Each is an earlier one and a letter."""
    lengths = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(1))
    return ["".join(each) for each in itertools.islice(itertools.chain.from_iterable(lengths), count + 26)]


def write_tokenizer(folder: Path, kind: str, count: int) -> None:
    tokens = ["<unk>", *words(count)]
    ids = {token: index for index, token in enumerate(tokens)}
    added = [{"id": len(tokens) + index, "content": f"<{index}>"} for index in range(count * (kind == "added tokens"))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    model: dict[str, Any] = {"type": kind, "unk_token": "<unk>", "vocab": ids}
    if kind == "Unigram":
        model = {"type": kind, "unk_id": 0, "vocab": [[token, -len(token)] for token in tokens]}
    elif kind == "WordPiece":
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    else:
        model |= {"type": "BPE", "merges": [[token[:-1], token[-1]] for token in tokens[27:]]}
    spelling = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    parts = {"pre_tokenizer": spelling, "decoder": spelling, "added_tokens": [each | flags for each in added]}
    write(folder / "tokenizer.json", {"model": model} | parts)


def noise(shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}


def language_model(folder: Path, layers: int = 1, vocabulary: int = 256) -> Line:
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (vocabulary, WIDTH), "model.norm": (WIDTH,)}
    for layer in range(layers):
        for name in ("input_layernorm", "post_attention_layernorm"):
            shapes[f"model.layers.{layer}.{name}"] = (WIDTH,)
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
            shapes[f"model.layers.{layer}.{name}_proj"] = (WIDTH, WIDTH)
    save_file(noise({f"{name}.weight": shape for name, shape in shapes.items()}), folder / "model.safetensors")

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"num_hidden_layers": layers, "vocab_size": vocabulary, "max_position_embeddings": 1 << 22}
    rest = {"model_type": "mistral", "sliding_window": 64, "tie_word_embeddings": True, "eos_token_id": None}
    write(folder / "config.json", sizes | rest)
    write(folder / "chat_template.jinja", TEMPLATE)
    write_tokenizer(folder, "BPE", 200)
    return ["--model", folder, "--cpu", "--threads", 1]


def encoder(folder: Path, command: str) -> Line:
    layer = "encoder.layer.0."
    linears = [f"{layer}attention.self.{name}" for name in ("query", "key", "value")] + ["pooler.dense"]
    linears += [f"{layer}{name}.dense" for name in ("attention.output", "intermediate", "output")]
    norms = ["embeddings.LayerNorm", f"{layer}attention.output.LayerNorm", f"{layer}output.LayerNorm"]
    shapes: dict[str, tuple[int, ...]] = {"classifier.weight": (3, WIDTH), "classifier.bias": (3,)}
    for name in linears + norms:
        shapes |= {f"{name}.weight": (WIDTH,) * (1 + (name in linears)), f"{name}.bias": (WIDTH,)}
    for name, rows in {"word": 64, "position": 128, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings.weight"] = (rows, WIDTH)
    save_file({name: 8 * each for name, each in noise(shapes).items()}, folder / "model.safetensors")

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 1}
    rest = {"vocab_size": 64, "max_position_embeddings": 128, "id2label": dict(enumerate(["O", "B-X", "I-X"]))}
    write(folder / "config.json", {"model_type": "bert", "architectures": [ENCODERS[command]]} | sizes | rest)
    letters = [mark + letter for mark in ("", "##") for letter in string.ascii_lowercase]
    write(folder / "vocab.txt", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]))
    return ["--model", folder, "--cpu", "--threads", 1]


def tokenize(model: str, text: str, folder: Path, size: int) -> Line:
    return [COMMAND, "tokenize", "--model", model, "--input", write(folder / "text", f"a{repeated(text, size)}a")]


def tokenize_as_one_word(folder: Path, size: int) -> Line:
    """As Llama 2's tokenizer does, which has no pre-tokenizer."""
    tokenizer = tokenizers.SentencePieceBPETokenizer()
    tokenizer.train_from_iterator([PROSE], vocab_size=4000, show_progress=False)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenize(str(folder), PROSE, folder, size)


def vocabulary(kind: str, folder: Path, size: int) -> Line:
    write_tokenizer(folder, kind, size)
    return [COMMAND, "tokenize", "--model", folder, "--sentence", "a"]


def text_cases() -> Iterator[Case]:
    for (kind, model), (name, text) in itertools.product(TOKENIZERS.items(), TEXTS.items()):
        yield Case(
            "Tokenizing", f"{kind}, {name}", 1_000_000 if name == "prose" else 200_000, partial(tokenize, model, text)
        )
    yield Case("Tokenizing", "SentencePiece's BPE, prose", 500_000, tokenize_as_one_word)
    for kind in (*TOKENIZERS, "added tokens"):
        yield Case("Vocabularies", kind, 25_000, partial(vocabulary, kind))


def generate(flags: str, folder: Path, size: int) -> Line:
    return [COMMAND, "generate", *language_model(folder), "--prompt", "a", "--max-tokens", size, *flags.split()]


def on_lines(words: str, shape: Callable[[int], tuple[int, int]], folder: Path, size: int) -> Line:
    """`shape` gives the count and the length of the lines, whose file follows the last word."""
    command, *flags = words.split()
    model = encoder(folder, command) if command in ENCODERS else language_model(folder)
    output = ["--output", folder / "tuned"] * (command == "finetune")
    return [COMMAND, command, *model, *output, *flags, lines_of(folder, *shape(size))]


def many(size: int) -> tuple[int, int]:
    return size, 60


def one(size: int) -> tuple[int, int]:
    return 1, size + 100


def chat(folder: Path, size: int) -> Line:
    line = [COMMAND, "chat", *language_model(folder), "--max-tokens", 100]
    return ["sh", "-c", 'exec "$@" <"$0"', lines_of(folder, size, 100), *line]


def with_layers(words: str, folder: Path, size: int) -> Line:
    command, *flags = words.format(folder=folder, text=lines_of(folder, 1, 100)).split()
    return [COMMAND, command, *language_model(folder, layers=size), *flags]


def batch(folder: Path, size: int) -> Line:
    sizes = ("--batch", size, "--prompt-tokens", 4, "--new-tokens", 32, "--runs", 1)
    return [COMMAND, "bench", *language_model(folder), *sizes]


def model_cases() -> Iterator[Case]:
    yield Case("Generating", "a long prompt", 30_000, partial(on_lines, "generate --max-tokens 1 --prompts", one))
    yield Case("Generating", "a long stream", 3000, partial(generate, "--temperature 1"))
    penalty = "--temperature 1 --repeat-penalty 1.2 --repeat-last-n -1"
    yield Case("Generating", "a penalty over all of it", 3000, partial(generate, penalty))
    yield Case("Generating", "many prompts", 300, partial(on_lines, "generate --max-tokens 8 --prompts", many))
    yield Case("Generating", "a large batch", 400, batch)
    yield Case("Chat", "turns", 20, chat)

    for command in ("ner --group", "classify", "embed"):
        yield Case("Encoders", f"{command}, many texts", 1000, partial(on_lines, f"{command} --input", many))
        yield Case("Encoders", f"{command}, one text", 200_000, partial(on_lines, f"{command} --input", one))
    yield Case("Perplexity and tuning", "perplexity", 50_000, partial(on_lines, "perplexity --input", one))
    epoch = "finetune --context 32 --epochs 1 --input"
    yield Case("Perplexity and tuning", "an epoch", 10_000, partial(on_lines, epoch, one))
    step = "finetune --context 32 --steps 1 --input"
    yield Case("Perplexity and tuning", "the text of one step", 5000, partial(on_lines, step, many))

    tuning = "finetune --context 8 --batch 1 --steps 1 --input {text} --output {folder}/tuned"
    yield Case("Layers", "generate", 60, partial(with_layers, "generate --prompt a --max-tokens 3"))
    yield Case("Layers", "quantize", 60, partial(with_layers, "quantize --type Q8_0 --output {folder}/a.gguf"))
    yield Case("Layers", "finetune", 30, partial(with_layers, tuning))
    yield Case("Layers", "finetune --lora", 30, partial(with_layers, f"{tuning} --lora"))


def small_tensors(count: int) -> dict[str, np.ndarray]:
    return dict.fromkeys((f"layers.{index}.weight" for index in range(count)), np.ones(8, np.float32))


def safetensors_file(folder: Path, tensors: int, notes: int) -> Path:
    save_file(small_tensors(tensors), folder / "a.safetensors", dict.fromkeys(words(notes), "note"))
    return folder / "a.safetensors"


def gguf_file(folder: Path, tensors: int, notes: int) -> Path:
    writer = gguf.GGUFWriter(folder / "a.gguf", "llama")
    for name, values in small_tensors(tensors).items():
        writer.add_tensor(name, values)
    for word in words(notes):
        writer.add_uint32(word, 1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.write_padding(writer.fout[0], writer.fout[0].tell())
    writer.fout[0].write(bytes(32 * tensors))
    writer.close()
    return folder / "a.gguf"


def npz_file(folder: Path, tensors: int) -> Path:
    np.save(folder / "a.npy", np.ones(8, np.float32))
    member = (folder / "a.npy").read_bytes()
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        for name in small_tensors(tensors):
            archive.writestr(f"{name}.npy", member)
    return folder / "a.npz"


def pytorch_file(folder: Path, tensors: int) -> Path:
    import torch

    torch.save({name: torch.ones(8) for name in small_tensors(tensors)}, folder / "a.pth")
    return folder / "a.pth"


def shards(folder: Path, count: int) -> Path:
    places: dict[str, str] = {}
    for shard in range(count):
        tensors = {f"{shard}.{name}": values for name, values in small_tensors(10).items()}
        save_file(tensors, folder / f"{shard}.safetensors")
        places |= dict.fromkeys(tensors, f"{shard}.safetensors")
    return write(folder / "model.safetensors.index.json", {"weight_map": places})


def inspect(make: Callable[[Path, int], Path], folder: Path, size: int) -> Line:
    return [COMMAND, "inspect", make(folder, size)]


def python(code: str, folder: Path, size: int) -> Line:
    start = "import gc, wick\ngc.disable()\nwick.set_num_threads(1)\nx = wick.ones(4)"
    return [sys.executable, "-c", f"{start}\nn, folder = {size}, {str(folder)!r}\n{code}"]


def load(make: Callable[[Path, int], Path], folder: Path, size: int) -> Line:
    return python(f"wick.load({str(make(folder, size))!r})", folder, size)


def file_cases() -> Iterator[Case]:
    formats: dict[str, Callable[[Path, int], Path]] = {
        "safetensors": lambda folder, size: safetensors_file(folder, size, 0),
        "GGUF": lambda folder, size: gguf_file(folder, size, 0),
        "npz": npz_file,
        "PyTorch": pytorch_file,
    }
    for name, make in formats.items():
        yield Case("Files", f"inspect, {name} tensors", 5000, partial(inspect, make))
        yield Case("Files", f"load, {name} tensors", 5000, partial(load, make))
    yield Case("Files", "safetensors metadata", 6000, partial(inspect, lambda at, size: safetensors_file(at, 1, size)))
    yield Case("Files", "GGUF metadata", 1600, partial(inspect, lambda at, size: gguf_file(at, 1, size)))
    yield Case("Files", "shards", 200, partial(inspect, shards))
    for ending in ("safetensors", "npz"):
        code = f"wick.save({{str(index): x for index in range(n)}}, folder + '/a.{ending}')"
        yield Case("Files", f"save, {ending} tensors", 5000, partial(python, code))


CHAIN = "y = x\nfor _ in range(n): y = (y * x).cumsum(0)"
FAN = "parts = [(x * 2).cumsum(0) for _ in range(n)]\ny = sum(parts)"
LAYERS = "model = wick.nn.Sequential(*(wick.nn.Linear(4, 4) for _ in range(n)))\n"
STEP = f"{LAYERS}optimizer = wick.optim.AdamW(model.parameters())\nmodel(x).sum().backward(); optimizer.step()\n"


def indented(code: str) -> str:
    return "".join(f"    {line}\n" for line in code.splitlines())


def tensor_cases() -> Iterator[Case]:
    for name, code in {"a chain": CHAIN, "results that all stay": FAN}.items():
        captured = f"def work(x):\n{indented(code)}    return y\n"
        replay = "with wick.capture('cpu') as graph: y = work(x)\ngraph.replay()"
        compiled = "wick.compile(work)(x.requires_grad_()).sum().backward()"
        yield Case("Graphs", f"capture, {name}", 3000, partial(python, captured + replay))
        yield Case("Graphs", f"compile, {name}", 1000, partial(python, captured + compiled))
        yield Case("Autograd", name, 10_000, partial(python, f"x.requires_grad_()\n{code}\ny.sum().backward()"))

    pieces = "x = wick.ones(n, 4, requires_grad=True)\nwick.stack(x.unbind()).sum().backward()"
    checkpoint = (
        "wick.save_checkpoint(folder + '/a', model, optimizer)\nwick.load_checkpoint(folder + '/a', model, optimizer)"
    )
    shapes = "for i in range(n): wick.ones([i // 4**axis % 4 + 1 for axis in range(8)])"
    shapes = f"with wick.record_trace(by_shape=True):\n{indented(shapes)}"
    yield Case("Autograd", "split and joined", 10_000, partial(python, pieces))
    yield Case("Autograd", "a step of many layers", 500, partial(python, STEP))
    yield Case(
        "Graphs", "compile, many layers", 300, partial(python, f"{LAYERS}wick.compile(model)(x).sum().backward()")
    )
    yield Case("Files", "a checkpoint of many layers", 300, partial(python, STEP + checkpoint))
    yield Case("Graphs", "a trace of many shapes", 4000, partial(python, shapes))


def all_cases() -> list[Case]:
    return [*text_cases(), *model_cases(), *file_cases(), *tensor_cases()]
