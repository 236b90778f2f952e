"""The PyTorch module, against `torch.nn.EmbeddingBag`."""

import concurrent.futures
import contextlib
import copy
import io

import pytest

import oarlock

ROWS, DIM, RATE = 40, 6, 0.1


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(1)
    torch.set_num_threads(1)
    return torch


@pytest.fixture
def ids(torch):
    """The 64-bit id of each of the reference's rows."""
    return torch.cat([torch.tensor([0, -1, 2**63 - 1]), torch.randint(-(2**63), 2**63 - 1, (ROWS - 3,))])


@pytest.fixture
def addresses():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(oarlock.Server(listen="127.0.0.1:0", threads=1)).address for _ in range(2)]


@pytest.mark.parametrize("place", ["process", "servers"])
@pytest.mark.parametrize(
    ("mode", "variant"),
    [
        ("sum", "weights"),
        ("mean", "offsets"),
        ("max", "offsets"),
        ("mean", "padding"),
        ("sum", "lines"),
        ("sum", "last"),
    ],
)
def test_sgd_matches_pytorchs_own_module(torch, ids, addresses, place, mode, variant):
    options = {"mode": mode, "include_last_offset": variant == "last"}
    theirs = torch.nn.EmbeddingBag(ROWS, DIM, padding_idx=1 if variant == "padding" else None, **options)
    options["padding_idx"] = -1 if variant == "padding" else None
    if place == "process":
        ours = oarlock.torch.EmbeddingBag(DIM, optimizer="sgd", lr=RATE, **options)
    else:
        client = oarlock.connect(addresses)
        client.configure("ids", DIM, optimizer="sgd", lr=RATE)
        ours = oarlock.torch.EmbeddingBag(client=client, **options)
    start = theirs.weight.detach().clone()
    ours.set_rows(ids, start)
    tops = [torch.nn.Linear(DIM, 1)]
    tops.append(copy.deepcopy(tops[0]))
    optimizer = torch.optim.SGD([theirs.weight, *tops[0].parameters(), *tops[1].parameters()], lr=RATE)

    for _ in range(25):
        places, targets = torch.randint(ROWS, (4, 8) if variant == "lines" else (32,)), torch.randn(4, 1)
        offsets = None if variant == "lines" else torch.tensor([0, 5, 5, 20, 32][: 5 if variant == "last" else 4])
        weights = torch.rand(32) if variant == "weights" else None
        bags = [theirs(places, offsets, weights), ours(ids[places], offsets, weights)]
        torch.testing.assert_close(*bags, rtol=0, atol=1e-5)
        optimizer.zero_grad()
        for top, bag in zip(tops, bags, strict=True):
            (top(bag).tanh() - targets).square().mean().backward()
        optimizer.step()
    assert (theirs.weight - start).abs().max() > 0.01
    torch.testing.assert_close(ours.get_rows(ids), theirs.weight.detach(), rtol=0, atol=1e-5)


def test_lookups_of_one_backward_pass_are_one_step(torch, ids):
    twice, once = (oarlock.torch.EmbeddingBag(DIM, mode="sum", optimizer="adam") for _ in range(2))
    (twice(ids[None, :10]) + 2 * twice(ids[None, :10])).sum().backward()
    (3 * once(ids[None, :10])).sum().backward()
    assert torch.equal(twice.get_rows(ids), once.get_rows(ids))


def test_a_backward_pass_that_fails_pushes_nothing_later(torch, ids):
    def fail(_):
        raise ArithmeticError

    early = torch.ones(1, requires_grad=True) * 2
    early.register_hook(fail)
    bag = oarlock.torch.EmbeddingBag(DIM)
    with pytest.raises(ArithmeticError):
        (bag(ids[None, :5]) * early).sum().backward()
    bag(ids[None, 5:7]).sum().backward()
    assert bag.client.count_keys() == 2


def test_two_trainers_equal_one_on_both_batches(torch, ids, addresses):
    batches, rules = ids[torch.randint(ROWS, (10, 2, 3, 4))], {"optimizer": "sgd", "lr": RATE}

    def train(bag, steps):
        for step in steps:
            (bag(step) - 1).square().sum().backward()
        return bag.get_rows(ids)

    def trainer(rank):
        client = oarlock.connect(addresses)
        client.join(rank) if rank else client.configure("embedding", DIM, trainers=2, **rules)
        return train(oarlock.torch.EmbeddingBag(client=client), batches[:, rank])

    alone = train(oarlock.torch.EmbeddingBag(DIM, **rules), batches.flatten(1, 2))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for rows in pool.map(trainer, range(2)):
            torch.testing.assert_close(rows, alone, rtol=0, atol=1e-5)


def test_only_training_makes_rows(torch, ids):
    bag = oarlock.torch.EmbeddingBag(DIM)
    with torch.no_grad():
        assert bag(ids[None]).any()
    assert not bag.eval()(ids[None]).any() and bag.client.count_keys() == 0
    bag.train()(ids[None]).sum().backward()
    assert bag.client.count_keys() == ROWS and bag.eval()(ids[None]).any()


def test_a_state_dict_and_a_copy_hold_rows_and_optimizer_state(torch, ids):
    first, loaded, saved = oarlock.torch.EmbeddingBag(DIM), oarlock.torch.EmbeddingBag(DIM), io.BytesIO()
    first(ids[None]).sum().backward()
    torch.save(first.state_dict(), saved)
    loaded.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    bags = [first, loaded, copy.deepcopy(first)]
    for bag in bags:
        bag(ids[None]).square().sum().backward()
    assert all(torch.equal(bag.get_rows(ids), first.get_rows(ids)) for bag in bags)
    with pytest.raises(oarlock.Error):
        oarlock.torch.EmbeddingBag(DIM + 1).load_state_dict(first.state_dict())


def test_mistakes_are_named(torch):
    bag = oarlock.torch.EmbeddingBag
    for mistake, message in [
        (lambda: bag(1000, 8), "no number of embeddings"),
        (lambda: bag(num_embeddings=1000, embedding_dim=8), "no number of embeddings"),
        (lambda: bag(), "embedding_dim"),
        (lambda: bag(8, mode="avg"), "sum, mean or max"),
        (lambda: bag(8)(torch.ones(2, 2)), "whole numbers"),
        (lambda: bag(4, client=bag(8).client), "8 weights"),
        (lambda: bag(client=bag(8).client, lr=0.1), "configure"),
    ]:
        with pytest.raises(oarlock.UsageError, match=message):
            mistake()
