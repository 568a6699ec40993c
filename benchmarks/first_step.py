"""A whole program for each of nnkit and PyTorch: an embedding, an LSTM and a classifier.

It prints a line with its peak MiB when its first training step is done. Then it takes some more,
and fails unless the loss has fallen. It imports only what such a program would.
"""

import sys
from collections.abc import Callable

import numpy as np

BATCH, STEPS, CLASSES, WIDTH, UNITS = SIZE = 16, 100, 65, 32, 64


def _nnkit(x: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    import nnkit as nk
    from nnkit import layers, optim, recurrent

    parts = (
        layers.Embedding(CLASSES, WIDTH),
        recurrent.LSTM(UNITS),
        layers.Dense(CLASSES, "softmax"),
    )
    model = nk.Sequential(list(parts))
    model.compile(optim.Adam(), "sparse_categorical_crossentropy")
    return lambda: model.fit(x, y, batch_size=BATCH, verbose=0).history["loss"][0]


def _torch(x: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    import torch
    from torch import nn

    table, lstm = nn.Embedding(CLASSES, WIDTH), nn.LSTM(WIDTH, UNITS, batch_first=True)
    head = nn.Linear(UNITS, CLASSES)
    optimizer = torch.optim.Adam(nn.ModuleList([table, lstm, head]).parameters(), fused=True)

    def step() -> float:
        optimizer.zero_grad()
        _, (last, _) = lstm(table(torch.from_numpy(x)))
        loss = nn.functional.cross_entropy(head(last[0]), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _peak_mebibytes() -> float:
    """NaN except on Linux. `getrusage` would count the parent's memory too."""
    if sys.platform != "linux":
        return float("nan")
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def main(contender: str) -> None:
    """Run the program of "nnkit", or else PyTorch's."""
    x = np.arange(BATCH * STEPS).reshape(BATCH, STEPS) % CLASSES
    step = (_nnkit if contender == "nnkit" else _torch)(x, x[:, -1].copy())
    first = step()
    print(_peak_mebibytes(), flush=True)
    later = [step() for _ in range(3)]
    if not later[-1] < first:
        sys.exit(f"the loss went from {first} to {later}")


if __name__ == "__main__":
    main(sys.argv[1])
