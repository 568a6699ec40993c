import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nnkit as nk
from tests.zoo.scripts import Outcome, write
from zoo.__main__ import main, scripts
from zoo.common import Score, Script, cosine_schedule, plots
from zoo.data import DataError

ROOT = Path(__file__).parents[2]


class Toy:
    """A script that leaves a file named after its option, and fails after training if told to."""

    failure = None
    read = staticmethod(lambda store: None)

    def __init__(self):
        self.main = Script(
            "toy", "", self.experiment, lambda add: add.add_argument("--name", default="a")
        )

    def __call__(self, *options):
        return self.main(options)

    def experiment(self, run):
        if run.args.name == "bad":
            raise DataError("bad input")
        self.read(run.data)
        model = nk.Sequential([nk.layers.Dense(1)])
        model.compile("sgd", "mse")
        run.fit(model, np.eye(2), np.ones(2), epochs=run.epochs(2, 1), verbose=0)
        run.text(f"{run.args.name}.txt", "")
        if self.failure:
            raise self.failure
        run.finish(model, Score("error", 2, {"guess": np.float32(3)}, {"paper": 0.5}, at_most=1))


@pytest.fixture
def toy():
    return Toy()


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_lists_every_script_with_a_line_and_the_manual_has_its_figure(capsys):
    assert main([]) == 0
    listing, manual = capsys.readouterr().out, (ROOT / "docs/zoo.md").read_text("utf-8")
    for name, summary in scripts().items():
        assert 10 < len(summary) <= 80 and f"  {name} " in listing and f"[`{name}`]" in manual
    assert main(["chr_lm"]) == 2 and "char_lm" in capsys.readouterr().err


def test_a_miss_is_printed_last_and_recorded(toy, capsys):
    assert toy() == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == "error 2 (guess 3; published, paper: 0.5; goal at most 1: MISSED)"
    assert Outcome(Path("runs/toy")).score()["met"] is False


def test_other_settings_have_no_goal(toy):
    assert toy("--quick") == 0 and "met" not in Outcome(Path("runs/toy")).score()


def test_each_run_gets_a_new_folder_by_default(toy):
    assert [toy(), toy(), toy()] == [0, 0, 0]
    assert names("runs") == ["toy", "toy-2", "toy-3"]


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_an_earlier_run_and_other_files_are_not_overwritten_unasked(toy, flags, capsys):
    write("mine/model.h5", "precious")
    assert toy("--out", "mine", *flags) == 1 and "holds other files" in capsys.readouterr().err
    assert names("mine") == ["model.h5"] and Path("mine/model.h5").read_text() == "precious"
    assert toy("--out", "out") == 0
    assert toy("--out", "out", *flags) == 1 and "a finished run" in capsys.readouterr().err


def test_overwriting_replaces_only_the_runs_files_and_only_when_done(toy):
    assert toy("--out", "out") == 0
    write("out/notes.md", "mine")
    before, toy.failure = Path("out/result.json").read_text(), KeyboardInterrupt()
    assert toy("--out", "out", "--name", "b", "--overwrite") == 130
    assert Path("out/result.json").read_text() == before and Path("out/a.txt").exists()
    toy.failure = None
    assert toy("--out", "out", "--name", "b", "--resume") == 0
    assert names("out") == ["b.txt", "model.h5", "notes.md", "result.json"]


def test_a_list_of_files_cannot_reach_outside_its_folder(toy):
    write("other", "mine")
    write("out/result.json", json.dumps({"files": ["../other"]}))
    assert toy("--out", "out", "--overwrite") == 0 and Path("other").exists()


def test_resuming_finds_the_latest_run_and_needs_its_settings(toy, capsys):
    toy()
    toy.failure = KeyboardInterrupt()
    assert toy("--seed", "4") == 130 and "--out runs/toy-2 --resume" in capsys.readouterr().err
    toy.failure = None
    assert toy("--resume") == 1 and "its seed was 4, not 0" in capsys.readouterr().err
    assert toy("--resume", "--seed", "4") == 0 and names("runs") == ["toy", "toy-2"]


@pytest.mark.parametrize("is_own", [True, False])
def test_resuming_needs_the_same_data(toy, is_own, capsys):
    name = "tinyshakespeare/input.txt"
    toy.read = lambda store: store.own(name) if is_own else store.file(name)
    toy.failure = KeyboardInterrupt()
    write(name, "first")
    assert toy("--data", ".") == 130
    toy.failure = None
    write(name, "second")
    assert toy("--data", ".", "--resume") == 1
    assert "its data has changed (tinyshakespeare" in capsys.readouterr().err
    write(name, "first")
    assert toy("--data", ".", "--resume") == 0


def test_the_rate_reaches_zero_after_the_last_short_batch():
    schedule = cosine_schedule(2.0, rows=9, batch_size=4, epochs=2)
    assert [float(schedule(step)) for step in (0, 3, 6)] == pytest.approx([2, 1, 0])


def test_the_rate_warms_up_within_the_same_updates():
    schedule = cosine_schedule(2.0, rows=9, batch_size=4, epochs=2, warm_up=0.4)
    assert [schedule(step) for step in (0, 1, 2, 4, 6)] == pytest.approx([0, 1, 2, 1, 0])


def test_no_two_classes_share_a_name():
    sources = (path.read_text("utf-8") for path in (ROOT / "zoo").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"(?m)^class (\w+)", source))
    assert [name for name, count in names.items() if count > 1] == []


def test_bad_input_leaves_no_folder(toy):
    assert toy("--name", "bad", "--out", "out") == 1 and not Path("out").exists()


def test_a_missing_gpu_or_mpi_is_told_in_one_line(toy, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert toy("--device", "cuda") == toy("--distribute") == 1
    assert ["extra" in line for line in capsys.readouterr().err.splitlines()] == [True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--prompt", "a"], "needs --model"), (["--model", "m", "--quick"], "no effect with")],
)
def test_an_option_is_never_ignored(options, message, capsys):
    with pytest.raises(SystemExit):
        main(["char_lm", *options])
    assert message in capsys.readouterr().err


def test_a_model_of_another_script_is_refused(toy, capsys):
    toy()
    assert main(["char_lm", "--model", "runs/toy"]) == 1
    assert "not a model that char_lm saved" in capsys.readouterr().err


def test_labels_in_pictures_stay_text():
    plots.bars({r"$\nosuch$": 1.0}, "$^$").savefig("bars.png")
    assert Path("bars.png").read_bytes().startswith(b"\x89PNG")


def test_a_closed_pipe_gives_no_traceback():
    write("text", "abc" * 1000)
    command = [sys.executable, "-m", "zoo.char_lm", "--quick", "--text", "text"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
