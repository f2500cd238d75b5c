"""Truncation, windows and padding equal the tokenizers library's."""

import random

import pytest
from files_api import WickError
from test_tokenizer import TEXT, assert_same_details, details_of, load_both, real_folder
from text_api import SIDES, STRATEGIES

PADDING = {"google-bert/bert-base-uncased": "[PAD]", "FacebookAI/roberta-base": "<pad>"}


@pytest.fixture(scope="module", params=PADDING)
def padded(request):
    return *load_both(real_folder(request.param, "config.json")), PADDING[request.param]


def test_cutting_and_padding(padded):
    ours, reference, pad = padded
    generator = random.Random(4)
    words = TEXT.split()[:150]
    refusals = 0

    for _ in range(200):
        texts = [" ".join(generator.choices(words, k=generator.randrange(9))) for _ in range(generator.randint(1, 2))]
        strategy = generator.choice(list(STRATEGIES)[: len(texts) + 1])
        cut_side, pad_side = generator.choices(list(SIDES), k=2)
        length, stride = generator.randint(10, 24), generator.randrange(3)
        pad_to, multiple = generator.choice([1, 12, 30]), generator.choice([1, 1, 8])
        adds_special = generator.random() < 0.8
        fields = {
            "max_length": length,
            "stride": stride,
            "windows": True,
            "truncation": STRATEGIES[strategy],
            "truncation_side": SIDES[cut_side],
            "no_special_tokens": not adds_special,
        }

        reference.no_padding()
        reference.no_truncation()
        counts = [len(reference.encode(text, add_special_tokens=False)) for text in texts]
        room = length - adds_special * reference.num_special_tokens_to_add(len(texts) == 2)
        other = sum(counts) - counts[strategy == "only_second"]
        if strategy != "longest_first" and sum(counts) > room and room - other <= stride:
            with pytest.raises(WickError, match="may be cut|stride"):
                ours.windows(*texts, **fields)
            refusals += 1
            continue

        reference.enable_truncation(length, stride=stride, strategy=strategy, direction=cut_side)
        first = reference.encode(*texts, add_special_tokens=adds_special)
        found = ours.windows(*texts, **fields, pad_to=pad_to, pad_to_multiple=multiple, padding_side=SIDES[pad_side])
        assert len(found) == 1 + len(first.overflowing), (texts, fields)

        for window, expected in zip(found, [first, *first.overflowing], strict=True):
            assert window["cut"] == sum(counts) - expected.special_tokens_mask.count(0)
            padded_length = -(-max(len(expected), pad_to) // multiple) * multiple
            expected.pad(padded_length, direction=pad_side, pad_id=reference.token_to_id(pad), pad_token=pad)
            details = details_of(expected, *texts)
            if pad == "<pad>":
                # RoBERTa has one type. Without special tokens the library clears it in the first window alone.
                details["types"] = [0] * padded_length
            assert_same_details(window, details, texts, fields)
    assert 0 < refusals < 50
