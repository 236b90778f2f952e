"""Jobs on two Ray nodes. `.ci/full ray` runs them."""

import concurrent.futures
import contextlib
import os
import pathlib
import signal
import threading
import time
import warnings

import pytest

import oarlock

pytestmark = [pytest.mark.ray, pytest.mark.filterwarnings("default::oarlock.OarlockWarning")]

# Long enough that most of it is still to do at the first commit.
JOB = {"model": "fm", "epochs": 300, "progress": False}


@pytest.fixture(scope="module")
def ray():
    routes = pathlib.Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes and (pathlib.Path.home() / "ray_bootstrap_config.yaml").exists(), "run `.ci/full ray`"
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    import ray
    from ray.cluster_utils import Cluster

    def start():
        cluster = Cluster()
        for name in ("first", "second"):
            node = {"num_cpus": 2, "resources": {name: 4}, "object_store_memory": 200 << 20}
            cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **node)
        return cluster

    try:
        cluster = start()
    except Exception as error:
        # Ray gives a node 30 s, which a busy machine with cold caches can miss.
        if "timed out during startup" not in str(error):
            raise
        cluster = start()
    ray.init(address=cluster.address)
    yield ray
    ray.shutdown()
    cluster.shutdown()


def await_commit(is_running):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while is_running():
            with contextlib.suppress(oarlock.Error):
                if oarlock.load("model", threads=1).info["steps"]:
                    return
            time.sleep(0.02)


@pytest.mark.parametrize(
    ("victim", "servers", "workers"), [("worker 0", 1, 1), ("worker 1", 2, 2), ("server 1", 2, 1), ("server 0", 1, 1)]
)
def test_a_killed_actor_leaves_the_digest_of_one_process(ray, frame, victim, servers, workers, recwarn):
    apart = {"server_options": {"resources": {"first": 1}}, "worker_options": {"resources": {"second": 1}}}
    cluster = {"servers": servers, "workers": workers, "out": "model", "checkpoint_every": 100, **apart}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        job = pool.submit(oarlock.ray.train, frame, **cluster, **JOB)
        await_commit(lambda: not job.done())
        assert not job.done(), job.result()
        (name,) = (name for name in ray.util.list_named_actors() if victim in name)
        ray.kill(ray.get_actor(name), no_restart=False)
        model = job.result()
    assert model.digest == oarlock.train(frame, **JOB).digest
    if victim == "server 0":
        assert any("server 0 was lost" in str(warning.message) for warning in recwarn)
    else:
        assert model.report["recoveries"] >= 1


def test_relative_paths_test_data_and_progress(ray, frame, csv, capfd):
    model = oarlock.ray.train("log.csv", test=frame, out="model", workers=2)
    assert "epoch 1: loss" in capfd.readouterr().err
    assert model.report["test"] == oarlock.train(csv, test=csv).report["test"]
    assert model.evaluate(frame)["auc"] == pytest.approx(model.report["test"]["auc"])


def test_ctrl_c_commits_and_the_same_call_goes_on(ray, frame):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(
        target=lambda: (await_commit(lambda: True), os.kill(os.getpid(), signal.SIGINT)), daemon=True
    ).start()
    with pytest.raises(KeyboardInterrupt):
        oarlock.ray.train(frame, out="model", epochs=10**9, checkpoint_every=1000)
    signal.signal(signal.SIGINT, previous)
    with pytest.warns(oarlock.OarlockWarning, match="not finished"):
        stopped = oarlock.load("model").info
    assert stopped["steps"] > 1000
    epochs = stopped["epochs"] + 2
    assert oarlock.ray.train(frame, out="model", epochs=epochs).digest == oarlock.train(frame, epochs=epochs).digest


def test_errors_reach_the_driver_as_they_are(ray, frame):
    with pytest.raises(oarlock.UsageError, match="out"):
        oarlock.ray.train(frame)
    with pytest.warns(oarlock.OarlockWarning, match="128 CPUs and Ray has 4"), pytest.raises(oarlock.DeadlineError):
        oarlock.ray.train(frame, out="model", threads=64, join_timeout=1)
    frame.loc[5000, "click"] = float("nan")
    with pytest.raises(oarlock.InputError, match="the table:5001: "):
        oarlock.ray.train(frame, out="model")


def test_the_manual_runs(ray, run_manual):
    assert run_manual(lambda heading: heading in ("Train and score", "Ray"))["model"].path.endswith("ray-model")
