"""The same lines of Python, run under PyTorch and under Wick, give the same results and the same classes of errors.

This is about the forms that calls take. tests/parity/ops checks the ops' values.
"""

import copy
import operator
import pickle

import numpy
import pytest
import torch

import wick

# fmt: off
CREATION = """
    torch.tensor(3); torch.tensor(2.5); torch.tensor(True); torch.tensor([]); torch.tensor([[], []])
    torch.tensor([[1, 2.5], [True, 4]]); torch.tensor((1, True)); torch.tensor(range(3)); torch.tensor([2**62 + 1])
    torch.tensor([1.9, -1.9], dtype=torch.int16); torch.tensor([0, 2], dtype=torch.bool); torch.tensor([1], dtype=float)
    torch.tensor([0.1], dtype=torch.bfloat16); torch.tensor([0.1], dtype=torch.double); torch.tensor([x[0, 0, 1], 2])
    torch.tensor(numpy.arange(4.0)); torch.tensor(numpy.int16(3)); torch.tensor([numpy.float32(1), 2])
    torch.as_tensor(x) is x; torch.as_tensor([1], dtype=float); torch.Tensor([1, 2]); torch.Tensor(2, 3).shape
    torch.tensor([0.1, numpy.float64(1)]).tolist(); torch.tensor([1e300, x.double()[0, 0, 0]])
    torch.tensor([i[:1], i[2:]]); torch.tensor([[x[:1, :1, 0], 3]]); torch.tensor([numpy.ones(1), numpy.zeros(1)])
    torch.tensor(numpy.array([65535], "u2"), dtype=torch.long); torch.tensor(numpy.array([2**63], "u8"), dtype=float)
    torch.Tensor(i).add_(1); torch.Tensor(x.numpy()).add_(1); torch.Tensor(numpy.int64(3)).shape
    torch.Tensor([1], device="cpu")
    torch.zeros(2, 3); torch.zeros((2, 3), dtype=torch.int8); torch.ones(size=[2]); torch.ones(()); torch.ones(x.shape)
    torch.ones(numpy.int64(2), i[0]); torch.empty(0, 2); torch.full((2,), 3); torch.full([1], True); torch.eye(2, 3)
    torch.full((1,), 2**62 + 1); torch.full((2,), 0.5, dtype=torch.half); torch.eye(2); torch.linspace(0, 1, steps=3)
    torch.arange(3); torch.arange(1, 2, 0.25); torch.arange(end=2.0); torch.arange(5, 0, -2, dtype=torch.int32)
    torch.arange(2**60, 2**60 + 3); torch.arange(i[0]); torch.zeros_like(i); torch.ones_like(x, dtype=torch.bool)
    torch.full_like(i, 2.7); torch.empty_like(x).shape; i.new_zeros(2, 1); x.new_ones((2,)); i.new_full((1,), 4)
    i.new_tensor([1.5]); x.new_empty(0); x[0].tril(-1); torch.triu(x, diagonal=1)
    torch.rand(2, 3).shape; torch.randn(size=(2,), dtype=torch.half).dtype; torch.randint(1, (2,))
    torch.randint(4, 5, (2,)); torch.randint(high=1, size=(2,)); torch.randint_like(x, 1); torch.randint_like(i, 2, 3)
    torch.randperm(9).sort().values; torch.normal(2.0, 0.0, (2,)); torch.normal(x, 0.0); x.uniform_(3, 3)
    x.new_zeros(size=(2,)); i.new_ones(size=[1]); x.uniform_(2, to=2); torch.set_default_dtype(torch.float32)
    x.normal_(mean=1, std=0); torch.rand_like(x).shape; torch.randn_like(x).dtype
"""

