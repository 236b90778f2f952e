"""The parameter client, against arithmetic in NumPy."""

import concurrent.futures
import multiprocessing
import socket

import numpy as np
import pytest

import oarlock


@pytest.fixture
def addresses(tmp_path):
    settings = {"listen": "127.0.0.1:0", "out": tmp_path / "saved", "threads": 1}
    with oarlock.Server(**settings) as first, oarlock.Server(**settings) as second:
        yield [first.address, second.address]


@pytest.fixture
def client(addresses):
    with oarlock.connect(addresses) as client:
        client.configure(["user", "item"], 2, dense={"w": [1, 2, 3]}, init_scale=0, optimizer="sgd", lr=0.5)
        yield client


def test_pushes_add_up_by_key(client):
    random, expected = np.random.default_rng(1), np.zeros((50, 2))
    keys = random.integers(0, 2**64, 50, np.uint64)
    for _ in range(5):
        places, gradients = random.integers(0, 50, 200), random.normal(size=(2, 200)).T
        client.push("user", keys[places], gradients)
        np.subtract.at(expected, places, 0.5 * gradients)
    np.testing.assert_allclose(client.pull("user", keys.reshape(5, 10)), expected.reshape(5, 10, 2), atol=1e-5)
    assert not client.pull("item", keys).any() and client.count_keys() == 50


def test_every_64_bit_key_is_its_own(client):
    keys = [0, 1, 2**63, 2**63 + 1, 2**64 - 1]
    client.send({"user": (keys, np.arange(10).reshape(5, 2))}, mode="set")
    assert client.pull("user", [*keys, -1])[:, 0].tolist() == [0, 2, 4, 6, 8, 8]
    assert client.pull("user", []).shape == (0, 2)


def test_a_save_restores_rows_and_dense_weights(client):
    client.send({"user": ([7], [[2, 4]])}, {"w": [2, 2, 2]})
    client.save("monday")
    client.send({"user": ([7, 8], np.ones((2, 2)))}, {"w": [2, 2, 2]})
    client.load("monday")
    assert (client.pull("user", 7).tolist(), client.pull_dense("w").tolist()) == ([-1, -2], [0, 1, 2])
    assert oarlock.load("saved/monday").rows("user").weights.tolist() == [[-1, -2]]


def test_vectors_span_rows_and_dense_weights(client):
    client.send({"item": ([5], [[4, 5]])}, mode="set")
    weights, twice = client.weights(), client.create_vector()
    client.combine(weights, twice, 2, 0)
    assert client.dot(weights, twice) == 2 * (1 + 4 + 9 + 16 + 25)
    client.release_vector(twice)
    with pytest.raises(oarlock.Error):
        client.dot(weights, twice)


def test_trainers_step_together_until_one_runs_out(addresses):
    def trainer(rank):
        with oarlock.connect(addresses) as client:
            client.join(rank) if rank else client.configure("t", 1, init_scale=0, trainers=2, optimizer="sgd", lr=1)
            client.barrier()
            seen = []
            for _ in range(2 + rank):
                client.push("t", [7], [1 + 9 * rank])
                seen.append(client.pull("t", [7]).item())
            client.finish_pass()
            return seen

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(trainer, range(2))) == [[-11, -22], [-11, -22, -32]]


def test_mistakes_are_errors_and_leave_the_client_usable(client):
    for mistake, message in [
        (lambda: client.pull("users", [1]), "users"),
        (lambda: client.pull("user", ["a"]), "text_keys"),
        (lambda: client.pull("user", np.ones(2)), "whole numbers"),
        (lambda: client.pull("user", [2**64]), "64 bits"),
        (lambda: client.push("user", [1], np.ones((1, 3))), "2 values"),
        (lambda: client.push("user", [1, 2], np.ones((1, 2))), "2"),
        (lambda: client.push("user", [1], [[np.nan, 0]]), "finite"),
        (lambda: client.send(dense={"w": [1]}), "3"),
        (lambda: client.send(dense={"w": [1, 2, 3]}, mode="add"), "gradient, set or average"),
        (lambda: client.load("never"), "never"),
        (lambda: client.configure("t", -1), "dim"),
        (lambda: client.configure("t", 2, epochs=2), "epochs"),
    ]:
        with pytest.raises(oarlock.Error, match=message):
            mistake()
    client.push("user", [1], [[2, 2]])
    assert client.pull("user", 1).tolist() == [-1, -1]


def test_what_is_closed_or_absent_says_so():
    with socket.socket() as deaf, pytest.raises((oarlock.NetworkError, oarlock.DeadlineError)):
        deaf.bind(("127.0.0.1", 0))
        oarlock.connect(f"127.0.0.1:{deaf.getsockname()[1]}", join_timeout=0.2)
    with oarlock.Server() as server, server.client() as client, pytest.raises(oarlock.UsageError, match="or join"):
        client.pull("user", [1])
    with pytest.raises(oarlock.UsageError, match="closed"):
        client.count_keys()


def test_a_forked_process_gets_an_error_and_no_hang(client):
    def use():
        with pytest.raises(oarlock.UsageError, match="fork"):
            client.count_keys()

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join()
    assert (child.exitcode, client.count_keys()) == (0, 0)
