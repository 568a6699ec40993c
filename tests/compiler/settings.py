"""The processors and piece sizes that compiled code is tried with."""

from nnkit.compiler import scheduling
from nnkit.compiler.cpu import binding, layout, machine, sharing

HOST = machine.host()
TARGETS = {
    # LLVM splits vectors that are wider than the processor's, so every width runs anywhere.
    "512-bit": HOST._replace(vector_bytes=64, registers=32),
    "256-bit": HOST._replace(vector_bytes=32, registers=16),
    "128-bit": HOST._replace(vector_bytes=16, registers=32),
}
if HOST.is_x86:
    TARGETS["sse2"] = machine.Target("x86-64", "", 16, 16)
if "+avx512f" in HOST.features:
    TARGETS["256-bit"] = machine.Target("haswell", "", 32, 16)
THREADS = [1, 2, 5]


def use_threads_for_any_work(monkeypatch):
    monkeypatch.setattr(layout, "_WORTH_A_THREAD", 1e-15)
    monkeypatch.setattr(sharing, "SHARE", 1)
    monkeypatch.setattr(layout, "_PACKING_WORTH_THREADS", 0)


def vary_pieces(monkeypatch, rng):
    monkeypatch.setattr(layout, "_PRODUCT_ROWS", rng.choice([256, 4]))
    monkeypatch.setattr(layout, "_RECURRENT_ROWS", rng.choice([96, 2]))
    monkeypatch.setattr(binding, "_SMALL_STEP", rng.choice([16384, 0]))
    monkeypatch.setattr(scheduling, "_LARGEST_NEST", rng.choice([128, 128, 5]))
    monkeypatch.setattr(layout, "_ELEMENTS", rng.choice([8192, 20]))
    monkeypatch.setattr(layout, "_LONGEST_CALL", rng.choice([0.1, 1e-12]))
