"""What a PyTorch user writes first, run under both libraries. Each program yields what it would print."""

import copy
import io
import math
import pickle

import numpy
import pytest
import torch as pytorch

import wick

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def seeded(torch, model):
    """The libraries' own random numbers differ."""
    rng = numpy.random.default_rng(0)
    for each in model.parameters():
        each.data = torch.from_numpy(rng.normal(each.ndim == 1, 0.2, each.shape)).float()
    return model


def pictures(torch):
    rng = numpy.random.default_rng(1)
    labels = rng.integers(0, 3, 40)
    images = rng.standard_normal((40, 1, 8, 8), "f4") + labels.reshape(-1, 1, 1, 1)
    return torch.utils.data.TensorDataset(torch.FloatTensor(images), torch.LongTensor(labels))


@program
def tensors(torch, folder):
    array = numpy.ones((2, 3), "f4")
    x = torch.from_numpy(array)
    x[:, 1] = 0
    numpy.multiply(array, 1.25, out=array)
    y = torch.rand_like(x)
    torch.mul(x, x, out=y)
    yield f"{x} {y} {x @ x.T / 7} {x.shape[0]} {x.sum():.1f} {x.device} {torch.cat([x, y], dim=1).long()}"
    yield y.add_(5).numpy().tolist(), numpy.asarray(y.T).tolist(), torch.einsum("ij,kj->ik", x, y).tolist()


