"""Random-weight models made by transformers give its logits in Wick, on $WICK_TEST_DEVICE. Needs no network."""

import json

import pytest
import torch
import transformers
from model_api import NO_TOKEN, State, sample
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

VOCABULARY = 331
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 152,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
}
LLAMA = {"model_type": "llama", **SMALL}
MISTRAL = {"model_type": "mistral", **SMALL}
QWEN2 = {"model_type": "qwen2", **SMALL}
QWEN3 = {"model_type": "qwen3", **SMALL, "head_dim": 32}
GPT2 = {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_embd": 96, "n_layer": 2, "n_head": 4, "n_positions": 256}
PHI = {"model_type": "phi", **SMALL}
FAMILIES = {"llama": LLAMA, "mistral": MISTRAL | {"sliding_window": 24}, "qwen2": QWEN2, "qwen3": QWEN3, "gpt2": GPT2}
FAMILIES["phi"] = PHI

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}
YARN_ROPE = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 9}


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


# These are written as transformers 4 wrote them, and leave the rest to each family's defaults.
CONFIGS = FAMILIES | {
    "llama-ungrouped": without(LLAMA, "num_key_value_heads"),
    "llama-one-kv-head": LLAMA | {"num_key_value_heads": 1},
    "llama-head-dim": LLAMA | {"head_dim": 40, "rms_norm_eps": 0.1},
    "llama-tied": LLAMA | {"tie_word_embeddings": True, "rope_theta": 100000, "rope_scaling": None},
    "llama-attention-bias": LLAMA | {"attention_bias": True},
    "llama-mlp-bias": LLAMA | {"mlp_bias": True},
    "llama-linear": LLAMA | {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "llama-3": LLAMA | {"rope_theta": 500000.0, "rope_scaling": LLAMA3_ROPE},
    "yarn": QWEN2 | {"rope_theta": 1e6, "rope_scaling": YARN_ROPE},
    "yarn-tuned": LLAMA | {"rope_scaling": YARN_ROPE | {"beta_fast": 90, "beta_slow": 9, "attention_factor": 1.3}},
    "yarn-mscale": LLAMA | {"rope_scaling": YARN_ROPE | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}},
    "mistral-no-window": MISTRAL | {"sliding_window": None, "head_dim": None},
    "mistral-default-kv-heads": without(MISTRAL, "num_key_value_heads") | {"num_attention_heads": 16},
    "mistral-layer-types": MISTRAL
    | {"sliding_window": 9, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen2-window-unused": QWEN2 | {"sliding_window": 9, "max_window_layers": 0, "tie_word_embeddings": True},
    "qwen2-window-later-layers": QWEN2 | QWEN_WINDOW | {"max_window_layers": 1},
    "qwen2-window-default-layers": QWEN2 | QWEN_WINDOW,
    "qwen3-layer-types": QWEN3 | QWEN_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "qwen3-default-head-dim": without(QWEN3, "head_dim") | {"attention_bias": True},
    "gpt2-untied": GPT2 | {"tie_word_embeddings": False, "n_inner": 100, "activation_function": "gelu"},
    "gpt2-unscaled": GPT2 | {"scale_attn_weights": False, "activation_function": "relu", "layer_norm_epsilon": 0.1},
    "gpt2-layer-scaled": GPT2 | {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
    "phi-2": without(PHI, "num_key_value_heads")
    | {"num_attention_heads": 2, "hidden_size": 160, "partial_rotary_factor": 0.4},
    "phi-head-norms": PHI | {"qk_layernorm": True, "hidden_act": "relu", "tie_word_embeddings": True},
    "phi-yarn": PHI | {"rope_scaling": YARN_ROPE, "partial_rotary_factor": 0.75, "layer_norm_eps": 0.1},
}

# The head sizes of real models, which have tuned kernels.
WIDE = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}
WIDE_CONFIGS = {
    "llama-64": CONFIGS["llama-3"] | WIDE | {"tie_word_embeddings": True},
    "llama-128": LLAMA | WIDE | {"head_dim": 128},
    "mistral-128": MISTRAL | WIDE | {"head_dim": 128, "sliding_window": 70},
    "qwen2-64": QWEN2 | WIDE,
    "qwen3-128": QWEN3 | WIDE | {"head_dim": 128},
    "gpt2-64": GPT2 | {"n_embd": 256},
    "phi-64": PHI | WIDE,
}


def make_model(folder, config, dtype=torch.float32, **saving):
    """Saves a model whose every weight matters, and returns it in f32 with its weights rounded to `dtype`."""
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)

    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            weight.data.normal_(0, weight.shape[0 if ".c_" in name else 1] ** -0.5)
        else:
            weight.data.normal_(0 if name.endswith("bias") else 1, 0.2)

    model.to(dtype).save_pretrained(folder, **saving)
    return load(folder, torch.float32)


