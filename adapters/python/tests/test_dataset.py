"""A dataset keeps every row, and gives it as arrays."""

import concurrent.futures
import pathlib

import numpy as np
import pytest

import oarlock


def numbered(ids, **settings):
    ids = np.array(ids)
    return oarlock.Dataset({"click": ids % 2, "id": ids}, keys="id", batch_size=64, **settings)


def ids(batches):
    return [key for batch in batches for key in batch.sparse["id"].keys.tolist()]


def test_batches_hold_what_the_file_says():
    pathlib.Path("log.ffm").write_text("1 0:3:1 1:17:0.5 1:18:2\n0 1:9:1\n1 0:4:1\n")
    dataset = oarlock.Dataset("log.ffm", batch_size=2)
    first, last = dataset
    assert dataset.slots == ["0", "1"] and first.sparse["0"].values is None
    assert [array.tolist() for array in first.sparse["1"]] == [[17, 18, 9], [0, 2], [0.5, 2, 1]]
    assert (first.labels["label"].tolist(), last.sparse["0"].keys.tolist(), last.sparse["1"].keys.size) == (
        [1, 0],
        [4],
        0,
    )


def test_dense_slots_and_weights_are_columns():
    table = {"click": [1, 0], "w": [2, 0.5], "id": [1, 2], "a": [[0.5, 1.5], [2.5, 3.5]], "b": [[0.25], [0.75]]}
    (batch,) = oarlock.Dataset(table, weight="w")
    assert {name: floats.tolist() for name, floats in batch.dense.items()} == {"a": table["a"], "b": table["b"]}
    assert batch.weights.tolist() == table["w"]


def test_a_shuffle_keeps_the_rows_and_follows_the_seed():
    datasets = [numbered(range(1000), seed=seed, threads=3) for seed in (1, 1, 2)]
    with pytest.raises(oarlock.UsageError, match="load_into_memory"):
        datasets[0].local_shuffle()
    for dataset in datasets:
        assert ids(dataset) == list(range(1000))
        dataset.load_into_memory()
        dataset.local_shuffle()
    a, b, c = map(ids, datasets)
    assert a == b != c and a != sorted(a) == list(range(1000))
    assert all(np.array_equal(batch.labels["click"], batch.sparse["id"].keys % 2) for batch in dataset)
    assert dataset.rows_in_memory == 1000 and dataset.bytes_in_memory > 0
    dataset.release_memory()
    assert (dataset.rows_in_memory, ids(dataset)) == (0, list(range(1000)))


def test_readers_take_batches_in_turn():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(ids, numbered(range(1000)).readers(3)))
    assert shares == [[row for row in range(1000) if row // 64 % 3 == reader] for reader in range(3)]


def test_a_global_shuffle_deals_the_rows_of_all_trainers():
    datasets = [numbered(rows, trainer=rank, trainers=2) for rank, rows in enumerate([range(900), range(900, 1000)])]
    addresses = [dataset.listen("127.0.0.1:0") for dataset in datasets]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda dataset: (dataset.load_into_memory(), dataset.global_shuffle(addresses)), datasets))
    a, b = map(ids, datasets)
    assert sorted(a + b) == list(range(1000)) and abs(len(a) - len(b)) <= 64 and max(a) >= 900


def test_a_dataset_trains_and_scores_as_its_file(csv):
    dataset, expected = oarlock.Dataset(csv), oarlock.train(csv)
    dataset.load_into_memory()
    model = oarlock.train(dataset, test=dataset)
    assert model.digest == expected.digest and np.array_equal(model.predict(dataset), expected.predict(csv))


def test_an_input_setting_beside_a_dataset_is_refused(csv):
    with pytest.raises(oarlock.UsageError, match="ignore"):
        oarlock.train(oarlock.Dataset(csv), ignore="user")


def test_bad_rows_raise_or_warn(frame):
    frame.loc[2, "click"] = np.nan
    with pytest.raises(oarlock.InputError, match="the table:3: "):
        list(oarlock.Dataset(frame))
    dataset = oarlock.Dataset(frame, skip_bad_rows=1)
    with pytest.warns(oarlock.OarlockWarning, match="the table:3: "):
        dataset.load_into_memory()
    assert sum(len(batch.weights) for batch in dataset) == len(frame) - 1