ARITHMETIC = """
    x + 1; 1 - x; x * 0.5; 2 / x; x // 2; 7 // i; x % 3; -7 % i; x ** 2; 2 ** i; -x; +x; abs(x); ~i; ~m; i + 0.5
    i & 1; 1 | i; i ^ i; m & True; m + 1; x > 1; 1 >= x; x == x; x != 2; x == None; x != "a"; x[0] @ x[0].T
    x * numpy.float32(2); numpy.float64(2) * x; i + numpy.int8(1); x.half() * 2.5; x.half() + torch.tensor(1.0)
    x * numpy.ones(4); i == numpy.arange(3); numpy.array(2) == i; numpy.exp(x); x @ numpy.ones(4, "f4")
    x.__iadd__(1) is x; x.__isub__(-x[0]); x.__imul__(2); x.__itruediv__(2); i.__ifloordiv__(2); i.__imod__(2)
    i.__ipow__(2); i.__iand__(1); i.__ior__(4); i.__ixor__(1); x.exp_() is x; x.neg_(); torch.relu_(x)
    torch.add(x, other=1); torch.add(x, x, alpha=2); torch.sub(i, 1, alpha=3); x.add_(1, alpha=0.5); i.sub_(i, alpha=2)
    torch.add(x.half(), x.half(), alpha=0.3); torch.add(i, 0.5, alpha=2); torch.add(i.char(), i.char(), alpha=2)
    torch.div(i, 2); torch.div(-i, 2, rounding_mode="trunc"); torch.div(i, -2, rounding_mode="floor")
    x.div(4, rounding_mode="trunc"); i.div_(-2, rounding_mode="trunc"); x.div_(4, rounding_mode="floor")
    torch.pow(2, i); x.pow(exponent=2); x.clamp(min=0); x.clip(-1, 1); x.clamp_(max=-x); x.clamp_min(0)
    torch.where(m, x, 0); torch.where(m, 1, 2.5); x.where(m, -x); torch.where(m); x.masked_fill(m, 2); x.zero_()
    x.fill_(i[0]); x.copy_(-x[0]); torch.result_type(i, 1.0); torch.result_type(x.half(), torch.tensor(1.0))
    torch.promote_types(torch.uint8, torch.int8); x.equal(x + 0); x.equal(x[0]); torch.allclose(x, x + 1e-9)
    torch.isclose(x / 0, x / 0, equal_nan=True); torch.mm(x[0], x[0].T); x.bmm(x.mT); x[0].mv(x[0, 0])
    x.multiply(2); x.divide(2); x.subtract(1); torch.clamp_min(x, 1); torch.clamp_max(i, max=2)
    x[0, 0].dot(x[0, 1]); torch.outer(i, i)
"""

REDUCTIONS = """
    x.sum(); x.sum(1); x.sum((0, -1), keepdim=True); x.sum(axis=0, keepdims=True); x.sum(None); m.sum()
    i.sum(dtype=torch.int16); x.sum(0, dtype=torch.int64); i.mean(dtype=torch.float); x.prod(1); i.cumsum(0)
    i.cumsum(0, dtype=torch.int8); x.max(); x.max(1); x.min(dim=-1, keepdim=True).indices; x.max(-x); x[0, 0, 0].max(0)
    torch.min(x, other=-x); x.amax((0, 1)); x.amin(); x.argmax(); x.argmin(keepdim=True); x.argmin(1, True); m.any()
    m.all(1); i.byte().any(); x.any(dim=()); x.var(); x.var(False); x.std(1, False, True); x.var(0, correction=0.5)
    x.norm(); x.norm(1, 2); torch.norm(x, torch.inf, dim=(0, 1)); torch.linalg.vector_norm(x, 3, 1); x.logsumexp([0, 1])
    x.softmax(1); torch.softmax(i, 0, torch.float); x.log_softmax(dim=-1); x.sort(); x.sort(1, descending=True).indices
    x.max(axis=1); torch.min(x, axis=0, keepdims=True); x.var(axis=0); x.std(axis=1, keepdims=True); m.max(1); m.min(2)
    torch.linalg.vector_norm(x, axis=0); x.chunk(2, axis=2); x.unbind(axis=1); x.roll(1, None); x.swapaxes(0, 1)
    torch.sort(x, stable=True); x.argsort(dim=0); x.topk(2); x.topk(1, 0, False).values
"""