def load(folder, dtype):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def some_tokens(count, seed=0):
    return torch.randint(VOCABULARY, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


@torch.no_grad()
def logits_of(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float()


def feed_then_step(state, tokens, steps):
    fed = state.feed(tokens[:-steps], all_logits=True)
    return torch.cat([fed, *(state.step([token]) for token in tokens[-steps:])])


def assert_same(actual, expected):
    """For f32, on logits whose spread is about 1."""
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def assert_as_accurate(actual, peer, exact):
    """For half types: Wick strays from the f32 logits at most about as far as transformers does in the same dtype."""
    assert (actual - exact).square().mean().sqrt() <= 1.25 * (peer - exact).square().mean().sqrt()
    assert (actual - exact).abs().max() <= 2 * (peer - exact).abs().max()


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_under_both_config_styles(tmp_path, name):
    tokens = some_tokens(75)
    expected = logits_of(make_model(tmp_path, CONFIGS[name]), tokens)

    saved = json.loads((tmp_path / "config.json").read_text())
    for config in (saved, CONFIGS[name]):
        (tmp_path / "config.json").write_text(json.dumps(config))
        assert_same(feed_then_step(State(tmp_path), tokens, 15), expected)


LONG_CONFIGS = {name: CONFIGS[name] for name in ("llama", "llama-linear", "llama-3", "yarn", "qwen3")} | {
    "mistral-default-window": MISTRAL,
    "gpt2": GPT2 | {"n_positions": 8200},
}


@pytest.mark.parametrize("name", LONG_CONFIGS)
def test_long_positions(tmp_path, name):
    heads = {"n_head": 2, "n_embd": 64} if name == "gpt2" else {"num_attention_heads": 2, "head_dim": 32}
    tokens = some_tokens(8200)
    expected = logits_of(make_model(tmp_path, LONG_CONFIGS[name] | heads), tokens)
    assert_same(feed_then_step(State(tmp_path), tokens, 4), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", WIDE_CONFIGS)
def test_half_types(tmp_path, name, dtype):
    tokens = some_tokens(200)
    exact = logits_of(make_model(tmp_path, WIDE_CONFIGS[name], dtype), tokens)
    peer = logits_of(load(tmp_path, dtype), tokens)

    state = State(tmp_path)
    actual = feed_then_step(state, tokens, 16)
    assert state.dtype == dtype
    assert_as_accurate(actual[:-16], peer[:-16], exact[:-16])
    assert_as_accurate(actual[-16:], peer[-16:], exact[-16:])


@pytest.mark.parametrize("head_dim", [64, 128])
def test_long_positions_in_bf16(tmp_path, head_dim):
    config = CONFIGS["llama-3"] | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": head_dim}
    tokens = some_tokens(4400)
    exact = logits_of(make_model(tmp_path, config, torch.bfloat16), tokens)
    peer = logits_of(load(tmp_path, torch.bfloat16), tokens)

    actual = feed_then_step(State(tmp_path), tokens, 32)
    for part in (slice(None, -32), slice(-32, None)):
        assert_as_accurate(actual[part], peer[part], exact[part])


@pytest.mark.parametrize("name", ["llama-64", "qwen3-128"])
def test_batches_in_bf16(tmp_path, name):
    model = make_model(tmp_path, WIDE_CONFIGS[name], torch.bfloat16)
    half = load(tmp_path, torch.bfloat16)
    sequences = [some_tokens(length, seed=length) for length in (17, 150, 70)]

    state = State(tmp_path, batch=3)
    for index, tokens in enumerate(sequences):
        state.feed(tokens[:-16], sequence=index)
    actual = torch.stack([state.step([tokens[at] for tokens in sequences]) for at in range(-16, 0)], dim=1)

    for index, tokens in enumerate(sequences):
        assert_as_accurate(actual[index], logits_of(half, tokens)[-16:], logits_of(model, tokens)[-16:])


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_another_dtype_than_the_stored_one(tmp_path, name):
    tokens = some_tokens(40)
    expected = logits_of(make_model(tmp_path, CONFIGS[name], torch.bfloat16), tokens)
    assert_same(State(tmp_path, torch.float32).feed(tokens, all_logits=True), expected)

    peer = logits_of(load(tmp_path, torch.float16), tokens)
    assert_as_accurate(State(tmp_path, torch.float16).feed(tokens, all_logits=True), peer, expected)


def test_shards(tmp_path):
    tokens = some_tokens(20)
    expected = logits_of(make_model(tmp_path, QWEN2, max_shard_size="150KB"), tokens)
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_same(State(tmp_path).feed(tokens), expected[-1])


REWRITES = {
    "no-prefix": lambda weights: {name.split(".", 1)[1]: weight for name, weight in weights.items()},
    "head-too": lambda weights: weights | {"lm_head.weight": torch.randn(VOCABULARY, 96) / 10},
    "head-only": lambda weights: {
        "lm_head.weight" if "wte" in name or "embed_tokens" in name else name: weight
        for name, weight in weights.items()
    },
}


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("name", ["llama-tied", "gpt2"])
def test_other_ways_to_store_a_tied_model(tmp_path, name, rewrite):
    make_model(tmp_path, CONFIGS[name])
    path = tmp_path / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    path.unlink()
    save_file(REWRITES[rewrite](weights), path, {"format": "pt"})

    tokens = some_tokens(20)
    assert_same(State(tmp_path).feed(tokens), logits_of(load(tmp_path, torch.float32), tokens)[-1])


@pytest.mark.parametrize("name", FAMILIES)
def test_feeding_in_pieces_and_rewinding(tmp_path, name):
    tokens = some_tokens(230)
    expected = logits_of(make_model(tmp_path, FAMILIES[name]), tokens)

    state = State(tmp_path)
    for start, stop in ((0, 2), (2, 5), (5, 6), (6, 70), (70, 71), (71, 230)):
        assert_same(state.feed(tokens[start:stop], all_logits=True), expected[start:stop])

    state.rewind(100)
    state.feed(some_tokens(50, seed=1))
    state.rewind(100)
    assert_same(state.step(tokens[100:101])[0], expected[100])
    assert_same(state.feed(tokens[101:120]), expected[119])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_batch_of_unequal_lengths(tmp_path, name):
    model = make_model(tmp_path, FAMILIES[name])
    starts = (1, 60, 0, 33)
    sequences = [some_tokens(start + 12, seed=start) for start in starts]
    expected = [logits_of(model, tokens) for tokens in sequences]

    state = State(tmp_path, batch=len(starts))
    for index, start in enumerate(starts):
        if start:
            assert_same(state.feed(sequences[index][:start], sequence=index), expected[index][start - 1])

    # One sequence sits out each step, and the longest outgrows the cache on the way.
    lengths = list(starts)
    for step in range(12):
        active = [index for index in range(len(starts)) if index != step % len(starts)]
        logits = state.step([sequences[i][lengths[i]] if i in active else NO_TOKEN for i in range(len(starts))])
        for index in active:
            assert_same(logits[index], expected[index][lengths[index]])
            lengths[index] += 1


@pytest.mark.parametrize("penalty", [1.0, 1.3, 0.8])
@pytest.mark.parametrize("name", ["mistral", "gpt2"])
def test_greedy_generation(tmp_path, name, penalty):
    model = make_model(tmp_path, FAMILIES[name] | {"eos_token_id": None})
    prompts = [some_tokens(length, seed=length) for length in (5, 40, 1)]

    actual = State(tmp_path, batch=3).generate(prompts, 24, repeat_penalty=penalty)
    for prompt, tokens in zip(prompts, actual, strict=True):
        ids = torch.tensor([prompt])
        expected = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=24, do_sample=False, repetition_penalty=penalty
        )
        assert tokens == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("sampling", [{"top_k": 20, "repeat_penalty": 1.2}, {"top_p": 0.8}], ids=str)
def test_a_sampled_batch_equals_each_prompt_alone(tmp_path, sampling):
    make_model(tmp_path, LLAMA)
    prompts = [some_tokens(length, seed=length) for length in (5, 40, 1)]
    sampling = sampling | {"temperature": 0.9, "seed": 7}

    alone = [State(tmp_path).generate([prompt], 24, **sampling)[0] for prompt in prompts]
    assert State(tmp_path, batch=3).generate(prompts, 24, **sampling) == alone


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.3},
        {"temperature": 1.5, "top_k": 12},
        {"temperature": 0.5, "top_p": 0.7},
        {"temperature": 2.0, "top_k": 30, "top_p": 0.6, "repeat_penalty": 1.2},
        {"temperature": 1.0, "top_k": 10, "repeat_penalty": 0.6, "repeat_last_n": 5},
    ],
    ids=str,
)
def test_sampling_follows_transformers_distribution(options, dtype):
    logits = (2 * torch.randn(1000, generator=torch.Generator().manual_seed(3))).to(dtype)
    history = logits.argsort(descending=True)[[0, 2, 2, 5, 5, 9, 90, 120]].tolist()

    seen = torch.tensor([history[-options.get("repeat_last_n", 0) :]])
    scores = logits.float()[None]
    for step in (
        transformers.RepetitionPenaltyLogitsProcessor(options.get("repeat_penalty", 1.0)),
        transformers.TemperatureLogitsWarper(options["temperature"]),
        transformers.TopKLogitsWarper(options.get("top_k", len(logits))),
        transformers.TopPLogitsWarper(options.get("top_p", 1.0)),
    ):
        scores = step(seen, scores)

    draws = 4000
    expected = draws * scores[0].softmax(0)
    counts = torch.bincount(torch.tensor(sample(logits, history, draws, **options)), minlength=len(logits))
    assert not counts[expected == 0].any()
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + 1).all()
