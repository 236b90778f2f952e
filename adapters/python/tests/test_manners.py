"""The GIL, Ctrl-C and progress."""

import contextlib
import json
import os
import pathlib
import pty
import signal
import subprocess
import sys
import threading
import time

import pytest

import oarlock

ENDLESS = "import oarlock, pandas; oarlock.train(pandas.read_csv('log.csv'), out='model', epochs=10**9)"


@contextlib.contextmanager
def python(script, **streams):
    # A shell starts background jobs with SIGINT ignored.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{script}"
    with subprocess.Popen([sys.executable, "-c", script], text=True, **streams) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


@pytest.mark.parametrize("call", ["train", "predict", "load"])
def test_other_threads_run_during_a_call(csv, call):
    model, gated = oarlock.train(csv), {"pipe_command": "touch asked; until [ -e open ]; do sleep 0.01; done; cat"}
    gate = threading.Thread(target=lambda: (wait_for("asked"), pathlib.Path("open").touch()), daemon=True)
    gate.start()
    if call == "train":
        assert oarlock.train(csv, **gated).digest == model.digest
    elif call == "predict":
        assert len(oarlock.predict(model, csv, **gated)) == 6000
    else:
        dataset = oarlock.Dataset(csv, **gated)
        dataset.load_into_memory()
        assert dataset.rows_in_memory == 6000


def test_ctrl_c_commits_and_the_same_call_goes_on(frame, csv):
    with python(ENDLESS, stderr=subprocess.PIPE) as child:
        next(line for line in child.stderr if line.startswith("epoch 2:"))
        child.send_signal(signal.SIGINT)
        assert child.stderr.read().endswith("KeyboardInterrupt\n")
    with pytest.warns(oarlock.OarlockWarning, match="not finished"):
        epochs = oarlock.load("model").info["epochs"]
    assert epochs >= 2
    resumed = oarlock.train(frame, out="model", epochs=epochs + 2)
    assert resumed.digest == oarlock.train(frame, epochs=epochs + 2).digest


@pytest.mark.parametrize(
    "call",
    [
        "oarlock.evaluate('model', 'log.csv', pipe_command=ENDLESS)",
        "oarlock.Dataset('log.csv', pipe_command=ENDLESS).load_into_memory()",
        "client = oarlock.Server().client(); os.system('(sleep 0.2; touch asked) &'); client.join()",
    ],
)
def test_ctrl_c_ends_a_call_that_never_would(csv, call):
    oarlock.train(csv, out="model")
    endless = "cat; touch asked; while tail -n 2000 log.csv; do sleep 0.01; done"
    with python(f"import os, oarlock; ENDLESS = {endless!r}; {call}", stderr=subprocess.PIPE) as child:
        wait_for("asked")
        child.send_signal(signal.SIGINT)
        assert child.stderr.read().endswith("KeyboardInterrupt\n")


def test_progress_is_plain_lines_or_nothing(frame, capfd):
    oarlock.train(frame, test=frame, epochs=2)
    out, err = capfd.readouterr()
    assert (out, "\r" in err) == ("", False) and "epoch 2: loss" in err and "test loss" in err and "price" in err
    oarlock.train(frame, progress=False)
    assert capfd.readouterr() == ("", "")


def test_fetched_values_are_printed(frame, capfd):
    graph = {"nodes": [{"name": "logit", "op": "wide"}], "heads": [{"input": "logit", "label": "click"}]}
    oarlock.train(frame, graph=graph, fetch=["logit"], fetch_every=1)
    assert "step 2: logit [" in capfd.readouterr().err


def test_a_log_can_be_json(frame, capfd):
    oarlock.train(frame, log_format="json")
    events = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert [event["rows"] for event in events if event.get("event") == "epoch"] == [len(frame)]


def test_a_terminal_gets_a_bar(csv):
    ours, theirs = pty.openpty()
    with python(ENDLESS, stderr=theirs):
        os.close(theirs)
        shown = b""
        while b"\r[" not in shown or b" rows " not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"/1000000000" in shown


def test_a_notebook_gets_a_bar_and_its_stop_button_commits(csv):
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(startup_timeout=300)
    try:
        kernel.execute(ENDLESS)
        shown = ""
        while "\r[" not in shown or "epoch 1:" not in shown:
            content = kernel.get_iopub_msg()["content"]
            assert "ename" not in content
            shown += content["text"] if content.get("name") == "stdout" else ""
        manager.interrupt_kernel()
        while "ename" not in content:
            content = kernel.get_iopub_msg()["content"]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert content["ename"] == "KeyboardInterrupt"
    with pytest.warns(oarlock.OarlockWarning, match="not finished"):
        assert oarlock.load("model").info["steps"] > 0


def test_a_warning_points_at_the_call(frame):
    model = oarlock.train(frame)
    with pytest.warns(oarlock.OarlockWarning, match="one class") as warned:
        assert model.evaluate(frame.assign(click=0))["auc"] is None
    assert warned[0].filename == __file__


def test_a_columns_name_cannot_steer_the_terminal(frame, capfd):
    oarlock.train(frame.rename(columns={"user": "user\x1b[2J"}))
    assert "\x1b" not in capfd.readouterr().err