SHAPES = """
    x.view(-1); x.view(4, 6); x.view((2, -1)); x.reshape(shape=[24]); x.mT.reshape(-1); x[0].T; x[0].t(); i.t()
    x.permute(2, 0, 1); torch.permute(x, (1, 0, 2)); x.transpose(0, -1).stride(); x.flatten(1); x.unflatten(-1, (2, -1))
    x[:1, :1].squeeze(); x[:1, :1].squeeze(1); x[:1, :1].squeeze((0, 1, 2)); x[:1].squeeze(dim=0); x.unsqueeze(-1)
    i.expand(2, -1); i.expand_as(x[..., :3]); x.view_as(x); i.repeat(2, 2); x.flip(0, 1); torch.flip(x, [2]); x.roll(1)
    x.roll((1, 2), (0, 2)); x.narrow(2, 1, 2); x.select(1, -1); x.unfold(2, 2, 1); x[1].as_strided((2, 2), (1, 4))
    x[1].as_strided((2,), (1,), 3); x[1].storage_offset(); x.split(3, 2); x.split([1, 2], dim=1); x[:0].split(2)
    x.chunk(3, 2); x[:0].chunk(2); x.unbind(1); torch.cat([x, x], dim=1); torch.stack((i, i), -1); x.contiguous() is x
    x.index_select(2, i); x.gather(2, i.view(1, 1, 3)); x.scatter(2, i.view(1, 1, 3), 9); m.nonzero()
    x.scatter_(2, i.view(1, 1, 3), value=9); x.scatter_add(2, i.view(1, 1, 3), x)
    x.index_put((i[2:],), x[0], accumulate=True); x.index_put_((m,), x[0, 0, 0]); x.masked_select(m)
    torch.nonzero(m, as_tuple=True); i[0].nonzero(as_tuple=True); x.index_add(2, i, x[..., 1:], alpha=2)
"""

COMPOSITES = """
    torch.LongTensor([1, 2]); torch.FloatTensor(numpy.ones(2)); torch.ByteTensor(2, 0); torch.BoolTensor([[0, 2]])
    torch.DoubleTensor([0.1]); torch.IntTensor(); i.type(torch.HalfTensor); isinstance(x, torch.FloatTensor)
    isinstance(i, torch.FloatTensor); torch.log2(i); torch.log10(x.half()); x.bfloat16().tan(); x.ndimension()
    (2.0 ** torch.arange(-120, 120)).log2().tolist(); (10 ** torch.arange(10)).log10().tolist(); (i - 1).log2()
    (x / 0).log10(); x.lerp(x * 1e9, 1).tolist(); x.half().lerp(-x.half(), 0.3); x.lerp_(-x[0], x / 9); i.addcmul(i, i)
    x.addcmul_(x, -x[0], value=2); x.addcdiv_(x, x + 1); x.half().addcmul(x, x); (x.log() / 0).nan_to_num()
    torch.nan_to_num(x.half().log() / 0, 1, 2, 3); i.nan_to_num(); x[0, 0, :3].addmm(x[0], x[1].T, beta=2, alpha=3)
    torch.addmm(x[0, 0, 0] / 0, x[0], x[1].T, beta=0); x[0].trace(); x.diagonal(); x.diagonal(-1, 2, 0).add_(1)
    x.diagonal(9); x[1].diag(1); i.diag(); torch.diag(i, -2); m[0, 0].diag(1); x.movedim(0, -1).stride(); x.mT.ravel()
    x.movedim((2, 0), (0, 1)); torch.hstack([i, i[0]]); torch.hstack((x, x)); torch.vstack([i, i]); x.tile(2)
    i.tile((2, 1)); x.tile(2, 1); torch.meshgrid(i, i[1:], i[0], indexing="ij")
    torch.meshgrid([i, i[1:]], indexing="xy"); x.repeat_interleave(2); x.repeat_interleave(2, -2)
    x.repeat_interleave(i - 1, 1); x.repeat_interleave(i[:1], 0); i.repeat_interleave(i % 3, output_size=3)
    i.repeat_interleave(0); i.repeat_interleave(1).add_(1); x.diff(); m.diff(); torch.diff(x, 2, 1, x[:, :1], x)
    i.diff(n=5); i.diff(n=0); m.count_nonzero(); x.count_nonzero((0, 1)); i.bincount()
    (i // 2).byte().bincount(x[0, 0, 1:], 4); i.bincount(i); i[:0].bincount(minlength=2); (x // 5).unique(); m.unique()
    torch.unique(x // 5, return_inverse=True, return_counts=True); i[:0].unique(True, True, True); x.median()
    i.median(); x.median(1); x.median(-1, keepdim=True); x.log().median(0).values; x[:0].median(); i[0].median(0)
    x.cumprod(2); i.cumprod(0); m.cumprod(1); x.half().cumprod(0); i[0].cumprod(0); i.cumprod(0, dtype=torch.double)
    torch.searchsorted(i.flip(0), x / 2); torch.searchsorted(i.flip(0), 2, right=True); torch.searchsorted(i[:0], i)
    torch.searchsorted(x.sort().values, x, side="right", out_int32=True); m.float().bernoulli(); i.bernoulli_(1.0)
    torch.searchsorted(torch.tensor([0.1], dtype=float), 0.1); torch.searchsorted(torch.tensor([0.1]).half(), 0.1)
    torch.searchsorted(i.flip(0), 1.5); x.half().addcmul(x[0, 0, 1], x.half()); x.addcdiv(x, x.double()[0, 0, 1])
    i.addcmul(i, i, value=2.5); i.addcmul_(i, i, value=-1.0); i.addcdiv(i / 2, i + 1); i.addcmul(i, i / 2, value=2.5)
    i.byte().addcmul(i.byte(), i.byte(), value=-1); i.byte().addcmul(i.byte(), i.byte(), value=numpy.int64(-1))
    (i / 2).addcmul(i.byte() + 100, i.byte() + 4); i.addcmul(i.char() + 100, i.char() + 4, value=1.0)
    i.half().addcdiv(i.char() + 100, i.half() + 4, value=2); i.byte().addcmul(i.byte(), i[2], value=2)
    i[None].addmm(i[1:2, None], i[None], alpha=1.5, beta=2.5); (x.sin() - 0.2).log().median(2)
    i.addcmul(i, x[0, 0, 1]); x[0, 0, 1].half().addcmul(x[0, 0, 1], x[0, 0, 1].half())
    x.bernoulli_(m.float()); torch.multinomial(torch.eye(3), 1); torch.eye(2).multinomial(3, True)
    torch.multinomial(torch.tensor([0, 1e-30, 0, 1e30]), 2)
"""

