"""Language models train as transformers' do from the same weights, and are saved as it loads them. Needs no network."""

import json
import os
import subprocess
import sys

import pytest
import torch
from finetune_api import Trainable
from model_api import BUILD, DEVICE, State, WickError
from safetensors.torch import load_file, save_file
from test_models import CONFIGS, VOCABULARY, WIDE_CONFIGS, assert_same, load, logits_of, make_model, some_tokens
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast, get_cosine_schedule_with_warmup

DEVICES = [DEVICE] if "WICK_TEST_DEVICE" in os.environ or sys.platform != "linux" else [DEVICE, "metal-sim"]
NARROW = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TINY = {"llama": CONFIGS["llama-tied"] | NARROW, "gpt2": CONFIGS["gpt2"] | {"n_embd": 32, "n_positions": 40}}
SETTINGS = {"learning_rate": 3e-3, "weight_decay": 0.1}


def batches_of(count, batch=2, length=12):
    """Rows that count upwards, so that there is something to learn, with some targets ignored."""
    generator = torch.Generator().manual_seed(0)
    batches = []
    for _ in range(count):
        tokens = VOCABULARY - 1 - (torch.randint(8, (batch, 1), generator=generator) + torch.arange(length + 1)) % 17
        ignored = torch.rand(batch, length, generator=generator) < 0.2
        batches.append((tokens[:, :-1], tokens[:, 1:].masked_fill(ignored, -100)))
    return batches


def loss_of(model, ids, targets, reduction="mean"):
    logits = model(ids, use_cache=False).logits.float()
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets, reduction=reduction)


def train(model, batches, learning_rate, weight_decay):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay)
    losses = []
    for batch in batches:
        loss = loss_of(model, *batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def gradients_of(model, batch):
    loss_of(model, *batch).backward()
    return {name: weight.grad.float() for name, weight in model.named_parameters(remove_duplicate=False)}


def assert_saved_whole(ours, folder):
    """The model itself, and the folder in both libraries, give the same logits."""
    ours.save(folder)
    loaded, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())

    tokens = some_tokens(9)
    expected = logits_of(loaded.eval(), tokens)
    assert_same(ours.logits(torch.tensor([tokens]))[0], expected)
    assert_same(State(folder).feed(tokens, all_logits=True), expected)
    return tokens, expected


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("device", DEVICES)
def test_twenty_steps(tmp_path, device, name):
    theirs = make_model(tmp_path, TINY[name])
    before = (tmp_path / "model.safetensors").read_bytes()
    batches = batches_of(20)
    expected = train(theirs, batches, **SETTINGS)
    assert expected[-1] < expected[0] / 2

    ours = Trainable(tmp_path, device)
    assert ours.train(batches, **SETTINGS) == pytest.approx(expected, rel=1e-4)
    assert (tmp_path / "model.safetensors").read_bytes() == before

    if device == DEVICE:
        tokens, logits = assert_saved_whole(ours, tmp_path / "tuned")
        assert_same(ours.fed_logits(tokens), logits[-1])
        torch.testing.assert_close(logits, logits_of(theirs, tokens), atol=1e-3, rtol=0)


def test_a_tuned_phi_loads_in_transformers(tmp_path):
    theirs = make_model(tmp_path, CONFIGS["phi"])
    batches = batches_of(5)
    ours = Trainable(tmp_path, DEVICE)
    assert ours.train(batches, **SETTINGS) == pytest.approx(train(theirs, batches, **SETTINGS), rel=1e-4)

    tokens, logits = assert_saved_whole(ours, tmp_path / "tuned")
    torch.testing.assert_close(logits, logits_of(theirs, tokens), atol=1e-3, rtol=0)


@pytest.mark.parametrize("recompute", [False, True], ids=["kept", "recomputed"])
@pytest.mark.parametrize(
    "name", ["llama-mlp-bias", "mistral-layer-types", "yarn", "qwen3", "gpt2-untied", "phi-head-norms"]
)
def test_gradients(tmp_path, name, recompute):
    (batch,) = batches_of(1, 3, 21)
    expected = gradients_of(make_model(tmp_path, CONFIGS[name]), batch)
    actual = Trainable(tmp_path, DEVICE).gradients(*batch, recompute)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["llama-64", "gpt2-64"])
def test_gradients_in_bf16_are_as_accurate_as_transformers(tmp_path, name):
    (batch,) = batches_of(1, 2, 80)
    exact = gradients_of(make_model(tmp_path, WIDE_CONFIGS[name], torch.bfloat16), batch)
    peer = gradients_of(load(tmp_path, torch.bfloat16), batch)
    actual = Trainable(tmp_path, DEVICE).gradients(*batch)

    def error(gradients):
        return sum((gradients[key] - exact[key]).norm() / exact[key].norm() for key in exact)

    assert error(actual) <= 1.25 * error(peer)


@pytest.mark.parametrize("device", DEVICES)
def test_reductions_and_a_target_just_past_the_vocabulary(tmp_path, device):
    theirs = make_model(tmp_path, TINY["llama"])
    ours = Trainable(tmp_path, device)
    ((ids, targets),) = batches_of(1)
    for reduction in ("sum", "none"):
        torch.testing.assert_close(ours.loss(ids, targets, reduction), loss_of(theirs, ids, targets, reduction))

    targets[1, 3] = VOCABULARY
    with pytest.raises(WickError, match=f"{VOCABULARY}.*out of range"):
        ours.loss(ids, targets)


