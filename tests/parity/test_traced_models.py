"""Every kind of model shows its layers in a trace, and its products have the FLOPs that its weights imply."""

import json

import pytest
from test_models import FAMILIES, make_model
from test_siglip import CONFIG, make_siglip
from test_text_commands import make
from vision_files import photo, results_of


def traced(folder, *words):
    """Each op, with the names of the spans around it on its track."""
    path = folder / "trace.json"
    results_of(*words, "-m", folder, "--trace", path)
    events = [each for each in json.loads(path.read_text())["traceEvents"] if each["ph"] == "X"]
    for each in events:
        each["start"], each["end"] = round(each["ts"] * 1000), round((each["ts"] + each["dur"]) * 1000)

    def holds(span, op):
        return span["tid"] == op["tid"] and span["start"] <= op["start"] and op["end"] <= span["end"]

    spans = [each for each in reversed(events) if each["cat"] == "span"]
    return [(op, tuple(span["name"] for span in spans if holds(span, op))) for op in events if op["cat"] == "op"]


def places_of(ops, name):
    return {spans for op, spans in ops if name in op["name"]}


@pytest.mark.parametrize("family", ["llama", "gpt2", "phi"])
def test_a_language_model(tmp_path, family):
    model = make_model(tmp_path, FAMILIES[family])
    ops = traced(tmp_path, "bench", "--prompt-tokens", "4", "--new-tokens", "3", "--runs", "1")
    passes = [(kind, f"layer {index}") for kind in ("prefill", "decode") for index in range(2)]
    assert places_of(ops, "attention") == {(*each, "attention") for each in passes}
    assert {spans for _, spans in ops} >= {(*each, "feed-forward") for each in passes}

    last = [op for op, spans in ops if spans[:2] == ("decode", "layer 1")]
    steps = sum("attention" in op["name"] and "flops" in op["args"] for op in last)
    weights = sum(each.numel() for name, each in model.named_parameters() if ".1." in name and each.dim() == 2)
    assert sum(op["args"].get("flops", 0) for op in last if op["name"] != "attention") == 2 * weights * steps > 0


def test_an_encoder(tmp_path):
    make(tmp_path, "embed")
    ops = traced(tmp_path, "embed", "-s", "the cat sat")
    assert places_of(ops, "attention") == {(f"layer {index}", "attention") for index in range(2)}
    assert places_of(ops, "gelu") == {(f"layer {index}", "feed-forward") for index in range(2)}


def test_both_towers(tmp_path):
    make_siglip(tmp_path, CONFIG)
    photo(40, 40).save(tmp_path / "photo.png")
    ops = traced(tmp_path, "zero-shot", "--image", tmp_path / "photo.png", "--label", "a cat")
    layers = [(f"layer {index}", "attention") for index in range(CONFIG["text_config"]["num_hidden_layers"])]
    pooling = ()
    assert places_of(ops, "attention") == {*layers, *(("vision tower", *each) for each in layers), pooling}