OUT = """
    torch.mul(x, 2, out=x) is x; torch.add(i, 1, out=x[0, 0, 1:]); torch.matmul(x[0], x[1].T, out=torch.empty(0))
    torch.exp(x, out=None); torch.sum(x, 0, out=x[0].clone()); torch.cat([i[2:], i[:2]], out=i.clone())
    torch.ones(3, out=x[0, 0, 1:]); torch.max(x[0], 1, out=(x[1, 0, 1:], i))
    torch.sort(x, out=(x.clone(), i.new_empty(0))).indices; torch.arange(3, out=i)
    torch.mm(x[0], x[0].T, out=x[1, :, 1:]); torch.gt(x, 0, out=~m); torch.where(m, x, -x, out=x)
    torch.randint(1, (3,), out=i); torch.randint(1, (3,), out=torch.empty(0)); torch.zeros(3, out=i)
    torch.full((2,), 0.1, out=torch.empty(0, dtype=float)).tolist(); torch.randperm(1, out=torch.empty(0))
    torch.arange(0, 0.15, 0.1, out=torch.empty(0, dtype=float)).tolist()
    torch.sum(torch.full((3,), 3e4).half(), 0, dtype=None, out=torch.empty(()))
    torch.cumprod(torch.full((2,), 300).half(), 0, out=torch.empty(0))
"""

PROTOCOLS = """
    len(x); list(i); list(reversed(i)); 2 in i; bool(i[0]); int(x[0, 0, 0]); float(i[0]); [5, 6, 7][i[1]]; i[0].item()
    m[0, 0, 0].item(); x.tolist(); m.tolist(); x.bfloat16().tolist(); x.mT.tolist(); x[:, :0].tolist(); i[0].tolist()
    f"{x[0, 0, 0]:.2f}"; repr(i); repr(i.view(3, 1, 1)); repr(m[0, 0]); len({x, x, i}); x.shape; x.size(-1); x.dim()
    x.shape[1:].numel(); (x.shape[:1] + (2,)).numel(); x.numel(); x.stride(0); x.element_size(); x.nbytes; x.is_cuda
    x.mT.is_contiguous(); x.requires_grad; x.grad; x.detach(); x.data; str(x.device); x.device == torch.device("cpu")
    repr(torch.device("cuda", 1)); torch.device("cuda:2").index; torch.device("cuda").type; torch.is_tensor(x)
    exec("x.data -= 1"); x.is_set_to(x[:]); x.is_set_to(x.mT); x[0].is_set_to(x[1]); x.is_set_to(x + 0)
    repr(i[:0]).replace("wick", "torch")
    x.to(torch.int8); x.to("cpu") is x; x.to("cpu", torch.half); x.to(i); x.to(dtype=torch.bool)
    x.to(torch.half, True); x.to(i, False); x.to(x.dtype, False, True) is x; x.to(x, True) is x; x.type(torch.long)
    x.to(x, copy=True) is x; x.to(device=x.device, dtype=None) is x
    x.float() is x; x.long(); x.int(); x.short(); i.byte(); x.double(); x.bool(); x.type_as(i); x.cpu() is x
    x.numpy().tolist(); numpy.asarray(x.mT, dtype="f8").tolist(); copy.deepcopy(x.mT); pickle.loads(pickle.dumps(m))
    pickle.loads(pickle.dumps((x.bfloat16(), x.shape, x.dtype, x[0, :0]))); copy.copy(x).data_ptr() == x.data_ptr()
    [(t.bits, t.eps, t.max, t.min, t.tiny, t.resolution) for t in map(torch.finfo, (torch.half, torch.bfloat16))]
    [(t.eps, t.max, t.tiny, t.resolution, t.dtype) for t in map(torch.finfo, (torch.float, torch.double))]
    [(t.bits, t.min, t.max) for t in map(torch.iinfo, (torch.uint8, torch.short, torch.uint32, torch.long))]
    [(t.itemsize, t.is_signed, t.is_floating_point) for t in (torch.bool, torch.uint8, torch.int, torch.bfloat16)]
"""

