"""A folder in which the manual's examples find the models and the files that they name."""

import pytest
from pages import ROOT


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder with a hub id's name takes that model's place. The manual shows no output of these."""
    import test_moondream
    import test_siglip
    from gguf_files import TEXT, make_folder
    from test_models import GPT2, LLAMA, VOCABULARY
    from transformers import DistilBertConfig, DistilBertForSequenceClassification
    from vision_files import photo

    top = tmp_path_factory.mktemp("stand-ins")

    def folder_for(name):
        (top / name).mkdir(parents=True)
        return top / name

    make_folder(folder_for("HuggingFaceTB/SmolLM2-135M-Instruct"), LLAMA | {"intermediate_size": 160})
    make_folder(folder_for("openai-community/gpt2"), GPT2 | {"n_positions": 512})
    test_siglip.make_siglip(folder_for("google/siglip-base-patch16-224"), test_siglip.CONFIG)
    test_moondream.make_moondream().save(folder_for("vikhyatk/moondream1"))

    classifier = folder_for("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    config = DistilBertConfig(vocab_size=VOCABULARY, dim=32, hidden_dim=32, n_layers=1, n_heads=2)
    DistilBertForSequenceClassification(config).save_pretrained(classifier)
    (classifier / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\n")

    photo(64, 48).save(top / "cat.jpg")
    (top / "notes.txt").write_text(TEXT)
    (top / "reviews.txt").write_text("Good.\nBad.\n")
    return top


@pytest.fixture
def folder(tmp_path, stand_ins, build):
    """Looks like a checkout that has been built."""
    for path in (*stand_ins.iterdir(), ROOT / "include"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "build").symlink_to(build)
    return tmp_path
