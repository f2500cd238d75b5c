"""wick ner, classify and embed give what transformers does, on small random-weight models. Needs no network."""

import json
import os
import random
import re
import select
import string
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from encoder_api import assert_same_entities, make_model, run_wick, wick
from model_api import BUILD, DEVICE
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, pipeline

LIMIT = 40
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "é", "##é", '"', "\\", "."]
WORDS += [mark + letter for letter in string.ascii_letters for mark in ("", "##")]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "I-NON-STOP", "DATE"]
BERT = {
    "model_type": "bert",
    "vocab_size": len(WORDS),
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
TEXTS = ["the cat sat.", 'é "Café" 日本 🙂 \\ the Zoo', "x", "Alice sat the cat at home. the cat sat", "the  cat\tsat"]


def make(folder, task, **settings):
    model = make_model(folder, BERT | settings, task)
    (folder / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "model_max_length": LIMIT}))
    return model, AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """For each command, a folder, and its model and tokenizer."""
    root = tmp_path_factory.mktemp("encoders")
    settings = {"ner": {"id2label": dict(enumerate(TAGS))}, "classify": {"num_labels": 3}, "embed": {}}
    return {task: (root / task, *make(root / task, task, **settings[task])) for task in settings}


def some_text(words, seed):
    return " ".join(random.Random(seed).choices(["the", "cat", "sat", "é", "Bo", "dog", ".", "日"], k=words))


@pytest.mark.parametrize(("flags", "strategy"), [([], "none"), (["--group"], "simple"), (["--whole-words"], "first")])
def test_entities(models, flags, strategy):
    folder, model, tokenizer = models["ner"]
    find = pipeline(
        "token-classification", model=model, tokenizer=tokenizer, aggregation_strategy=strategy, device="cpu"
    )
    texts = TEXTS + [some_text(12, seed) for seed in range(20)]

    results = wick("ner", "-m", folder, *flags, texts=texts)
    assert len({each["entity"] for result in results for each in result["entities"]}) > 2
    for text, result in zip(texts, results, strict=True):
        assert_same_entities(result["entities"], find(text), 1e-5)


@torch.no_grad()
@pytest.mark.parametrize("tokens", [LIMIT - 2, LIMIT - 1, 66, 67, 150])
def test_a_long_text_runs_in_windows(models, tokens):
    """Each token is judged by the window in which it stands farthest from an edge."""
    folder, model, tokenizer = models["ner"]
    words = random.Random(tokens).choices(["the", "cat", "é", "x", "."], k=tokens)
    body, overlap = LIMIT - 2, LIMIT // 4

    verdicts = {}
    for first in range(0, max(tokens - overlap, 1), body - overlap):
        window = tokenizer(" ".join(words[first : first + body]), return_tensors="pt")
        for at, scores in enumerate(model(**window).logits[0, 1:-1].softmax(-1)):
            if first == 0 or at >= overlap // 2:
                verdicts[first + at] = scores.max(0)

    expected = []
    for index, (score, label) in sorted(verdicts.items()):
        end = len(" ".join(words[: index + 1]))
        place = {"word": words[index], "start": end - len(words[index]), "end": end, "index": index + 1}
        expected += [{"entity": TAGS[label], "score": score, **place}] if label else []

    status, output, errors = run_wick("ner", "-m", folder, "--json", "-s", " ".join(words))
    assert (status, errors, len(verdicts)) == (0, "", tokens)
    assert_same_entities(json.loads(output)["entities"], expected, 1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"id2label": {0: 'say "no"', 1: "é", 2: "c"}},
        {"num_labels": 1},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
    ],
    ids=["softmax", "one-logit", "multi-label", "regression"],
)
def test_classes(tmp_path, settings):
    model, tokenizer = make(tmp_path, "classify", **settings)
    classify = pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu", truncation=True)
    texts = [*TEXTS, some_text(90, 0)]
    pairs = [("the cat", "sat."), (some_text(50, 1), "x"), (some_text(30, 2), some_text(40, 3))]

    results = wick("classify", "-m", tmp_path, "--all-scores", texts=texts)
    results += wick("classify", "-m", tmp_path, "--all-scores", "--pairs", texts=map("\t".join, pairs))
    for given, result in zip(texts + [{"text": a, "text_pair": b} for a, b in pairs], results, strict=True):
        expected = classify(given, top_k=None)
        assert result["label"] == expected[0]["label"]
        assert result["score"] == pytest.approx(expected[0]["score"], abs=1e-5)
        scores = {each["label"]: each["score"] for each in result["scores"]}
        assert scores == pytest.approx({each["label"]: each["score"] for each in expected}, abs=1e-5)

    sentences = [word for text in pairs[0] for word in ("-s", text)]
    (alone,) = wick("classify", "-m", tmp_path, "--pairs", *sentences)
    assert alone == {"label": results[-3]["label"], "score": pytest.approx(results[-3]["score"], abs=1e-5)}