FUNCTIONAL = """
    F.relu(x, inplace=True) is x; F.silu(x); F.gelu(x); F.gelu(x, approximate="tanh"); F.leaky_relu(x); F.elu(x, 2.0)
    F.softplus(x, beta=2); F.softmax(x, dim=0); F.log_softmax(x, -1, dtype=torch.double); F.normalize(x)
    F.layer_norm(x, (4,)); F.layer_norm(x, x.shape[1:], x[0], x[1]); F.rms_norm(x / 1e4, [3, 4], x[0])
    F.rms_norm(x.half() / 100, [4]); F.group_norm(x, 3); F.batch_norm(x, None, None, training=True)
    F.linear(x, x[0], x[0, :, 0]); F.linear(x, x[0, 0]); F.embedding(i, x[0].T, padding_idx=0); F.one_hot(i)
    F.one_hot(i, 5); F.pad(x, (1, 2, 0, 1), value=3); F.pad(x, [2, 0], "reflect")
    F.conv1d(x, x[..., :2], padding="same"); F.conv1d(x, x[..., :3], padding="same")
    F.conv1d(x, x[..., :2], None, 2, "valid"); F.conv2d(x[None], x[None, :, :2, :3], padding="same", dilation=(3, 1))
    F.conv_transpose1d(x, x.permute(1, 0, 2), None, 2, 1, 1); F.conv_transpose2d(x[None], x[:, None], groups=2)
    F.max_pool1d(x, 2); F.max_pool2d(x, (2, 3), 1, 1, ceil_mode=True); F.avg_pool1d(x, 3, 2, 1, False, False)
    F.avg_pool2d(x, 2, padding=1); F.adaptive_avg_pool1d(x, 3); F.adaptive_avg_pool2d(x, (None, 2)); F.interpolate(x, 7)
    F.interpolate(x, scale_factor=1.7, mode="linear"); F.interpolate(x, 3, mode="area")
    F.interpolate(x[None], scale_factor=(2.5, 1.3), mode="bicubic", recompute_scale_factor=True)
    F.interpolate(x[None], (5, 2), mode="bilinear", align_corners=True, antialias=True); F.relu6(x)
    F.relu6(x, True) is x; F.logsigmoid(x * 20); F.cosine_similarity(x, x[0]); F.cosine_similarity(x * 0, x, 2)
    F.cosine_similarity(x, x[:, :1]); F.kl_div(x, x.relu(), reduction="batchmean")
    F.kl_div(x, x / 9, reduction="none", log_target=True); F.kl_div(x, x.abs(), reduction="sum")
    F.dropout2d(x[None], 1); F.dropout2d(x[None], 0.5, False); torch.linalg.norm(x); torch.linalg.norm(x, 1, -1, True)
    torch.linalg.norm(x[0], "fro"); torch.linalg.norm(x[0, 0], ord=3); torch.linalg.norm(x, dim=(0, 2))
    F.scaled_dot_product_attention(x[None] / 9, x[None, :, :2], x[None, :, 1:], is_causal=True)
    F.scaled_dot_product_attention(x[None, :, :2] / 9, x[None], x[None], is_causal=True, scale=0.1)
    F.scaled_dot_product_attention(x[None] / 9, x[None, :1], x[None, 1:], enable_gqa=True)
    F.scaled_dot_product_attention(x / 9, x[:, :2], x[:, 1:], is_causal=True)
    F.scaled_dot_product_attention(*[x[0] / 9] * 3)
    F.scaled_dot_product_attention(x[:, None] / 9, x[:1, None], x[1:, None])
    F.scaled_dot_product_attention(x.view(2, 3, 1, 2, 2) / 9, *x.view(2, 3, 1, 2, 2))
"""

