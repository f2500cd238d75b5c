"""A Moondream with random weights, saved under the real names, does what transformers' SigLIP and Phi do together."""

import copy
import json

import pytest
import torch
from gguf_files import failure, run
from model_api import DEVICE, WickError
from PIL import Image
from safetensors.torch import save_file
from test_models import assert_as_accurate, assert_same
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PhiConfig, PhiForCausalLM, SiglipVisionConfig, SiglipVisionModel
from vision_api import Model
from vision_files import DEVICES_AND_DTYPES, as_tensor, photo, randomize, results_of

START = "<|endoftext|>"

# What the model's own code fixes, or has as its defaults.
REAL_TOWER = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
REAL_TOWER |= {"image_size": 378, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
REAL_DECODER = {"vocab_size": 51200, "n_embd": 2048, "n_layer": 24, "n_head": 32, "rotary_dim": 32}

# The size of model.safetensors in vikhyatk/moondream1, and its config.json, at the commit f6e9da68.
PUBLISHED_BYTES = 3715037856
PUBLISHED_CONFIG = {
    "architectures": ["Moondream"],
    "auto_map": {
        "AutoConfig": "configuration_moondream.MoondreamConfig",
        "AutoModelForCausalLM": "moondream.Moondream",
    },
    "model_type": "moondream1",
    "phi_config": {"model_type": "phi-msft"},
    "torch_dtype": "float16",
}

TOWER = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 56,
}
DECODER = {"vocab_size": 320, "n_embd": 64, "n_layer": 2, "n_head": 2, "rotary_dim": 16}


