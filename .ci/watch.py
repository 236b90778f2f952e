"""Runs a one-command cluster of 12 epochs of 20 steps, kills server 0 between commits, and checks what was shown."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

ADDRESS = "127.0.0.1:9464"


def scrape():
    with urlopen(f"http://{ADDRESS}/metrics", timeout=10) as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def kill_server_0(supervisor):
    for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        if "--role=server\0--rank=0\0" in Path(f"/proc/{child}/cmdline").read_text():
            os.kill(int(child), signal.SIGKILL)


def on_terminal(command):
    """What a command writes to a terminal."""
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    written = b""
    # Linux ends a terminal with an error.
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            written += chunk
    assert process.wait() == 0, written
    return written.decode()


flags = ["--log-dir", "board", "--metrics", ADDRESS, "--log-format", "json", "--json"]
job = subprocess.Popen(sys.argv[1:] + flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
events, page = [], None
for line in job.stderr:
    events.append(json.loads(line))
    # The commit of step 100 is two epochs back, so their points have to be withdrawn.
    if events[-1].get("step") == 140 and page is None:
        page = scrape()
        kill_server_0(job.pid)
assert job.wait() == 0, events
report = json.load(job.stdout)

assert {event["member"] for event in events} == {"local", "server 0", "server 1", "worker 0", "worker 1"}
assert [event["epoch"] for event in events if event.get("event") == "epoch"].count(6) == 2
print("ok: every line is JSON, and names its member")

assert page["oarlock_rows_total",] >= 7 * 12000
assert page["oarlock_last_commit_step",] == 100
assert page["oarlock_last_commit_age_seconds",] > 0
assert page["oarlock_server_keys", "0"] + page["oarlock_server_keys", "1"] == report["keys"]
for name in ("memory_bytes", "sent_bytes_total", "received_bytes_total"):
    values = [value for key, value in page.items() if key[0] == f"oarlock_member_{name}"]
    assert len(values) == 4 and min(values) > 1000, (name, values)
print(f"ok: Prometheus's parser reads {len(page)} samples")

board = EventAccumulator("board", size_guidance={"tensors": 0}).Reload()
curves = {
    tag: [(point.step, make_ndarray(point.tensor_proto).item()) for point in board.Tensors(tag)]
    for tag in board.Tags()["tensors"]
}
assert len(os.listdir("board")) == 2
for tag in ("train/loss", "train/auc", "train/rows_per_second", "model/keys", "test/loss", "test/auc"):
    steps = [step for step, _ in curves[tag]]
    assert steps == sorted(set(steps)) and steps[0] <= 100 and steps[-1] == report["steps"], (tag, steps)
for (step, auc), epoch in zip(curves["test/auc"], report["history"], strict=True):
    assert step == epoch["steps"] and abs(auc - epoch["test"][0]["auc"]) < 1e-6
assert curves["model/keys"][-1][1] == report["keys"]
print(f"ok: TensorBoard reads {len(curves)} curves, each step once")

screen = on_terminal([*sys.argv[1:], "--epochs", "3", "--out", "on-terminal"])
rows = [int(count.replace(",", "")) for count in re.findall(r"[█░]{16} epoch \d/3  ([\d,]+) rows", screen)]
assert rows == sorted(rows) and rows[-1] == 3 * 12000, rows
assert re.search(r"reading \d+%, compute \d+%, network \d+%, waiting \d+%", screen), screen
print("ok: one bar counts the rows of all workers, and the summary says where the time went")