KEYS = """
    1; -1; (); ...; None; True; False; 1, 2, 3; :, 1:; ..., ::2; None, ..., None; 0, None, -9:9; :, 5:; numpy.int64(1)
    :, i[1]:; i[2]; [1, 0]; []; :, [0, 2]; [0, 1], :, [3, 0]; :, [[0], [1]], [1, 2]; 0, :, i; [1], 0, [2]; ..., i
    :, i - 3; i[2:].int(); numpy.array([1, 0]); range(2); m; m[..., 0]; :, m[0]; m[:, 0, 0], :, 1; [True, False]
    ..., m[0, 0], None; m[0, 0, 0]; 0, True, [1]; None, [0], ..., [1]; m & False; :, (0, 1)
"""

ERRORS = """
    x[2]; x[0, -4]; x[0, 0, 0, 0]; x[[2]]; x[m[0]]; x[0.5]; x[x]; x[[0, 1], [0, 1, 2]]; x[::-1]; x[::0]
    x[0, 0, 0][0]; x.sum(3); x.size(3); x.softmax(-4); x.transpose(0, 2**40); x.squeeze(3); x.select(0, 2); x + i
    x @ x; x.view(5); x.mT.view(-1); x.expand(5); x.split([1]); x.chunk(0); x.t(); x.item(); bool(x); float(x)
    len(i[0]); list(i[0]); x + "a"; x.sum(1.0); x.sum(0, 1); x.sum(dims=0); x.sum(0, dim=0); x.narrow(0)
    x.exp(1); torch.exp(1); torch.cat([x, 1]); torch.zeros(2.0); torch.zeros(-1); torch.zeros(1 << 58)
    torch.zeros(1, dtype="float32"); torch.zeros(1, device="gpu"); torch.tensor([[1], [2, 3]]); torch.tensor("a")
    torch.tensor([300], dtype=torch.uint8); torch.full((1,), 300, dtype=torch.int8); i.char().fill_(300); x.fill_(i)
    i.char().__setitem__(0, 300); i.add(i, alpha=0.5); i.add_(0.5); x.div(2, rounding_mode="up"); x.clamp(); i.mean()
    i.expand(2, 3).add_(1); x.__setitem__(0, i); x.__delitem__(0); x.bfloat16().numpy(); torch.from_numpy([1])
    torch.from_numpy(numpy.ones(3)[::-1]); torch.from_numpy(numpy.array(["a"])); torch.finfo(torch.int); x.mm(x)
    torch.iinfo(torch.half); x.index_select(0, i); F.embedding(i, x[0, :1]); F.gelu(x, approximate="fast")
    F.layer_norm(x, (3,)); F.pad(x, (1,)); F.conv1d(x, x, stride=2, padding="same"); F.conv1d(x, x, groups=0)
    F.interpolate(x); F.interpolate(x, 2, align_corners=True); F.interpolate(x, 2, mode="bilinear")
    F.batch_norm(x[:1, :, 0], None, None, training=True); torch.tensor([x, x]); torch.Tensor(3.0)
    x.max(dim=0, axis=0); x.new_zeros(1, size=(1,)); x.flip(3); x.narrow(0, 3, 1); x.unsqueeze(4); torch.cat([x], 3)
    torch.exp(x, out=i); torch.exp(x, out=1); x.exp(out=x); torch.exp(x.requires_grad_(), out=x.detach())
    torch.max(x, 0, out=x); torch.randint(0, 10); x.view(-1, -1); x.diagonal(0, 1, -2); x.diagonal(0, 3); x.diag()
    x.movedim((0, 0), (1, 2)); x.trace(); i.repeat_interleave(-1); i.repeat_interleave(i[1:]); (-i).bincount()
    x[0, 0].bincount(); x[:0].median(0); x.cumprod(3); torch.searchsorted(x, i); x.bernoulli(); x[0].multinomial(1)
    (x[0] * 0).multinomial(1); x[0].log().multinomial(1); x[0].abs().multinomial(5); x.multinomial(1); i.multinomial(1)
    i.addcdiv(i, i + 1); (i / 2).addcdiv(i, i + 1); i.addcmul(i, i, value=1e30); i.addcmul(i, i, value=float("nan"))
    i.byte().addcmul(i.byte(), i.byte(), value=300.0); i.byte().addcmul(i.byte(), i.byte(), value=-1.5)
    i[None].float().addmm(i[1:2, None], i[None], beta=0.5); i.byte().addcmul(i.byte(), i[2], value=256)
    m.addcmul(m, m)
    i.addcdiv_(i, i); x.lerp(i, 0.5); torch.meshgrid(x, i, indexing="ij"); torch.einsum("ij", x); torch.einsum("i,i", i)
    torch.einsum("iij", x); torch.einsum("i->j", i); torch.einsum("i->ii", i); torch.einsum("i,ijk", i, x)
    torch.einsum("......", i); torch.einsum("1", i); torch.einsum("...,...", x, i); torch.einsum("i", [1])
"""
# fmt: on


