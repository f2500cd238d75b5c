"""Random-weight text encoders made by transformers give its outputs in Wick, on $WICK_TEST_DEVICE. Needs no network."""

import copy
import json

import pytest
import torch
from encoder_api import HAS_SIMULATOR, Encoder, make_model
from model_api import WickError
from safetensors.torch import load_file, save_file

VOCABULARY = 131
COMMON = {"vocab_size": VOCABULARY, "max_position_embeddings": 80, "num_labels": 5}
SMALL = COMMON | {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 3}
BERT = {"model_type": "bert", **SMALL}
DEBERTA = {"model_type": "deberta-v2", **SMALL}

# The settings of microsoft/deberta-v3-base, with fewer buckets.
DEBERTA_V3 = DEBERTA | {
    "relative_attention": True,
    "position_buckets": 16,
    "max_relative_positions": -1,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_biased_input": False,
}
FAMILIES = {
    "bert": BERT,
    "roberta": SMALL | {"model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": SMALL | {"model_type": "xlm-roberta", "type_vocab_size": 1},
    "distilbert": COMMON | {"model_type": "distilbert", "dim": 48, "hidden_dim": 72, "n_layers": 2, "n_heads": 3},
    "deberta-v3": DEBERTA_V3,
}
VARIANTS = {
    "bert-relu": BERT | {"hidden_act": "relu", "layer_norm_eps": 0.1, "type_vocab_size": 3},
    "camembert": SMALL | {"model_type": "camembert", "pad_token_id": 4},
    "deberta-absolute": DEBERTA | {"type_vocab_size": 2, "pos_att_type": ["c2p"]},
    "deberta-v2": DEBERTA_V3 | {"conv_kernel_size": 3, "conv_act": "gelu", "pooler_hidden_act": "tanh"},
    "deberta-one-layer": DEBERTA_V3 | {"conv_kernel_size": 5, "conv_groups": 4, "num_hidden_layers": 1},
    "deberta-own-keys": DEBERTA_V3 | {"share_att_key": False, "norm_rel_ebd": "none", "pos_att_type": ["c2p", "p2c"]},
    "deberta-c2p": DEBERTA_V3 | {"share_att_key": False, "pos_att_type": "C2P"},
    "deberta-p2c": DEBERTA_V3 | {"share_att_key": False, "pos_att_type": ["p2c"]},
    "deberta-no-buckets": DEBERTA_V3 | {"position_buckets": -1},
    "deberta-clamped": DEBERTA_V3 | {"position_buckets": -1, "max_relative_positions": 9},
    "deberta-clamped-buckets": DEBERTA_V3 | {"position_buckets": 7, "max_relative_positions": 20},
    "deberta-projected": DEBERTA_V3 | {"embedding_size": 20, "position_biased_input": True, "type_vocab_size": 2},
}
WIDE = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}


def some_rows(model, lengths):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(VOCABULARY, (len(lengths), max(lengths)), generator=generator)
    ids[0, 2] = model.config.pad_token_id
    types = torch.randint(max(getattr(model.config, "type_vocab_size", 0), 1), ids.shape, generator=generator)
    return {"ids": ids, "lengths": torch.tensor(lengths), "types": types}


@torch.no_grad()
def each_alone(model, ids, lengths, types):
    """Each row's hidden states and its head's output, with no padding."""
    for row, length in enumerate(lengths):
        extra = {} if model.config.model_type == "distilbert" else {"token_type_ids": types[row, None, :length]}
        output = model(ids[row, None, :length], output_hidden_states=True, **extra)
        states = output.hidden_states[-1][0].float()
        yield states, output.logits[0].float() if "logits" in output else states.mean(0)


def flat(outputs, lengths):
    rows = (row[:length] if row.dim() == 2 else row for row, length in zip(outputs, lengths, strict=True))
    return torch.cat([row.flatten() for row in rows])


def compare(encoder, model, lengths=(70, 3, 1, 41)):
    rows = some_rows(model, lengths)
    for hidden_states, expected in zip((True, False), zip(*each_alone(model, **rows), strict=True), strict=True):
        actual = encoder.run(**rows, hidden_states=hidden_states)
        torch.testing.assert_close(flat(actual, lengths), flat(expected, lengths), atol=5e-5, rtol=0)


def compare_in_half(encoder, model, dtype, lengths=(70, 3, 41)):
    """Wick is about as near to the f32 result as PyTorch is in the same dtype."""
    rows = some_rows(model, lengths)
    exact = flat([states for states, _ in each_alone(model, **rows)], lengths)
    theirs = flat([states for states, _ in each_alone(copy.deepcopy(model).to(dtype), **rows)], lengths)
    ours = flat(encoder.run(**rows, hidden_states=True), lengths)
    assert (ours - exact).norm() < 1.25 * (theirs - exact).norm()