@program
def a_network_with_a_loader(torch, folder):
    nn = torch.nn
    device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"
    model = seeded(torch, nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 3))).to(device)
    loader = torch.utils.data.DataLoader(pictures(torch), batch_size=16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    yield str(model)

    for _ in range(3):
        for x, y in loader:
            loss = nn.CrossEntropyLoss()(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()
    with torch.no_grad():
        right = sum((model(x.to(device)).argmax(1).cpu() == y).type(torch.float).sum().item() for x, y in loader)
    yield right / len(loader.dataset)


@program
def a_convolutional_network_that_is_saved_and_resumed(torch, folder):
    nn, F = torch.nn, torch.nn.functional

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm, self.head = nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Linear(36, 3)

        def forward(self, x):
            x = F.max_pool2d(F.relu(self.norm(self.conv(x))), 2)
            return F.log_softmax(self.head(torch.flatten(x, 1)), dim=1)

    def start():
        model = seeded(torch, Net())
        options = dict(weight_decay=0.1, momentum=0.5, centered=True, foreach=False)
        return model, torch.optim.RMSprop(model.parameters(), 0.003, **options)

    def train(model, optimizer):
        for x, y in torch.utils.data.DataLoader(pictures(torch), 20):
            optimizer.zero_grad()
            (loss := F.nll_loss(model(x), y)).backward()
            optimizer.step()
            yield loss.item()

    model, optimizer = start()
    yield from train(model, optimizer)
    best = copy.deepcopy(model)
    torch.save(model.state_dict(), folder / "model.pth")
    torch.save({"epoch": 1, "optimizer": optimizer.state_dict()}, folder / "rest.pth")

    model, optimizer = start()
    state = torch.load(folder / "model.pth", map_location=torch.device("cpu"), weights_only=True)
    yield list(state), str(model.load_state_dict(state))
    optimizer.load_state_dict(torch.load(folder / "rest.pth")["optimizer"])
    yield from train(model, optimizer)
    best.norm = pickle.loads(pickle.dumps(best.norm))
    for each in model, best:
        yield each.eval()(pictures(torch)[:2][0]).tolist()


@program
def a_small_gpt(torch, folder):
    nn, F = torch.nn, torch.nn.functional

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places, self.norm = nn.Embedding(7, 16), nn.Embedding(8, 16), nn.LayerNorm(16)
            self.qkv, self.head = nn.Linear(16, 48, bias=False), nn.Linear(16, 7, bias=False)
            self.head.weight = self.tokens.weight
            self.register_buffer("tril", torch.tril(torch.ones(8, 8)))

        def forward(self, ids):
            B, T = ids.size()
            x = self.tokens(ids) + self.places(torch.arange(T, device=ids.device))
            q, k, v = (each.view(B, T, 2, 8) for each in self.qkv(self.norm(x)).split(16, dim=2))
            scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(8)
            scores = scores.masked_fill(self.tril[:T, :T] == 0, float("-inf"))
            return self.head(x + (F.softmax(scores, dim=-1) @ v.transpose(1, 2)).transpose(1, 2).reshape(B, T, 16))

    text = torch.tensor([n * n % 7 for n in range(40)], dtype=torch.long)
    x, y = (torch.stack([text[i + shift : i + shift + 8] for i in torch.arange(7)]) for shift in (0, 1))
    model = seeded(torch, GPT())
    fast = torch.compile(model) if torch is wick else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03, betas=(0.9, 0.95), fused=False)
    for _ in range(10):
        loss = F.cross_entropy(fast(x).view(-1, 7), y.view(-1))
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()

    ids = x[:2, :2]
    with torch.inference_mode():
        for _ in range(9):
            logits = model(ids[:, -8:])[:, -1, :] / 0.8
            logits[logits < torch.topk(logits, 1).values[:, [-1]]] = -float("Inf")
            ids = torch.cat((ids, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
    yield str(ids)


@program
def a_transformer_of_the_librarys_parts(torch, folder):
    nn = torch.nn
    layer = nn.TransformerEncoderLayer(d_model=16, nhead=2, dim_feedforward=32, dropout=0.0, batch_first=True)
    model = seeded(torch, nn.ModuleList([nn.Embedding(9, 16, padding_idx=0), nn.TransformerEncoder(layer, 2)]))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    ids = torch.tensor([[3, 1, 4, 1], [5, 8, 0, 0]])

    def step(ids):
        optimizer.zero_grad()
        hidden = model[1](model[0](ids), src_key_padding_mask=ids == 0)
        loss = nn.functional.cross_entropy(hidden.transpose(1, 2), ids, ignore_index=0)
        loss.backward()
        optimizer.step()
        return loss

    fast = torch.compile(step) if torch is wick else step
    yield [each(ids).item() for each in (step, fast, fast)]


@program
def anything_is_saved_in_a_path_or_an_open_file(torch, folder):
    x = torch.arange(6).view(2, 3)
    for value in (x, [x, (x.T, 1.5)], {"z": x, "a": x + 1}, {}, None):
        torch.save(value, f=folder / "value.pt")
        torch.save(value, buffer := io.BytesIO())
        buffer.seek(0)
        yield str(torch.load(folder / "value.pt")), str(torch.load(buffer))


def flat(value):
    return [each for part in value for each in flat(part)] if isinstance(value, list | tuple) else [value]


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_does_what_it_does_in_pytorch(run, tmp_path):
    ours, theirs = (flat(list(run(library, tmp_path))) for library in (wick, pytorch))
    assert ours == [each if isinstance(each, str) else pytest.approx(each, rel=1e-4) for each in theirs]


def test_what_cannot_be_saved_says_what_can(tmp_path):
    with pytest.raises(TypeError, match=r"save its state_dict\(\)"):
        wick.save(wick.nn.Linear(1, 1), tmp_path / "model.pt")
    with pytest.raises(TypeError, match="f must be a path or a binary file, not dict"):
        wick.save(tmp_path / "model.pt", {})
    with pytest.raises(TypeError, match="safetensors holds nested data"):
        wick.save([wick.ones(1)], tmp_path / "list.npz")
    assert not list(tmp_path.iterdir())

    wick.save(wick.ones(1), buffer := io.BytesIO())
    with pytest.raises(ValueError, match="the open file, from its position on, is empty"):
        wick.load(buffer)