def lines(*texts):
    return [piece.strip() for text in texts for line in text.strip().splitlines() for piece in line.split("; ")]


def run(module, expression):
    """The result, and what became of the operands."""
    x = module.tensor([(7 * n) % 24 - 9.5 for n in range(24)]).reshape(2, 3, 4)
    i = module.tensor([3, 2, 1])
    names = dict(torch=module, F=module.nn.functional, x=x, i=i, m=x > 0, numpy=numpy, copy=copy, pickle=pickle)
    return eval(expression, names), x, i


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert type(ours) is wick.Tensor
        torch.testing.assert_close(torch.from_dlpack(ours), theirs, equal_nan=True)
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list) == isinstance(theirs, list)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.dtype):
        assert str(ours) == str(theirs).replace("torch", "wick")
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


@pytest.mark.parametrize(
    "expression", lines(CREATION, ARITHMETIC, REDUCTIONS, SHAPES, COMPOSITES, OUT, PROTOCOLS, FUNCTIONAL)
)
def test_a_call_means_what_it_does_in_pytorch(expression):
    assert_same(run(wick, expression), run(torch, expression))


@pytest.mark.parametrize("key", lines(KEYS))
@pytest.mark.parametrize(
    "use",
    [
        "x[KEY]",
        "x[KEY].add_(1)",
        "x.__setitem__(numpy.s_[KEY], 2)",
        "x.__setitem__(numpy.s_[KEY], -x[KEY][None])",
    ],
)
def test_indexing_reads_shares_and_writes_as_in_pytorch(use, key):
    expression = use.replace("KEY", key)
    assert_same(run(wick, expression), run(torch, expression))


@pytest.mark.parametrize("expression", lines(ERRORS))
def test_a_mistake_raises_what_pytorch_raises(expression):
    classes = (IndexError, TypeError, ValueError, RuntimeError)
    with pytest.raises(classes) as theirs:
        run(torch, expression)
    with pytest.raises(next(each for each in classes if isinstance(theirs.value, each))):
        run(wick, expression)


@pytest.mark.parametrize(
    "expression",
    lines("""
        x.requires_grad_().sum().backward(create_graph=True)
        F.max_pool1d(x, 2, return_indices=True); F.embedding(i, x[0], max_norm=1)
        F.avg_pool2d(x, 2, divisor_override=3); x[0].norm("nuc")
        torch.set_default_dtype(torch.float64); x.unique(dim=0); x.type()
        torch.linalg.norm(x[0], 2); torch.autocast("cpu"); torch.compile(abs, mode="default")
        torch.load("a", lambda storage, _: storage); torch.einsum(i, [0])
    """),
)
def test_what_wick_lacks_is_refused(expression):
    with pytest.raises(NotImplementedError):
        run(wick, expression)


def test_every_comparison_takes_an_array_on_either_side():
    values, array = numpy.array([1, 2, 3]), numpy.array([2.0, 2.0, 2.0])
    for relation in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        assert relation(wick.tensor(values), array).tolist() == relation(values, array).tolist()
        assert relation(array, wick.tensor(values)).tolist() == relation(array, values).tolist()


def test_a_list_can_be_assigned():
    x = wick.zeros(2, 2)
    x[0] = [1, 2]
    x[[1], [0]] = numpy.array([5])
    assert x.tolist() == [[1, 2], [5, 0]]
