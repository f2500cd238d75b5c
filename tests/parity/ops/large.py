"""Tensors past 2^31 elements, made on the device and checked by rows that PyTorch can make again.

Each test also runs at a small size, on every device. None holds more than 30 GB.
"""

import os

import torch
from compare import check_close, check_exact
from trial import download, translate, upload

from table import bf16, f32, i32, i64, script, u8

LARGE, SMALL = (33_001, 65_544), (37, 72)


class Grid:
    """A matrix whose element [r, c] is down[r] + across[c]: whole numbers that are exact in every dtype."""

    def __init__(self, T, device, shape):
        self.T, self.device, (self.height, self.width) = T, device, shape
        generator = torch.Generator().manual_seed(0)
        self.down, self.across = (torch.randint(0, 8, (size,), generator=generator) for size in shape)

        # The ends, and the rows around element 2^31 and around byte 2^31 of a 16-bit dtype.
        crossings = [min(2**bits // self.width, self.height - 3) for bits in (30, 31)]
        self.rows = [0, crossings[0], crossings[1] - 1, crossings[1], crossings[1] + 1, self.height - 1]
        self.columns = [0, self.width // 2 + 1, self.width - 1]

    def put(self, tensor, dtype=None):
        return upload(self.T, tensor.to(dtype or tensor.dtype), self.device)

    def dtype(self, dtype):
        return translate(self.T, dtype, self.device)

    def make(self, dtype):
        return self.put(self.down[:, None], dtype) + self.put(self.across, dtype)

    def some_rows(self, dtype):
        return (self.down[self.rows, None] + self.across).to(dtype)

    def some_columns(self, dtype):
        return (self.down + self.across[self.columns, None]).to(dtype)

    def read_rows(self, x):
        return torch.stack([download(x[row]) for row in self.rows])

    def read_columns(self, x):
        return torch.stack([download(x[:, column]) for column in self.columns])

    def check_by_rows(self, dtype, expression, ulps=None):
        """For an expression that treats each row alone."""
        got = self.read_rows(expression(self.T, self.make(dtype)))
        if ulps is None:
            check_exact(got, expression(torch, self.some_rows(dtype)))
        else:
            check_close(got, expression(torch, self.some_rows(torch.float64)), ulps)


def needs_a_large_device(device):
    if not device.startswith("cuda") and os.environ.get("WICK_TEST_LARGE") != "1":
        return "tensors past 2^31 elements need 30 GB: use CUDA, or set WICK_TEST_LARGE=1"


def large(test):
    def on_a_grid(T, device, shape):
        try:
            test(Grid(T, device, shape))
        finally:
            if device.startswith("cuda"):
                T.cuda.empty_cache()

    on_a_grid.__name__ = test.__name__
    script(f"large_{test.__name__}", SMALL)(on_a_grid)
    script(f"large_{test.__name__}", LARGE, skip=needs_a_large_device)(on_a_grid)


@large
def elementwise(grid):
    grid.check_by_rows(bf16, lambda T, x: x.mul_(x).neg())
    grid.check_by_rows(u8, lambda T, x: T.where(x > 6, x, 1).to(T.bfloat16))


@large
def strided_copy(grid):
    x = grid.make(u8)
    check_exact(grid.read_rows(x.t().contiguous().t()), grid.some_rows(u8))
    x[:, 1::2] = x[:, ::2]
    check_exact(grid.read_rows(x), grid.some_rows(u8)[:, ::2].repeat_interleave(2, 1))


@large
def rearranging(grid):
    grid.check_by_rows(u8, lambda T, x: T.nn.functional.pad(x.flip(1).roll(5, 1), (3, 1)))
    wanted = grid.some_rows(u8) * (torch.arange(grid.width) <= torch.tensor(grid.rows)[:, None])
    check_exact(grid.read_rows(grid.make(u8).tril()), wanted)


@large
def cat(grid):
    grid.check_by_rows(u8, lambda T, x: T.cat([x[:, : grid.width // 2], x[:, grid.width // 2 :] + 1], 1))
    grid.check_by_rows(u8, lambda T, x: T.cat([x, x + 1], 1))


@large
def reductions(grid):
    x, (height, width) = grid.make(u8), (grid.height, grid.width)
    check_exact(download(x.sum(1)), grid.down * width + grid.across.sum())
    check_exact(download(x.sum(0)), grid.across * height + grid.down.sum())
    check_exact(download(x.sum()), grid.down.sum() * width + grid.across.sum() * height)
    grid.check_by_rows(bf16, lambda T, x: x.var(1), ulps=12)


@large
def argmax(grid):
    x, place = grid.make(bf16), (grid.height - 2, grid.width - 3)
    x[place] = 100
    assert download(x.argmax()).item() == place[0] * grid.width + place[1]
    for axis, line in enumerate([grid.down, grid.across]):
        wanted = torch.full((x.shape[1 - axis],), line.argmax().item())
        wanted[place[1 - axis]] = place[axis]
        check_exact(download(x.argmax(axis)), wanted)


@large
def cumsum(grid):
    grid.check_by_rows(bf16, lambda T, x: x.cumsum(1), ulps=0)
    check_exact(grid.read_columns(grid.make(bf16).cumsum(0)), grid.some_columns(i64).cumsum(1).to(bf16))


@large
def cumsum_of_one_row(grid):
    totals = grid.down * grid.width + grid.across.sum()
    wanted = (totals.cumsum(0) - totals)[grid.rows, None] + grid.some_rows(i64).cumsum(1)
    check_exact(grid.read_rows(grid.make(u8).flatten().cumsum(0).reshape(grid.height, -1)), wanted)


@large
def softmax(grid):
    grid.check_by_rows(bf16, lambda T, x: x.softmax(1), ulps=32)
    check_close(grid.read_columns(grid.make(bf16).softmax(0)), grid.some_columns(torch.float64).softmax(1), 32)
    grid.check_by_rows(bf16, lambda T, x: T.nn.functional.rms_norm(x, (grid.width,), None, 1e-5), ulps=6)


@large
def embedding(grid):
    picked = grid.T.nn.functional.embedding(grid.put(torch.tensor(grid.rows), i32), grid.make(bf16))
    check_exact(download(picked), grid.some_rows(bf16))


@large
def index_select(grid):
    x = grid.make(u8)
    check_exact(download(x.index_select(1, grid.put(torch.tensor(grid.columns)))).t(), grid.some_columns(u8))
    backward = x.index_select(0, grid.put(torch.arange(grid.height).flip(0)))
    grid.down = grid.down.flip(0)
    check_exact(grid.read_rows(backward), grid.some_rows(u8))


@large
def gather(grid):
    x, backward = grid.make(u8), grid.put(torch.arange(grid.width).flip(0))
    check_exact(grid.read_rows(x.gather(1, backward.expand(grid.height, -1))), grid.some_rows(u8).flip(1))
    places = torch.tensor(grid.rows) * grid.width + 5
    check_exact(download(x.flatten().gather(0, grid.put(places))), grid.some_rows(u8)[:, 5])


@large
def scatter(grid):
    x, wanted = grid.make(u8), grid.some_rows(u8)
    x.scatter_(1, grid.put(torch.tensor(grid.columns)).expand(grid.height, -1), 50)
    wanted[:, grid.columns] = 50

    rows = sorted(set(grid.rows)) * 20
    x.flatten().scatter_add_(0, grid.put(torch.tensor(rows) * grid.width + 5), grid.put(torch.ones(len(rows)), u8))
    wanted[:, 5] += 20
    check_exact(grid.read_rows(x), wanted)


@large
def nonzero(grid):
    x = grid.make(u8)
    places = sorted({(row, column) for row in grid.rows for column in grid.columns})
    for at, place in enumerate(places):
        x[place] = 100 + at
    mask = x >= 100
    check_exact(download(mask.nonzero()), torch.tensor(places))
    check_exact(download(x.masked_select(mask)), torch.arange(100, 100 + len(places), dtype=u8))


@large
def sort(grid):
    def in_short_rows(T, x):
        return T.argsort(x.reshape(-1, 24), dim=1, stable=True).reshape(x.shape)

    grid.check_by_rows(u8, in_short_rows)


@large
def distant_rows(grid):
    """Three short rows, the last past element 2^32, where even an unsigned offset wraps. Only they are touched."""
    values = torch.randint(-8, 8, (3, 72), generator=torch.Generator().manual_seed(0)).to(bf16)
    memory = grid.T.empty((2 * grid.height + 1, grid.width), dtype=grid.dtype(bf16), device=grid.device)
    ours = memory[:: grid.height, :72].copy_(grid.put(values))
    order = torch.tensor([2, 0, 1])

    exact = [
        lambda T, x, at: x + x[2],
        lambda T, x, at: x.sum(0),
        lambda T, x, at: x.sum(1),
        lambda T, x, at: x.amax(),
        lambda T, x, at: x.argmax(0),
        lambda T, x, at: x.cumsum(0),
        lambda T, x, at: T.sort(x, dim=1, stable=True)[0],
        lambda T, x, at: T.nn.functional.embedding(at, x),
        lambda T, x, at: x.index_select(0, at),
        lambda T, x, at: x[at, at],
        lambda T, x, at: x.masked_select(x > 0),
        lambda T, x, at: x.index_add_(0, at, x.clone()),
        lambda T, x, at: x.index_put_((at, at), x[0, :3].clone()),
    ]
    for expression in exact:
        check_exact(download(expression(grid.T, ours, grid.put(order))), expression(torch, values, order))

    for expression in [lambda T, x: x.softmax(0), lambda T, x: T.nn.functional.rms_norm(x, (72,), None, 1e-5)]:
        check_close(download(expression(grid.T, ours)), expression(torch, values.double()), 64)


@large
def random(grid):
    generator = grid.T.Generator(grid.device).manual_seed(0)
    x = grid.T.rand((2 * grid.height, grid.width), generator=generator, dtype=grid.dtype(bf16), device=grid.device)

    # No stretch repeats the first, as it would if a counter wrapped at 2^31 or 2^32.
    count = x.numel()
    starts = [0, min(2**31, count // 2), min(2**32, count - 2 * grid.width), count - grid.width]
    stretches = torch.stack([download(x.flatten()[start : start + grid.width]) for start in starts]).double()
    assert 0 <= stretches.min() and stretches.max() < 1
    assert ((stretches.mean(1) - 0.5).abs() < 0.004 + 5 / (12 * grid.width) ** 0.5).all()
    assert ((stretches[1:] == stretches[0]).double().mean(1) < 0.1).all()


@large
def matmul(grid):
    ones = torch.ones(grid.width, 8)
    wanted = (grid.down * grid.width + grid.across.sum())[:, None].expand(-1, 8)
    check_exact(download(grid.make(f32) @ grid.put(ones)), wanted.to(f32))


@large
def matmul_in_batches(grid):
    """The grid as a product, then twice it, which takes the result past 2^32 elements."""
    left, right = torch.zeros(2, grid.height, 16), torch.zeros(2, 16, grid.width)
    left[..., 0], left[..., 9], right[:, 0], right[:, 9] = grid.down, 1, 1, grid.across
    right[1] *= 2
    product = grid.put(left, bf16) @ grid.put(right, bf16)
    for batch in range(2):
        check_exact(grid.read_rows(product[batch]), grid.some_rows(bf16) * (batch + 1))


@large
def pooling(grid):
    def images(x):
        return x.reshape(x.shape[0], 1, -1, 24)

    grid.check_by_rows(bf16, lambda T, x: T.nn.functional.max_pool2d(images(x), 3, 1, 1))
    grid.check_by_rows(bf16, lambda T, x: T.nn.functional.avg_pool2d(images(x), 2), ulps=0)
    grid.check_by_rows(bf16, lambda T, x: T.nn.functional.interpolate(images(x), scale_factor=(1, 0.5)))
