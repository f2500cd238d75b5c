"""A SigLIP with random weights, saved by transformers, gives its embeddings and its pipeline's scores."""

import io
import json
import subprocess

import pytest
import sentencepiece
import torch
import transformers
from gguf_files import TEXT, failure, make_folder, run
from model_api import BUILD, DEVICE, WickError
from PIL import Image
from test_models import LLAMA, assert_as_accurate
from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel, SiglipTokenizer
from vision_api import Model
from vision_files import DEVICES_AND_DTYPES, as_tensor, photo, randomize, results_of

TOWER = {"hidden_size": 64, "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIG = {
    "vision_config": TOWER | {"image_size": 34, "patch_size": 8},
    "text_config": TOWER | {"hidden_size": 48, "num_attention_heads": 3, "projection_size": 64, "vocab_size": 400},
}
LABELS = ["A photo of a Cat!", 'le "café", {0} \\ %s', "", "the " * 80]


def make_siglip(folder, config, dtype=torch.float32):
    torch.manual_seed(0)
    model = randomize(SiglipModel(SiglipConfig(**config)))
    model.logit_scale.data.fill_(2.5)
    model.logit_bias.data.fill_(-1)
    model.to(dtype).save_pretrained(folder)

    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXT.lower().splitlines(), "a photo of a cat"]),
        model_writer=pieces,
        vocab_size=400,
        hard_vocab_limit=False,
        character_coverage=0.98,
        minloglevel=2,
        num_threads=1,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    SiglipTokenizer(str(folder / "spiece.model"), model_input_names=["input_ids"]).save_pretrained(folder)
    side = model.config.vision_config.image_size
    SiglipImageProcessor(size={"height": side, "width": side}, image_mean=[0.4, 0.5, 0.6]).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its weights are exact in all three dtypes."""
    return make_siglip(tmp_path_factory.mktemp("siglip"), CONFIG)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    paths = [folder / name for name in ('wide "one".jpg', "tall.png", "small.webp")]
    for path, size in zip(paths, [(150, 61), (50, 90), (20, 20)], strict=True):
        photo(*size).save(path)
    return paths


@torch.no_grad()
def outputs_of(folder, pixels, dtype=torch.float32):
    ids = SiglipTokenizer.from_pretrained(folder)(LABELS, padding="max_length", truncation=True, return_tensors="pt")
    model = SiglipModel.from_pretrained(folder, dtype=dtype)
    output = model(**ids, pixel_values=pixels, interpolate_pos_encoding=True)
    return output.image_embeds.float(), output.text_embeds.float(), output.logits_per_image.float()


def ours(model, pixels):
    images, labels = model.embed_pixels(pixels), model.embed_labels(LABELS)
    return images, labels, model.match_logits(images, labels)


def some_pixels(count, height, width):
    return torch.randn(count, 3, height, width, generator=torch.Generator().manual_seed(height))


def assert_matches(folder, device, dtype, pixels):
    actual, exact = ours(Model(folder, device, dtype), pixels), outputs_of(folder, pixels)
    if dtype == torch.float32:
        torch.testing.assert_close(actual, exact, atol=2e-5, rtol=0)
        return

    for each in zip(actual[:2], outputs_of(folder, pixels, dtype), exact, strict=False):
        assert_as_accurate(*each)


@pytest.mark.parametrize(("device", "dtype"), DEVICES_AND_DTYPES, ids=str)
def test_embeddings_and_logits(folder, device, dtype):
    assert_matches(folder, device, dtype, some_pixels(3, 34, 34))


@pytest.mark.parametrize("size", [(32, 32), (8, 8), (16, 64), (70, 45)], ids=str)
def test_other_image_sizes(folder, size):
    assert_matches(folder, DEVICE, torch.float32, some_pixels(2, *size))


@pytest.mark.slow
@pytest.mark.parametrize(("device", "dtype"), DEVICES_AND_DTYPES, ids=str)
def test_another_image_size_in_each_dtype(folder, device, dtype):
    assert_matches(folder, device, dtype, some_pixels(3, 70, 45))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_base_model_s_shape_and_config(tmp_path, dtype):
    make_siglip(tmp_path, {})
    config = {"model_type": "siglip", "text_config": {"hidden_size": 768}, "vision_config": {"patch_size": 16}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_matches(tmp_path, DEVICE, dtype, some_pixels(2, 224, 224))


def test_many_images_and_labels_give_what_each_gives_alone(folder):
    model = Model(folder, DEVICE)
    images = [as_tensor(photo(20 + index, 30)) for index in range(67)]
    labels = ["a " * index for index in range(35)]

    seen, read = model.embed_images(images, height=48, width=56), model.embed_labels(labels)
    for index in (0, 21, 22, 34):
        torch.testing.assert_close(read[index], model.embed_labels([labels[index]])[0], atol=1e-5, rtol=0)
    for index in (0, 21, 22, 63, 64, 66):
        alone = model.embed_images([images[index]], height=48, width=56)[0]
        torch.testing.assert_close(seen[index], alone, atol=1e-5, rtol=0)


def words_for(folder, paths, labels):
    return ["zero-shot", "-m", folder, *(f"--image={path}" for path in paths), *(f"--label={text}" for text in labels)]


def test_the_command_gives_the_pipeline_s_scores(folder, photos):
    pipeline = transformers.pipeline("zero-shot-image-classification", str(folder), device="cpu")
    results, notes = results_of(*words_for(folder, photos, LABELS))
    assert "label 4 was cut to the model's 64 tokens" in notes and notes.count("\n") == 1

    for path, result in zip(photos, results, strict=True):
        found = pipeline(str(path), candidate_labels=LABELS, hypothesis_template="{}")
        scores = {each["label"]: pytest.approx(each["score"], abs=1e-5) for each in found}
        assert result == {"image": str(path), "scores": [{"label": text, "score": scores[text]} for text in LABELS]}

    lines = run(*words_for(folder, photos[:1], LABELS[:1]), "--device", DEVICE).stdout.decode().splitlines()
    assert lines[0] == str(photos[0]) and lines[1].endswith(f"  {LABELS[0]}")
    assert float(lines[1].split()[0]) == pytest.approx(results[0]["scores"][0]["score"], abs=1e-5)


def test_the_example(folder, photos):
    printed = subprocess.check_output([BUILD / "examples/example_zero_shot", folder, photos[1], *LABELS], text=True)
    pixels = SiglipImageProcessor.from_pretrained(folder)(Image.open(photos[1]), return_tensors="pt").pixel_values
    expected = outputs_of(folder, pixels)[2][0].sigmoid().tolist()
    assert [float(word) for word in printed.strip("[]\n").split()] == pytest.approx(expected, abs=1e-5)


def test_the_command_at_another_image_size(folder, photos):
    processor = SiglipImageProcessor.from_pretrained(folder, size={"height": 56, "width": 56})
    pixels = processor(Image.open(photos[1]), return_tensors="pt").pixel_values
    (result,), _ = results_of(*words_for(folder, photos[1:2], LABELS), "--image-size", 56)
    expected = outputs_of(folder, pixels)[2][0].sigmoid().tolist()
    assert [each["score"] for each in result["scores"]] == pytest.approx(expected, abs=1e-5)


def test_quantized_weights_give_about_the_same_scores(folder, photos):
    exact, near = (results_of(*words_for(folder, photos, LABELS), *flags)[0] for flags in ([], ["--quantize", "Q8_0"]))
    exact, near = ([each["score"] for result in results for each in result["scores"]] for results in (exact, near))
    assert near != exact and near == pytest.approx(exact, abs=0.05)


def test_images_before_a_damaged_one_get_their_scores(tmp_path, folder, photos):
    damaged = tmp_path / "cut.png"
    damaged.write_bytes(photos[1].read_bytes()[:200])
    result = run(*words_for(folder, [photos[0], damaged, photos[2]], ["a"]), "--json", "--device", DEVICE)
    assert result.returncode == 1 and str(damaged) in result.stderr.decode()
    assert json.loads(result.stdout)["image"] == str(photos[0])


def test_wrong_calls(tmp_path, folder, photos):
    words = words_for(folder, photos[:1], ["a"])
    assert "--image FILE" in failure(*words_for(folder, [], ["a"]), status=2)
    assert "--label TEXT" in failure(*words_for(folder, photos, []), status=2)
    assert "to 4096" in failure(*words, "--image-size", 5000, status=2)
    assert "from 8 to 4096 pixels a side" in failure(*words, "--image-size", 7)
    assert "none.jpg: No such file" in failure(*words, "--image", tmp_path / "none.jpg")
    assert "label 2 of 2" in failure(*words, "--label", "caf\udce9")

    make_folder(tmp_path / "llama", LLAMA)
    assert "use 'wick generate'" in failure(*words, "-m", tmp_path / "llama")
    for other in (
        ["generate", "--prompt", "a"],
        ["describe", "--image", photos[0]],
        ["quantize", "-o", tmp_path / "a"],
    ):
        assert "use 'wick zero-shot'" in failure(*other, "-m", folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"vision_config": {"num_channels": 1}}, "num_channels"),
        ({"vision_config": {"vision_use_head": False}}, "vision_use_head"),
        ({"vision_config": {"patch_size": 300}}, "larger than"),
        ({"text_config": {"num_attention_heads": 5}}, "does not divide"),
        ({"text_config": {"hidden_act": "quick_gelu"}}, "quick_gelu"),
        ({"text_config": {"projection_size": 32}}, "in 32 values, but images in 768"),
        ({"architectures": ["SiglipForImageClassification"]}, "SiglipForImageClassification"),
    ],
)
def test_configs_that_are_refused(tmp_path, change, cause):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "siglip"} | change))
    with pytest.raises(WickError, match=cause):
        Model(tmp_path, DEVICE)