def make_tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("E", "N"), ("EN", "D"), ("Ġ", "<"), (".", "<"), ("Ġ", "a"), ("Ġ", "b")]
    tokens = [*letters, *("".join(pair) for pair in merges)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([START])
    tokenizer.encode_special_tokens = True
    return tokenizer


TOKENIZER = make_tokenizer()


def joined(attention):
    parts = (attention.q_proj, attention.k_proj, attention.v_proj)
    return {leaf: torch.cat([getattr(part, leaf) for part in parts]) for leaf in ("weight", "bias")}


class Moondream(torch.nn.Module):
    def __init__(self, tower, decoder):
        super().__init__()
        self.settings = {"phi_config": {"model_type": "phi-msft"} | decoder} | (
            {"vision_config": tower} if tower else {}
        )
        tower, decoder = REAL_TOWER | tower, REAL_DECODER | decoder
        width = decoder["n_embd"]

        self.side = tower["image_size"]
        self.tower = SiglipVisionModel(SiglipVisionConfig(**tower, vision_use_head=False))
        self.up, self.down = torch.nn.Linear(tower["hidden_size"], 4 * width), torch.nn.Linear(4 * width, width)
        self.phi = PhiForCausalLM(
            PhiConfig(
                vocab_size=decoder["vocab_size"],
                hidden_size=width,
                intermediate_size=4 * width,
                num_hidden_layers=decoder["n_layer"],
                num_attention_heads=decoder["n_head"],
                partial_rotary_factor=decoder["rotary_dim"] * decoder["n_head"] / width,
            )
        )

    def stored_modules(self):
        visual = "vision_encoder.encoder.model.visual"
        patches = self.tower.embeddings.patch_embedding
        yield f"{visual}.patch_embed.linear", {"weight": patches.weight.flatten(1), "bias": patches.bias}
        yield visual, {"pos_embed": self.tower.embeddings.position_embedding.weight[None]}
        for index, layer in enumerate(self.tower.encoder.layers):
            parts = {"norm1": layer.layer_norm1, "attn.qkv": joined(layer.self_attn), "norm2": layer.layer_norm2}
            parts |= {"attn.proj": layer.self_attn.out_proj, "mlp": layer.mlp}
            yield from ((f"{visual}.blocks.{index}.{name}", part) for name, part in parts.items())
        yield f"{visual}.norm", self.tower.post_layernorm
        yield "vision_encoder.projection.mlp.fc1", self.up
        yield "vision_encoder.projection.mlp.fc2", self.down

        yield "text_model.transformer.embd.wte", self.phi.model.embed_tokens
        for index, layer in enumerate(self.phi.model.layers):
            parts = {"ln": layer.input_layernorm, "mixer.Wqkv": joined(layer.self_attn)}
            parts |= {"mixer.out_proj": layer.self_attn.dense, "mlp": layer.mlp}
            yield from ((f"text_model.transformer.h.{index}.{name}", part) for name, part in parts.items())
        yield "text_model.lm_head.ln", self.phi.model.final_layernorm
        yield "text_model.lm_head.linear", self.phi.lm_head

    def stored_weights(self):
        return {
            f"{name}.{leaf}": values.detach().half().contiguous()
            for name, module in self.stored_modules()
            for leaf, values in (module if isinstance(module, dict) else module.state_dict()).items()
        }

    def save(self, folder):
        save_file(self.stored_weights(), folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(PUBLISHED_CONFIG | self.settings))
        (folder / "generation_config.json").write_text(json.dumps({"_from_model_config": True}))
        (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": START, "eos_token": START}))
        TOKENIZER.save(str(folder / "tokenizer.json"))
        return folder

    def see(self, image):
        pixels = (as_tensor(image.resize((self.side, self.side), Image.BICUBIC)).permute(2, 0, 1) / 255 - 0.5) / 0.5
        return self.down(torch.nn.functional.gelu(self.up(self.tower(pixels[None]).last_hidden_state)))[0]

    def inputs(self, image, question):
        before, after = (self.phi.model.embed_tokens(torch.tensor(ids)) for ids in ids_around(question))
        return torch.cat([before, self.see(image), after])[None]

    def answer(self, image, question, count):
        settings = {"max_new_tokens": count, "do_sample": False, "eos_token_id": TOKENIZER.token_to_id(START)}
        return self.phi.generate(inputs_embeds=self.inputs(image, question), **settings)[0].tolist()


def ids_around(question):
    before = [TOKENIZER.token_to_id(START), *TOKENIZER.encode("<image>").ids]
    return before, TOKENIZER.encode(f"</image>\n\nQuestion: {question}\n\nAnswer:").ids


def make_moondream(tower=TOWER, decoder=DECODER):
    torch.manual_seed(0)
    model = randomize(Moondream(tower, decoder)).requires_grad_(False)

    # Sharper attention makes an answer depend on the image and the question, and not just on its own last token.
    for layer in model.phi.model.layers:
        layer.self_attn.q_proj.weight.mul_(4)
    return model


@pytest.fixture(scope="module")
def peer():
    return make_moondream()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, peer):
    return peer.save(tmp_path_factory.mktemp("moondream"))


def test_the_layout_gives_a_file_of_the_published_size():
    """The size covers the shapes and, through the header, the lengths of the names."""
    with torch.device("meta"):
        weights = Moondream({}, {}).stored_weights()

    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, weight in sorted(weights.items()):
        header[name] = {"dtype": "F16", "shape": weight.shape, "data_offsets": [end, end := end + weight.nbytes]}
    header_bytes = len(json.dumps(header, separators=(",", ":")))
    assert 8 + header_bytes + -header_bytes % 8 + end == PUBLISHED_BYTES


def assert_matches(folder, peer, device, dtype):
    image = photo(90, 61)
    before, after = ids_around("What is it?")
    model = Model(folder, device, dtype)
    patches = model.embed_images([as_tensor(image)])[0]
    actual = patches, torch.cat([model.feed(before), model.feed(patches), model.feed(after)])

    def outputs_of(theirs):
        inputs = theirs.inputs(image, "What is it?")
        return inputs[0, len(before) : -len(after)].float(), theirs.phi(inputs_embeds=inputs).logits[0].float()

    if dtype == torch.float32:
        assert_same(actual, outputs_of(peer))
        return

    half = copy.deepcopy(peer).to(dtype)
    half.phi.model.rotary_emb = peer.phi.model.rotary_emb
    for each in zip(actual, outputs_of(half), outputs_of(peer), strict=True):
        assert_as_accurate(*each)


@pytest.mark.parametrize(("device", "dtype"), DEVICES_AND_DTYPES, ids=str)
def test_patches_and_logits(folder, peer, device, dtype):
    assert_matches(folder, peer, device, dtype)


@pytest.mark.slow
def test_the_real_shape_with_two_layers_of_its_decoder(tmp_path):
    peer = make_moondream({}, {"n_layer": 2})
    assert_matches(peer.save(tmp_path), peer, DEVICE, torch.float32)


def test_the_command_answers_each_question_about_each_image(tmp_path, folder, peer):
    images = [photo(90, 61), photo(80, 90)]
    questions = ["What is this?", f"Is <image> or {START} in %s?"]
    words = ["describe", "-m", folder, "--dtype", "f32", "--max-tokens", 12]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
        words += ["--image", tmp_path / f"{index}.png"]

    results, notes = results_of(*words, "--prompts", "-", stdin="\r\n\r\n".join(questions).encode("utf-8-sig"))
    expected = [peer.answer(image, question, 12) for image in images for question in questions]
    assert len({tuple(tokens) for tokens in expected}) == 4
    assert [result["tokens"] for result in results] == expected
    assert [result["text"] for result in results] == [TOKENIZER.decode(ids).strip(" \t\n\r\v\f") for ids in expected]
    assert results[0]["prompt_tokens"] == peer.inputs(images[0], questions[0]).shape[1] and "prefill" in notes

    streamed = run(*words, "--prompt", questions[0], "--device", DEVICE).stdout.decode()
    assert streamed == f"{results[0]['text']}\n{results[2]['text']}\n"
    assert results_of(*words)[0][0]["tokens"] == peer.answer(images[0], "Describe this image.", 12)


def reciting(folder, tokens):
    """A model that follows the prompt's last token, and then each of these, with the next."""
    model = make_moondream()
    decoder = model.phi
    for weight in decoder.parameters():
        weight.zero_()
    decoder.model.final_layernorm.weight.fill_(1)

    ids = [TOKENIZER.token_to_id(token) for token in [":", *tokens]]
    for channel, (token, following) in enumerate(zip(ids, ids[1:], strict=False)):
        decoder.model.embed_tokens.weight[token, channel] = decoder.lm_head.weight[following, channel] = 1
    return Model(model.save(folder), DEVICE)


@pytest.mark.parametrize(
    ("tokens", "limit", "pieces"),
    [
        (["Ġa", "Ġb", "Ċ", "<", "END", ">", "x"], 9, ["a", " b", "", "", "", ""]),
        (["Ċ", "Ġa", ".<", "EN", "D", ">", "x"], 9, ["", "a", ".", "", "", ""]),
        (["1", "Ġ<", "2", ">", "Ġ", START, "x"], 9, ["1", "", " <2", ">", "", ""]),
        (["Ġa", "Ġ<", "END", "x"], 3, ["a", "", ""]),
    ],
)
def test_an_answer_is_trimmed_and_ends_however_its_end_is_tokenized(tmp_path, tokens, limit, pieces):
    text, streamed, _ = reciting(tmp_path, tokens).describe(as_tensor(photo(9, 9)), "Why?", limit)
    assert (text, streamed) == ("".join(pieces), pieces)


def test_wrong_calls(tmp_path, folder):
    photo(9, 9).save(tmp_path / "a.png")
    words = ["describe", "-m", folder, "--image", tmp_path / "a.png"]
    assert "--image FILE" in failure(*words[:3], status=2)
    assert "the prompt is empty" in failure(*words, "--prompt", "")
    assert "not UTF-8 at byte 3" in failure(*words, "--prompt", "caf\udce9")
    assert "line 2: the image and the question take" in failure(*words, "--prompts", "-", stdin=b"\n" + b"x" * 2040)
    assert "config.json" in failure(*words[:3], "--image", folder / "config.json")
    assert "use 'wick describe'" in failure("generate", "--prompt", "a", "-m", folder)
    with pytest.raises(WickError, match="holds no earlier one"):
        Model(folder, DEVICE).describe(None, "Why?", 1)


@pytest.mark.parametrize("later", [{"text_config": {"model_type": "phi"}}, {"phi_config": {"model_type": "phi"}}])
def test_later_moondreams_are_refused(tmp_path, later):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "moondream1"} | later))
    with pytest.raises(WickError, match="only the first Moondream"):
        Model(tmp_path, DEVICE)