@torch.no_grad()
def states_of(model, tokenizer, text, limit=LIMIT):
    return model(**tokenizer(text, return_tensors="pt", truncation=True, max_length=limit)).last_hidden_state[0]


def write_modules(folder, *modules, **settings):
    """Each module is its class's name and its config."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, config) in enumerate(modules, 1):
        listed.append({"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"})
        if config:
            (folder / listed[-1]["path"]).mkdir()
            (folder / listed[-1]["path"] / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))


def embeddings(folder, texts, *flags):
    return torch.tensor([result["embedding"] for result in wick("embed", "-m", folder, *flags, texts=texts)])


def test_many_texts_keep_their_order(models):
    folder, model, tokenizer = models["embed"]
    distinct = [some_text(1 + seed * 7 % 45, seed) for seed in range(50)]
    order = random.Random(0).choices(range(50), k=1100)
    assert sum(len(distinct[index]) for index in order) > 64 << 10

    expected = torch.stack([states_of(model, tokenizer, text).mean(0) for text in distinct])
    torch.testing.assert_close(
        embeddings(folder, [distinct[index] for index in order]), expected[order], atol=1e-5, rtol=0
    )


def test_every_pooling_and_a_dense_layer(tmp_path):
    model, tokenizer = make(tmp_path, "embed")
    modes = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
    pooling = {f"pooling_mode_{mode}": True for mode in modes}
    dense = {"in_features": 192, "out_features": 7, "activation_function": "torch.nn.modules.activation.Tanh"}
    write_modules(tmp_path, ("Pooling", pooling), ("Dense", dense), ("Normalize", None), max_seq_length=12)
    weight, bias = torch.randn(7, 192) / 30, torch.randn(7)
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense" / "model.safetensors")

    def expected(text):
        x = states_of(model, tokenizer, text, 12)
        ranks = torch.arange(1.0, len(x) + 1)
        pooled = torch.cat([x[0], x.amax(0), x.mean(0), x.sum(0) / len(x) ** 0.5, ranks @ x / ranks.sum(), x[-1]])
        return torch.nn.functional.normalize((weight @ pooled + bias).tanh(), dim=0)

    torch.testing.assert_close(embeddings(tmp_path, TEXTS), torch.stack([*map(expected, TEXTS)]), atol=1e-5, rtol=0)


def test_a_prompt_and_lower_case(tmp_path):
    model, tokenizer = make(tmp_path, "embed")
    write_modules(tmp_path, ("Pooling", {"pooling_mode": "cls"}), do_lower_case=True)
    prompts = {"prompts": {"query": "Q. "}, "default_prompt_name": "query"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))

    for flags, text in (([], "q. the café"), (["--prompt", ""], "the café"), (["--prompt", "x "], "x the café")):
        actual = embeddings(tmp_path, ["THE CAFÉ"], *flags)[0]
        torch.testing.assert_close(actual, states_of(model, tokenizer, text)[0], atol=1e-5, rtol=0)

    assert run_wick("embed", "-m", tmp_path, "--prompt", b"\xff", "-s", "x") == (
        1,
        "",
        "wick: wk_embed: the prompt is not valid UTF-8\n",
    )


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (("LSTM", None), "sentence_transformers.models.LSTM"),
        (("Dense", {"module_input_name": "token_embeddings"}), '"module_input_name": "token_embeddings"'),
        (("Normalize", {"module_output_name": "other"}), '"module_output_name": "other"'),
    ],
)
def test_a_module_that_wick_lacks_is_named(tmp_path, module, words):
    make(tmp_path, "embed")
    write_modules(tmp_path, ("Pooling", {"pooling_mode": "mean"}), module)
    status, _, errors = run_wick("embed", "-m", tmp_path, "-s", "x")
    assert status == 1 and words in errors


def test_the_example(models):
    folder, model, tokenizer = models["ner"]
    find = pipeline(
        "token-classification", model=model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
    )
    output = subprocess.check_output([BUILD / "examples/example_entities", folder, *TEXTS[:2]], encoding="utf-8")

    found = re.findall(r"text (\d): (\S+) \S+ (.*)\n", output)
    assert found and found == [
        (str(number), each["entity_group"], text[each["start"] : each["end"]])
        for number, text in enumerate(TEXTS[:2], 1)
        for each in find(text)
    ]


@pytest.mark.parametrize("task", ["ner", "classify", "embed"])
def test_files_as_people_save_them(models, tmp_path, task):
    def run(content):
        (tmp_path / "texts").write_bytes(content)
        return run_wick(task, "-m", models[task][0], "--json", "--input", tmp_path / "texts")

    clean = run(b"the cat\nx sat\n")
    assert clean[0] == 0 and clean[1].count("\n") == 2
    assert run(b"\xef\xbb\xbfthe cat\r\n\r\n \t\r\nx sat") == clean
    assert run(b"") == (0, "", "")

    for bad in (b"caf\xe9", b"a\0b"):
        status, output, errors = run(b"the cat\n\nx sat\n" + bad + b"\nthe\n")
        assert (status, output.count("\n")) == (1, 2)
        assert re.fullmatch(r"wick: [^,]*texts, line 4: [^,]*UTF-8.*\n", errors) and errors.count("line") == 1


@pytest.mark.parametrize("task", ["classify", "embed"])
def test_a_cut_text_gets_a_warning(models, task):
    status, output, errors = run_wick(task, "-m", models[task][0], stdin=b"x\n\n" + b"cat " * (LIMIT + 3))
    assert (status, output.count("\n")) == (0, 2)
    assert re.fullmatch(r"wick: warning: standard input, line 3: .* cut by 5 tokens\n", errors)


def test_results_come_while_the_input_is_still_open(models):
    """None waits behind a blank line, half of a line's end or a line that is unfinished."""
    command = [BUILD / "wick", "classify", "-m", models["classify"][0], "--device", DEVICE, "--threads", "1"]
    expected = run_wick(*command[1:], stdin=b"the cat\nx\nsat the\ncat")[1].splitlines(keepends=True)
    writes = [b"the cat\n" + b" \n" * 20000, b"x\r", b"\nsat the\nc", b"at\n"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        for written, line in zip(writes, expected, strict=True):
            os.write(child.stdin.fileno(), written)
            assert select.select([child.stdout], [], [], 120)[0]
            assert child.stdout.readline().decode() == line


@pytest.mark.skipif(sys.platform != "linux" or DEVICE != "cpu", reason="reads the CPU's peak memory from /proc")
@pytest.mark.parametrize("task", ["ner", "classify", "embed"])
def test_a_long_input_needs_no_more_memory_than_a_short_one(models, task):
    """The spaces make 24 MB of text out of few tokens."""
    lines = "".join(some_text(1 + seed % 6, seed) + " " * 4000 + "\n" for seed in range(12)).encode()
    command = [BUILD / "wick", task, "-m", models[task][0], "--cpu", "--threads", "1"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def peak_after(rounds):
            for _ in range(rounds):
                child.stdin.write(lines)
                child.stdin.flush()
                assert all(child.stdout.readline() for _ in range(12))
            return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{child.pid}/status").read_text())[1]) << 10

        early = peak_after(20)
        assert peak_after(500) - early < 4 << 20


def test_a_line_that_is_not_a_pair(models):
    for bad in (b"x", b"x\tx\tx"):
        status, output, errors = run_wick("classify", "-m", models["classify"][0], "--pairs", stdin=b"x\tcat\n\n" + bad)
        assert (status, output.count("\n")) == (1, 1)
        assert errors == "wick: standard input, line 3: with --pairs, a line is two texts with one tab between them\n"


def test_an_architecture_that_wick_lacks_is_named_before_its_missing_tokenizer(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    status, _, errors = run_wick("classify", "-m", tmp_path, "-s", "x")
    assert status == 1 and '"model_type" is "vit"' in errors


def test_id2label(models):
    def run(names):
        return run_wick("classify", "-m", models["classify"][0], "-s", "x", "--all-scores", "--id2label", names)

    _, plain, _ = run("LABEL_0,LABEL_1,LABEL_2")
    named = plain.replace("LABEL_0", "a").replace("LABEL_1", "b c").replace("LABEL_2", "é")
    for names in ('{"2": "é", "0": "a", "1": "b c"}', '["a", "b c", "é"]', "a, b c ,é"):
        assert run(names) == (0, named, "")

    assert run("a,b") == (1, "", "wick: the model has 3 labels, but the names given are for 2\n")
    for wrong in ('{"0": "a", "2": "b"}', '{"0": "a"', "a,,b", "", "[1, 2, 3]", b"a,b,\xff"):
        assert run(wrong)[0] == 2


def test_id2label_where_the_config_has_none(tmp_path):
    model, tokenizer = make(tmp_path, "classify", num_labels=3)
    (tmp_path / "config.json").write_text(json.dumps(BERT | {"architectures": ["BertForSequenceClassification"]}))
    score, label = model(**tokenizer("x", return_tensors="pt")).logits[0].softmax(0).max(0)

    expected = {"label": "abc"[label], "score": pytest.approx(score.item(), abs=1e-5)}
    assert wick("classify", "-m", tmp_path, "-s", "x", "--id2label", "a,b,c") == [expected]


def test_classify_takes_the_flags_of_ner(models):
    words = ["classify", "-m", models["classify"][0], "-s", "x"]
    status, output, errors = run_wick(*words, "--group")
    assert (status, output) == run_wick(*words)[:2] and errors.startswith("wick: --group is ignored")


def test_a_partly_cached_model_without_a_network(models, tmp_path, monkeypatch):
    folder, model, tokenizer = models["embed"]
    cached, commit = tmp_path / "models--owner--model", "a" * 40
    snapshot = cached / "snapshots" / commit
    for made in (snapshot, cached / "refs", cached / ".no_exist" / commit):
        made.mkdir(parents=True)
    (cached / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    tokenizer.backend_tokenizer.save(str(snapshot / "tokenizer.json"))
    ids = subprocess.check_output([BUILD / "wick", "tokenize", "-m", "owner/model", "--json", "-s", TEXTS[0]])
    assert json.loads(ids) == {"ids": tokenizer(TEXTS[0]).input_ids}

    # This much is what transformers leaves, whether or not the model has a pooling of its own.
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).symlink_to(folder / name)
    status, output, errors = run_wick("embed", "-m", "owner/model", "-s", "x")
    assert (status, output) == (1, "")
    assert re.fullmatch(r"wick: modules.json of owner/model is not in the cache, .* name its folder .*\n", errors)

    (cached / ".no_exist" / commit / "modules.json").touch()
    for name in (snapshot, "owner/model"):
        torch.testing.assert_close(
            embeddings(name, ["x"])[0], states_of(model, tokenizer, "x").mean(0), atol=1e-5, rtol=0
        )


def test_use_pth(tmp_path):
    make(tmp_path, "classify")
    weights = load_file(tmp_path / "model.safetensors")
    torch.save(
        weights | {"classifier.weight": torch.zeros(2, 32), "classifier.bias": torch.tensor([0, 1.0])},
        tmp_path / "pytorch_model.bin",
    )

    from_pth = [{"label": "LABEL_1", "score": 0.731059}]
    assert wick("classify", "-m", tmp_path, "-s", "x", "--use-pth") == from_pth
    assert wick("classify", "-m", tmp_path, "-s", "x") != from_pth


def test_benchmark_iters(models):
    words = ["ner", "-m", models["ner"][0], "-s", "the cat", "-s", "x"]
    status, output, errors = run_wick(*words, "--benchmark-iters", "3")
    assert (status, output) == run_wick(*words)[:2]

    times = re.search(r"3 runs of 2 texts: minimum (\S+) ms, mean (\S+) ms, maximum (\S+) ms\n", errors).groups()
    assert 0 < float(times[0]) <= float(times[1]) <= float(times[2])


@pytest.mark.parametrize("fitting", ["ner", "classify", "embed", "generate"])
def test_the_wrong_kind_of_model_names_the_command_that_fits(models, tmp_path, fitting):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    folder = models[fitting][0] if fitting in models else tmp_path
    calls = [[task, "-s", "x"] for task in models if task != fitting]
    image = Path(__file__).parents[1] / "formats/fixtures/progressive.jpg"
    calls += [["zero-shot", "--image", image, "--label", "x"], ["describe", "--image", image]]
    if fitting != "generate":
        calls += [["generate", "--prompt", "x"], ["chat", "--prompt", "x"], ["perplexity"], ["bench"]]
        calls += [["quantize", "-o", tmp_path / "out.gguf"], ["finetune", "--input", "-", "-o", tmp_path / "tuned"]]

    for call in calls:
        status, output, errors = run_wick(*call, "-m", folder, stdin=b"the cat sat " * 50)
        assert (status, output, errors.count("\n")) == (1, "", 1), call
        assert f"use 'wick {fitting}'" in errors, call