class Adapted(torch.nn.Module):
    def __init__(self, base, a, b, scale):
        super().__init__()
        self.base, self.scale = base, scale
        self.a, self.b = torch.nn.Parameter(a), torch.nn.Parameter(b)

    def forward(self, x):
        return self.base(x) + self.scale * (x @ self.a.T @ self.b.T)


@pytest.mark.parametrize(
    "name, options, layers",
    [
        ("llama", {}, 14),
        ("llama", {"lora_targets": ["q_proj", "layers.1.mlp.*"], "weights": ["*norm.weight"]}, 5),
        ("gpt2", {"lora_targets": ["c_attn", "mlp.c_proj"], "weights": ["h.0.attn.c_attn.weight"]}, 4),
    ],
)
def test_lora(tmp_path, name, options, layers):
    theirs = make_model(tmp_path, TINY[name]).requires_grad_(False)
    ours = Trainable(tmp_path, DEVICE, lora_rank=4, lora_alpha=12, **options)
    first = ours.parameters()
    adapted = [key.removesuffix(".lora_A.weight") for key in first if "lora_A" in key]
    assert len(adapted) == layers

    own_weights = [key for key in first if "lora_" not in key]
    assert bool(own_weights) == ("weights" in options)
    for key in own_weights:
        theirs.get_parameter(key).requires_grad_(True)
    for key in adapted:
        a, b = first[f"{key}.lora_A.weight"], first[f"{key}.lora_B.weight"]
        assert 0.8 < a.abs().max() * a.shape[1] ** 0.5 <= 1
        assert not b.any()
        theirs.set_submodule(key, Adapted(theirs.get_submodule(key), a, b, 3))

    batches = batches_of(20)
    expected = train(theirs, batches, **SETTINGS)
    assert expected[-1] < expected[0] - 0.5
    assert ours.train(batches, recompute=bool(options), **SETTINGS) == pytest.approx(expected, rel=1e-4)

    tokens, logits = assert_saved_whole(ours, tmp_path / "merged")
    assert_same(ours.fed_logits(tokens), logits[-1])
    torch.testing.assert_close(logits, logits_of(theirs, tokens), atol=1e-3, rtol=0)


@pytest.mark.parametrize("stored", ["head", "both", "both-unequal"])
def test_tied_weights_however_they_are_stored(tmp_path, stored):
    make_model(tmp_path, TINY["llama"])
    weights = load_file(tmp_path / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"] + (stored == "both-unequal")
    if stored == "head":
        del weights["model.embed_tokens.weight"]
    save_file(weights, tmp_path / "model.safetensors")

    ours = Trainable(tmp_path, DEVICE)
    ours.train(batches_of(2), **SETTINGS)
    assert_saved_whole(ours, tmp_path / "tuned")

    tied = stored != "both-unequal"
    assert json.loads((tmp_path / "tuned/config.json").read_text())["tie_word_embeddings"] == tied
    assert ("lm_head.weight" in load_file(tmp_path / "tuned/model.safetensors")) != tied


def test_the_command_follows_pytorch_and_carries_the_tokenizer_over(tmp_path):
    """The text fills one step exactly, so the order of its windows has no effect."""
    source, tuned = tmp_path / "source", tmp_path / "tuned"
    source.mkdir()
    theirs = make_model(source, TINY["gpt2"])
    letters = Tokenizer(models.BPE({byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, chat_template="<{{ messages[0].content }}>")
    tokenizer.save_pretrained(source)

    text = "Café au lait,\n\ns'il vous plaît\n"
    (tmp_path / "text").write_text(text, encoding="utf-8")
    windows = torch.tensor(tokenizer.encode(text)).unfold(0, 9, 8)
    assert len(windows) * 8 + 1 == len(text.encode())

    flags = "--context 8 --batch 2 --accumulate 2 --epochs 12 --warmup 3 --learning-rate 0.01 --weight-decay 0.5 --json"
    paths = ["-m", source, "--input", tmp_path / "text", "-o", tuned]
    output = subprocess.check_output(
        [BUILD / "wick", "finetune", "--device", DEVICE, *paths, *flags.split()], text=True
    )
    steps = [json.loads(line) for line in output.splitlines()]
    assert len(steps) == 12

    matrices, vectors = ([weight for weight in theirs.parameters() if weight.dim() == rank] for rank in (2, 1))
    optimizer = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": 0.5}, {"params": vectors}], 0.01, weight_decay=0
    )
    schedule = get_cosine_schedule_with_warmup(optimizer, 3, 12).lr_lambdas[0]
    for index, step in enumerate(steps):
        rate = 0.01 * schedule(index + (index < 3))  # transformers wastes its first step on a rate of 0
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = loss_of(theirs, windows[:, :-1], windows[:, 1:])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        reported = [step[key] for key in ("loss", "grad_norm", "learning_rate", "epoch")]
        assert reported == pytest.approx([loss.item(), norm.item(), rate, index + 1], rel=2e-4)

    tokens = some_tokens(9)
    logits = logits_of(load(tuned, torch.float32), tokens)
    torch.testing.assert_close(logits, logits_of(theirs, tokens), atol=1e-3, rtol=0)
    assert_same(State(tuned).feed(tokens, all_logits=True), logits)

    loaded = AutoTokenizer.from_pretrained(tuned)
    assert loaded.encode(text) == tokenizer.encode(text)
    assert loaded.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "<a>"
    assert sorted(os.listdir(tuned)) == sorted(os.listdir(source))