@pytest.mark.parametrize("task", ["ner", "classify", "embed"])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_with_each_head(tmp_path, name, task):
    model = make_model(tmp_path, FAMILIES[name], task)
    compare(Encoder(tmp_path), model)


@pytest.mark.parametrize("name", VARIANTS)
def test_settings(tmp_path, name):
    model = make_model(tmp_path, VARIANTS[name], "classify")

    # transformers saves pos_att_type as a list, whichever way it was written.
    edit_config(tmp_path, **{key: value for key, value in VARIANTS[name].items() if key != "num_labels"})
    compare(Encoder(tmp_path), model)


def test_the_real_buckets_at_every_distance(tmp_path):
    model = make_model(tmp_path, DEBERTA_V3 | {"position_buckets": 256, "max_position_embeddings": 512}, "ner")
    encoder = Encoder(tmp_path)
    compare(encoder, model, (512,))
    compare(encoder, model, (16, 16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])
@pytest.mark.parametrize("config", [BERT, VARIANTS["deberta-v2"]], ids=["bert", "deberta"])
def test_half_precision(tmp_path, config, dtype):
    model = make_model(tmp_path, config | WIDE, "ner", dtype)
    compare_in_half(Encoder(tmp_path), model, dtype)


def test_quantized_weights(tmp_path):
    model = make_model(tmp_path, DEBERTA_V3 | WIDE, "ner")
    rows = some_rows(model, (40,))
    ((_, expected),) = each_alone(model, **rows)
    error = (Encoder(tmp_path, torch.float32, quantization=b"Q8_0").run(**rows)[0] - expected).norm() / expected.norm()
    assert 1e-4 < error < 0.03


@HAS_SIMULATOR
def test_deberta_on_the_metal_simulator(tmp_path):
    model = make_model(tmp_path, DEBERTA_V3 | WIDE, "ner")
    compare(Encoder(tmp_path, device="metal-sim"), model, (21, 9))


@HAS_SIMULATOR
@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAMILIES, *VARIANTS])
def test_all_on_the_metal_simulator(tmp_path, name):
    config = (FAMILIES | VARIANTS)[name]
    for task in ("ner", "classify", "embed"):
        model = make_model(tmp_path / task, config, task)
        compare(Encoder(tmp_path / task, device="metal-sim"), model)
    for dtype in (torch.float16, torch.bfloat16):
        model = make_model(tmp_path / str(dtype), config, "ner", dtype)
        compare_in_half(Encoder(tmp_path / str(dtype), device="metal-sim"), model, dtype)


@pytest.mark.slow
def test_the_full_shape_of_deberta_v3_base(tmp_path):
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
    config = DEBERTA_V3 | sizes | {"vocab_size": 128100, "position_buckets": 256, "max_position_embeddings": 512}
    model = make_model(tmp_path, config, "ner")
    compare(Encoder(tmp_path), model, (512, 77))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("prefix", ["bert.", ""])
def test_names_from_tensorflow(tmp_path, prefix):
    model = make_model(tmp_path, BERT, "classify")
    renamed = {
        name.replace("bert.", prefix).replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in load_file(tmp_path / "model.safetensors").items()
    }
    save_file(renamed, tmp_path / "old.safetensors")
    compare(Encoder(tmp_path / "old.safetensors"), model)


@pytest.mark.parametrize("task", ["ner", "classify", "embed"])
@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "deberta-v3"])
def test_the_weights_tell_the_head_where_the_config_does_not(tmp_path, name, task):
    model = make_model(tmp_path, FAMILIES[name], task)
    edit_config(tmp_path, architectures=None, id2label=None, label2id=None)
    compare(Encoder(tmp_path), model, (5,))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"position_embedding_type": "relative_key"}, 'setting "position_embedding_type": "relative_key"'),
        ({"is_decoder": True}, 'setting "is_decoder"'),
        ({"hidden_act": "mish"}, 'setting "hidden_act": "mish"'),
        ({"num_attention_heads": 5}, "5 attention heads do not divide a width of 48"),
        ({"id2label": {"0": "a", "2": "b"}}, '"id2label" has no name for label 1'),
        ({"id2label": {"0": "a", "1": "b"}}, r"classifier.weight has the shape \[5, 48\]"),
        ({"num_hidden_layers": 3}, "bert.encoder.layer.2.attention.self.query.weight is missing"),
    ],
)
def test_a_config_that_cannot_be_followed(tmp_path, change, words):
    make_model(tmp_path, BERT, "ner")
    edit_config(tmp_path, **change)
    with pytest.raises(WickError, match=words):
        Encoder(tmp_path)
