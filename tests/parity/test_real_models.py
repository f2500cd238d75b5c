"""With real weights from the hub, the wick command generates what transformers does."""

import json
import resource
import subprocess
import sys

import pytest
import torch
from model_api import BUILD, DEVICE
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ["--dtype", "f32", "--temperature", "0", "--json"]


def wick(*words, stdin="", device=DEVICE):
    command = [BUILD / "wick", *words, *GREEDY, "--device", device]
    result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def load(name):
    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def continuation(model, prompt, count):
    ids = torch.tensor([prompt])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return output[0, len(prompt) :].tolist()


@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
def test_64_greedy_tokens(name):
    tokenizer, model = load(name)
    prompts = ["Once upon a time, in a town by the sea,", "Le café est"]

    batch = wick("generate", "-m", name, "--prompts", "-", "--max-tokens", "64", stdin="\n".join(prompts))
    assert wick("generate", "-m", name, "--prompt", prompts[0], "--max-tokens", "64") == batch[:1]
    assert len(batch[0]["tokens"]) == 64

    for prompt, result in zip(prompts, batch, strict=True):
        ids = tokenizer.encode(prompt)
        expected = continuation(model, ids, 64)
        assert result["tokens"] == expected
        assert result["prompt_tokens"] == len(ids)
        assert result["text"] == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.skipif(not (BUILD / "libwick-metal-sim.so").exists(), reason="the Metal simulator is built only on Linux")
def test_the_metal_simulator_gives_the_cpus_tokens(monkeypatch):
    """The prompt is long enough for the matrix kernels, and the later tokens come from a replayed graph."""
    monkeypatch.setenv("WICK_SIM_OPTIMIZE", "1")
    words = ["generate", "-m", SMOLLM, "--prompt", "Once upon a time, in a town by the sea,", "--max-tokens", "6"]
    expected = wick(*words, device="cpu")
    assert len(expected[0]["tokens"]) == 6 and expected[0]["prompt_tokens"] >= 8
    assert wick(*words, device="metal-sim") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_prompts_whose_batch_would_not_fit_run_in_smaller_ones():
    """Beside 257 MiB of weights, one cache of 1000 tokens takes 22 MiB, and sixteen take 352."""
    limit = 600 << 20
    prompts = ["word " * 1000, *("a " * count for count in range(1, 16))]
    result = subprocess.run(
        [BUILD / "wick", "generate", "--cpu", "--threads", "2", "--json", "--prompts", "-", "--max-tokens", "2"],
        input="\n".join(prompts),
        capture_output=True,
        encoding="utf-8",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    assert result.returncode == 0, result.stderr

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    lengths = [json.loads(line)["prompt_tokens"] for line in result.stdout.splitlines()]
    assert lengths == [len(tokenizer.encode(prompt)) for prompt in prompts]


def test_a_chat_of_two_turns():
    tokenizer, model = load(SMOLLM)
    messages = [{"role": "system", "content": "Answer in one short sentence."}]
    turns = ["What is the capital of France?", "And of Italy?"]

    results = wick("chat", "-m", SMOLLM, "--system", messages[0]["content"], stdin="\n".join(turns))
    for turn, result in zip(turns, results, strict=True):
        messages.append({"role": "user", "content": turn})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        expected = continuation(model, prompt, 256)
        assert (result["tokens"], result["finish_reason"]) == (expected, "end_token")
        messages.append({"role": "assistant", "content": tokenizer.decode(expected, skip_special_tokens=True)})
