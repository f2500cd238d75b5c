"""What a public module shows, and what it says of the parts of PyTorch that Wick lacks."""

from typing import Any

# By their names within a module or the class Tensor, with what to do instead.
ADVICE = {
    "channels_last contiguous_format preserve_format memory_format": (
        "leave memory_format= out; every op takes any layout, and contiguous() gives the row-major one"
    ),
    "strided sparse sparse_coo sparse_coo_tensor to_sparse": "every tensor is dense, so leave layout= out",
    "cfloat cdouble complex complex64 complex128 fft stft": "it has no complex numbers, so use NumPy",
    "acos asin atan atan2 cosh sinh lgamma special": "use NumPy on numpy(), or write a CustomOp",
    "cholesky det eig eigh inv inverse lstsq pinv qr solve svd": "use numpy.linalg on numpy()",
    "cdist histc isin mode quantile": "use NumPy on numpy()",
    "tensordot": "use einsum",
    "distributions": "draw with multinomial, bernoulli, normal or rand",
    "testing": "use allclose, or numpy.testing",
    "jit export fx onnx": "use compile for speed, and save the state_dict()",
    "func vmap": "use autograd.grad in a loop",
    "profiler": "use record_trace",
    "hub": "download the file, and load() it",
    "multiprocessing": "use Python's own",
    "random": "use manual_seed",
    "cudnn use_deterministic_algorithms set_float32_matmul_precision": "remove the line; Wick picks its own kernels",
    "set_default_device set_device": "pass device=, or call to()",
    "set_default_tensor_type": "pass dtype= and device=",
    "Stream Event CUDAGraph": "use synchronize, record_trace or capture",
    "amp": "use wick.amp.GradScaler",
    "mps": "use the functions of wick itself, such as synchronize and empty_cache",
    "pin_memory share_memory_": "remove the call",
    "new": "use new_empty or new_tensor",
    "resize_": "use reshape, or make a new tensor",
    "Variable": "use the tensor itself, with requires_grad_()",
    "detect_anomaly set_detect_anomaly": "look for NaNs with register_hook",
    "DataParallel": "use nn.parallel.DistributedDataParallel",
    "Buffer": "use register_buffer",
    "LazyLinear LazyConv2d": "use the plain layer, with its input's size",
    "ZeroPad2d ConstantPad1d ConstantPad2d ReflectionPad2d ReplicationPad2d": "use nn.functional.pad",
    "InstanceNorm1d InstanceNorm2d instance_norm": "use group norm, with a group for each channel",
    "Conv3d ConvTranspose3d MaxPool3d AvgPool3d conv3d": "convolutions and pools have one or two dimensions",
    "RNNCell": "use RNN on one step",
    "rnn": "pad with nn.functional.pad, stack, and mask the loss",
    "Adadelta Adagrad Adamax LBFGS NAdam RAdam": "use SGD, Adam, AdamW or RMSprop, or derive one from Optimizer",
    "CyclicLR MultiplicativeLR PolynomialLR": "use LambdaLR",
    "tensorboard": "give numbers from item() to a logger of your own",
}

LACKING_METHODS = """
    acos asin atan atan2 cdouble cfloat cholesky cosh det eig histc inverse lgamma lstsq mode new pin_memory qr quantile
    resize_ share_memory_ sinh solve stft svd to_sparse
""".split()

_advice = {name: advice for names, advice in ADVICE.items() for name in names.split()}


def _absence(owner: str, name: str) -> AttributeError:
    if name in _advice:
        return AttributeError(f"Wick lacks {owner}.{name}: {_advice[name]}")
    return AttributeError(f"{owner} has no attribute {name!r}. If PyTorch has it, Wick lacks it: see docs/python.md")


def publish(namespace: dict[str, Any]) -> None:
    """Call it last in a public module. Without an `__all__`, each name with no underscore in front is public."""
    public = namespace.setdefault("__all__", sorted(name for name in namespace if not name.startswith("_")))

    def absent(name: str) -> Any:
        raise _absence(namespace["__name__"], name)

    namespace["__getattr__"] = absent
    namespace["__dir__"] = lambda: [*public, *(name for name in namespace if name.startswith("_"))]


class _LackingMethod:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        raise _absence(owner.__name__, self.name)


def mark_lacking_methods(tensor_class: type) -> None:
    """One by one, since a `__getattr__` would slow every call of every method."""
    for name in LACKING_METHODS:
        setattr(tensor_class, name, _LackingMethod(name))
