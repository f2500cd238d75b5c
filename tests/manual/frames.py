"""For the pages whose Python examples are fragments: the names that they take for granted, and a check afterwards."""

NETWORK = """
model = wick.nn.Linear(4, 2)
optimizer = wick.optim.SGD(model.parameters(), lr=0.1)
scheduler = wick.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
criterion = wick.nn.CrossEntropyLoss()
x, y = wick.ones(3, 4), wick.zeros(3, dtype=wick.int64)
device = "cpu"
"""

FRAMES = {
    "attention.md": ("q = k = v = wick.zeros(1, 1, 2, 8)", "assert y.shape == (2, 8, 1, 64)"),
    "capture.md": (
        NETWORK,
        "assert gate(wick.zeros(1), wick.ones(1)).item() == 1\nassert step(x, y).item() > step(x, y).item()",
    ),
    "checkpoints.md": (
        NETWORK + "path, epoch, scaler = 'run.safetensors', 3, wick.amp.GradScaler('cpu')",
        "assert epoch == 3",
    ),
    "distributed.md": (NETWORK, "assert dist.get_world_size() == 1 and model(x.to(device)).shape == (3, 2)"),
    "linear-attention.md": (
        """
batch, kv_heads, value_dim, head_dim, device = 1, 1, 1, 4, "cpu"
q = k = wick.ones(1, 1, 2, 4)
q1 = k1 = wick.ones(1, 1, 1, 4)
v, v1 = wick.tensor([2.0, 4.0]).view(1, 1, 2, 1), wick.full((1, 1, 1, 1), 9.0)
""",
        "assert abs(out.item() - 5) < 1e-5",
    ),
    "losses.md": (
        "logits, targets = wick.zeros(1, 2, dtype=wick.bfloat16), wick.tensor([0])",
        "assert abs(loss.exp().item() - 2) < 1e-6",
    ),
    "quantization.md": (
        "dense, x, bias = wick.randn(2, 256), wick.zeros(1, 256), wick.tensor([5.0, 6.0])",
        "assert y.tolist() == [[5, 6]] and wick.equal(same.dequantize(), values)",
    ),
    "tracing.md": (NETWORK, "assert 'linear' in trace.table() and 'traceEvents' in open('step.json').read()"),
    "training.md": (
        NETWORK + "batches, before = [(x.clone(), y.clone())] * 2, criterion(model(x), y).item()",
        "assert criterion(model(x), y).item() < before and scheduler.get_last_lr() == [0.025]",
    ),
}
