"""With real weights from the hub, SigLIP and Phi give what transformers does."""

import pytest
import torch
from model_api import State
from PIL import Image, ImageDraw
from test_models import assert_as_accurate, feed_then_step, logits_of
from test_real_encoders import require_download
from test_real_models import continuation, load, wick
from test_siglip import words_for
from transformers import AutoModel, AutoProcessor, pipeline
from transformers.image_utils import load_image
from vision_files import photo, results_of

pytestmark = pytest.mark.slow

SIGLIP = "google/siglip-base-patch16-224"
PHI = "microsoft/phi-1_5"
TOLERANCE = 1e-3
LABELS = [
    "a red circle",
    "A Blue Square!",
    "a green triangle",
    "a blurred red/green <pattern>",
    "un café, 東京",
    "a " * 70,
]


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    """The first three are what the first three labels say."""
    require_download(SIGLIP)
    circle, square, triangle = (Image.new("RGB", size, "white") for size in [(640, 600), (150, 160), (300, 900)])
    ImageDraw.Draw(circle).ellipse((120, 100, 520, 500), "red")
    ImageDraw.Draw(square).rectangle((35, 40, 115, 120), "blue")
    ImageDraw.Draw(triangle).polygon([(40, 700), (260, 700), (150, 150)], "green")

    turned = Image.Exif()
    turned[0x0112] = 6
    folder = tmp_path_factory.mktemp("drawings")
    circle.convert("CMYK").save(folder / "a.jpg")
    square.convert("P").save(folder / "b.png")
    triangle.transpose(Image.ROTATE_90).save(folder / "c.webp", exif=turned)
    photo(1000, 750).save(folder / "d.jpg", progressive=True)
    return sorted(folder.iterdir())


def scores_of(paths, *flags):
    results, _ = results_of(*words_for(SIGLIP, paths, LABELS), *flags)
    return torch.tensor([[each["score"] for each in result["scores"]] for result in results])


def test_siglip_gives_the_pipeline_s_scores(drawings):
    classify = pipeline("zero-shot-image-classification", SIGLIP, device="cpu")
    found = [classify(str(path), candidate_labels=LABELS, hypothesis_template="{}") for path in drawings]
    by_label = [{each["label"]: each["score"] for each in result} for result in found]
    expected = torch.tensor([[scores[label] for label in LABELS] for scores in by_label])

    actual = scores_of(drawings)
    assert actual[:3].argmax(1).tolist() == [0, 1, 2]
    torch.testing.assert_close(actual, expected, atol=TOLERANCE, rtol=0)

    # Most scores are so small that the first comparison says little of them.
    torch.testing.assert_close(actual.log(), expected.log(), atol=TOLERANCE, rtol=0)


@torch.no_grad()
def logits_at(paths, side, dtype=torch.float32):
    processor = AutoProcessor.from_pretrained(SIGLIP)
    images = [load_image(str(path)) for path in paths]
    pixels = processor.image_processor(images, size={"height": side, "width": side}, return_tensors="pt").pixel_values
    ids = processor.tokenizer(LABELS, padding="max_length", truncation=True, return_tensors="pt").input_ids
    model = AutoModel.from_pretrained(SIGLIP, dtype=dtype)
    return model(ids, pixels, interpolate_pos_encoding=True).logits_per_image.float()


@pytest.mark.parametrize("side", [96, 250, 384])
def test_siglip_at_other_image_sizes(drawings, side):
    actual = scores_of(drawings[1:3], "--image-size", side).logit()
    torch.testing.assert_close(actual, logits_at(drawings[1:3], side), atol=TOLERANCE, rtol=0)


def test_siglip_in_bf16(drawings):
    actual = scores_of(drawings, "--dtype", "bf16").logit()
    assert_as_accurate(actual, logits_at(drawings, 224, torch.bfloat16), logits_at(drawings, 224))


def test_phi_s_logits_and_greedy_tokens():
    require_download(PHI)
    tokenizer, model = load(PHI)
    prompts = ['def is_prime(n):\n    """Whether n is prime."""\n', "Alice: Why is the sky blue?\n\nBob:"]
    ids = [tokenizer.encode(prompt) for prompt in prompts]
    expected = [continuation(model, each, 32) for each in ids]
    tokens = ids[0] + expected[0]
    logits = logits_of(model, tokens)
    del model

    for prompt, new in zip(prompts, expected, strict=True):
        (result,) = wick("generate", "-m", PHI, "--prompt", prompt, "--max-tokens", "32")
        assert (result["tokens"], result["text"]) == (new, tokenizer.decode(new, skip_special_tokens=True))
    actual = feed_then_step(State(PHI, dtype=torch.float32), tokens, 8)
    torch.testing.assert_close(actual, logits, atol=TOLERANCE, rtol=0)
