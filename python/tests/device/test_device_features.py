"""Sparse and mostly-zero features on a device, against dense float64."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import weakref

import pytest
import torch

import rhgnn
from rhgnn._core import projection
from rhgnn._core.epilogue import activated
from rhgnn._core.sparse import factor_of, product
from rhgnn._native.abi import LayerSpec, Placement
from rhgnn._ops import placement
from rhgnn._ops.backends import compressed
from rhgnn._ops.project import compress, project, weight_grad
from rhgnn._sparse import cache
from support.devices import DEVICE, ON_GPU, kernels, place, standin
from support.oracles import assert_close, incidence_matrix, power, random_edges
from support.replay import Recording

N, WIDTH = 150, 70
FORMS = ["dense", "by column", "coo", "repeated coo", "csr", "int32 csr"]
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def words(seed=0, rows=N, columns=WIDTH):
    """It has an empty row, a full one, a full column, and zeros of both signs."""
    random = torch.Generator().manual_seed(seed)
    x = torch.randint(-16, 17, (rows, columns), generator=random) / 8
    is_kept = torch.rand(x.shape, generator=random) < 0.05
    is_kept[1], is_kept[:, 2], is_kept[0] = True, True, False
    return x * is_kept


def stored(x, form):
    if form == "repeated coo":
        ids, values = x.to_sparse().indices().flip(1), x.to_sparse().values().flip(0) / 2
        x = torch.sparse_coo_tensor(
            ids.repeat(1, 2), values.repeat(2), x.shape, check_invariants=False
        )
    elif form == "int32 csr":
        parts = (x := x.to_sparse_csr()).crow_indices().int(), x.col_indices().int(), x.values()
        x = torch.sparse_csr_tensor(*parts, x.shape, check_invariants=False)
    elif form in ("coo", "csr"):
        x = x.to_sparse(layout=getattr(torch, f"sparse_{form}"))
    return x.t().contiguous().to(DEVICE).t() if form == "by column" else x.to(DEVICE)


@pytest.fixture
def at_any_size(monkeypatch):
    for module in (placement, projection):
        monkeypatch.setattr(module, "most_entries", lambda spec: 1 << 30)


@pytest.fixture
def dense_products(monkeypatch):
    """The shapes of the factors that torch is given."""
    shapes, mm = [], torch.mm
    monkeypatch.setattr(
        torch, "mm", lambda *a, **k: shapes.extend(t.shape for t in a) or mm(*a, **k)
    )
    return shapes


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("form", FORMS)
def test_both_products_with_and_without_dropout(kernels, form, dtype, dense_products):
    for seed, (out, rate) in enumerate([(1, 0.0), (7, 0.4), (36, 0.0), (132, 0.4), (4, 1.0)]):
        x, (weight, bias, grad) = (
            words(seed),
            (words(9, 200, 200)[1:, 2:].cumsum(0) % 2 - 1 for _ in range(3)),
        )
        weight, bias, grad = weight[:out, :WIDTH], bias[-1, :out], grad[-N:, -out:]
        given, there = (
            stored(x.to(dtype), form),
            [t.to(DEVICE, dtype) for t in (weight, bias, grad)],
        )
        features = kernels.features(given, rate, 5 + seed)
        x = activated(x.to(DEVICE), False, rate, torch.tensor(5 + seed)).cpu().double()
        token = compressed.token_for(given, features) if rate else compress(given)
        y = project(given, there[0], token, there[1])
        assert y.dtype == dtype
        assert_close(y.cpu().double(), x @ weight.double().T + bias, TOLERANCES[dtype])
        found = weight_grad(given, there[2], token)
        assert_close(found.cpu().double(), grad.double().T @ x, TOLERANCES[dtype])
    assert dense_products == []


def layer_in_float64(layer, x, edges):
    H, (weight, bias) = incidence_matrix(N, edges), (p.cpu().double() for p in layer.parameters())
    roots = power(H.sum(1, keepdim=True), -0.5)
    return (roots * (H / H.sum(0) @ H.T) @ (roots * (x.cpu().double() @ weight.T + bias))).relu()


def assert_layer_agrees(layer, given, hg, edges, order=1):
    results, parameters = [], list(layer.parameters())
    for y in (layer(given, hg), layer_in_float64(layer, given.cpu().to_dense(), edges)):
        grads = torch.autograd.grad(y.sin().sum(), parameters, create_graph=order == 2)
        if order == 2:
            grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), parameters)
        results.append([y, *grads])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours.cpu(), theirs.cpu(), 1e-4)


def setting():
    torch.manual_seed(0)
    edges = random_edges(0, N, 40, repeats=False)[0]
    layer = rhgnn.nn.HGNNConv(WIDTH, 20, drop_rate=0).to(DEVICE)
    return layer, rhgnn.Hypergraph(N, edges, merge=False), edges


@pytest.mark.parametrize("form", FORMS)
def test_a_layer_skips_zeros_and_sees_every_edit(kernels, at_any_size, form, dense_products):
    (layer, hg, edges), given = setting(), stored(words(), form)
    is_dense = given.layout == torch.strided
    numbers = given if is_dense else given._values() if given.is_sparse else given.values()
    ids = given if is_dense else given._indices()[1] if given.is_sparse else given.col_indices()
    edits = [
        lambda: None,
        lambda: numbers.data.mul_(2),
        lambda: ids.data.copy_(ids.flip(0)),
        lambda: numbers.data[-1].zero_(),
        lambda: numbers.data[-1:].view(-1)[-1:].fill_(3),
    ]
    assert_layer_agrees(layer, given, hg, edges)
    for edit in edits:
        edit()
        dense_products.clear()
        for _ in range(2):
            assert_layer_agrees(layer, given, hg, edges)
        assert dense_products == []
    assert_layer_agrees(layer, given, hg, edges, order=2)


@pytest.mark.parametrize("odd", [float("nan"), float("inf")])
@pytest.mark.parametrize("form", ["dense", "csr"])
def test_a_skipped_zero_hides_no_odd_weight(kernels, form, odd):
    x, weight = words(), torch.ones(9, WIDTH)
    x[:, 7], weight[5, 7] = 0, odd
    y = project(given := stored(x, form), weight.to(DEVICE), compress(given), None)
    assert y[:, 5].isnan().all() and y.isnan().sum() == N


@pytest.mark.parametrize("form", FORMS[:-1])
def test_warm_features_are_compared_without_a_search_and_go_with_the_cache(
    kernels, form, monkeypatch
):
    given, weight = stored(words(), form), torch.arange(WIDTH, dtype=torch.float32)[None]
    if given.layout == torch.strided:
        edited = given.data[-1]
    else:
        edited = (given._indices()[1] if given.is_sparse else given.col_indices()).data
    searches, find = [], cache.find
    monkeypatch.setattr(cache, "find", lambda *a, **k: searches.append(0) or find(*a, **k))
    for turn in range(6):  # more edits than may come in a row
        edited[-1] = turn + 3
        for _ in range(3):
            searches.clear()
            y = kernels.project_features(features := kernels.features(given), weight.to(DEVICE))
            assert_close(y.cpu(), given.cpu().to_dense() @ weight.T, 1e-5)
        assert searches == []
    lists = weakref.ref(features.pairs.forms)
    del features
    rhgnn.empty_cache()
    assert lists() is None


def test_an_odd_feature_reaches_only_its_row_and_is_read_once(kernels):
    x = words()
    x[3, 4] = float("nan")
    first = kernels.features(x := x.to(DEVICE))
    assert kernels.features(x).pairs is first.pairs
    y = kernels.project_features(first, torch.ones(2, WIDTH, device=DEVICE))
    assert y.isnan().any(1).nonzero().tolist() == [[3]]


@pytest.mark.parametrize(
    ("bounds", "columns"),
    [
        ([0, 1, 2], [0, 3]),
        ([0, 1, 2], [-1, 0]),
        ([0, 3, 2], [0, 1]),
        ([1, 1, 2], [0, 1]),
        ([0, 1, 1], [0, 1]),
    ],
)
def test_indices_outside_the_shape_are_refused(kernels, bounds, columns):
    parts = (torch.tensor(part, device=DEVICE) for part in (bounds, columns, [1.0, 2.0]))
    with pytest.raises(ValueError, match="outside their 2 × 3 shape"):
        compress(torch.sparse_csr_tensor(*parts, (2, 3), check_invariants=False))


@pytest.mark.parametrize("form", ["dense", "coo", "csr"])
def test_features_that_are_all_zeros(kernels, form):
    given, ones = stored(torch.zeros(N, WIDTH), form), torch.ones(N, 3, device=DEVICE)
    token = compress(given)
    assert torch.equal(project(given, ones[:WIDTH].T, token, ones[0]), ones)
    assert not weight_grad(given, ones, token).any()


def test_only_features_that_last_and_are_mostly_zero_are_waited_for(place, at_any_size):
    linears = [torch.nn.Linear(WIDTH, 4).to(place.device) for _ in range(3)]

    def step(x):
        """Its waits, where several heads read x."""
        with place.counting_waits() as waits:
            results = [projection.project(linear, x) for linear in linears]
        for linear, y in zip(linears, results, strict=True):
            weight, bias = (p.detach().cpu().double() for p in linear.parameters())
            assert_close(y.detach().cpu(), x.cpu().double() @ weight.T + bias, 1e-5)
        return len(waits)

    assert [step(place.put(words(seed))) for seed in range(3)] == [0, 0, 0]
    dense = place.put(torch.ones(N, WIDTH))
    assert [step(dense) for _ in range(4)][2:] == [0, 0]


def test_a_matrix_that_changes_in_every_step_is_soon_left_dense(kernels):
    x = words().to(DEVICE)
    found = [kernels.features(x.mul_(2)) is not None for _ in range(6)]
    assert found == [True] * 3 + [False] * 3


@pytest.mark.parametrize("dtype", [torch.float64, *TOLERANCES])
@pytest.mark.parametrize("by_column", [False, True])
def test_a_dense_constant_matrix_is_a_factor(place, dtype, by_column):
    matrix = (
        place.put(words().T.contiguous().to(dtype)).T if by_column else place.put(words().to(dtype))
    )
    x = words(1, WIDTH, 9).cumsum(0).remainder(2).to(dtype)
    for step in range(6):
        if step == 4:
            matrix.data[5, 6] += 1
        given = place.put(x.clone()).requires_grad_()
        with place.counting_waits() as waits:
            factor = factor_of(matrix)
        assert step != 3 or (len(waits) == 1 and not factor.pairs.is_on_device)
        (y := product(given, [factor])).sum().backward()
        exact, tolerance = matrix.cpu().double(), TOLERANCES.get(dtype, 1e-12)
        assert y.dtype == dtype
        assert_close(y.detach().cpu().double(), exact @ x.double(), tolerance)
        assert_close(given.grad.cpu().double(), exact.sum(0)[:, None].expand(-1, 9), tolerance)
    assert factor_of(place.put(torch.ones(N, WIDTH, dtype=dtype))) is None


def captured(step, monkeypatch):
    """Warms a step up and captures it. That gives its results, and what refills them."""
    for _ in range(2):
        step()
    if ON_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.Stream()):
            return step(), graph.replay
    with monkeypatch.context() as patch, (graph := Recording()).capturing():
        patch.setattr(cache, "same", lambda given, kept: not given)  # as nothing can be compared
        return step(), graph.replay


def step_of(layer, hg, *inputs):
    """A step on each of the inputs in turn, and then always on the last."""
    inputs = list(inputs)

    def step():
        y = layer(inputs.pop(0) if len(inputs) > 1 else inputs[0], hg)
        return y.detach(), *torch.autograd.grad(y.sum(), layer.parameters())

    return step


def assert_replay_agrees(results, replay, layer, given, edges):
    replay()
    y = layer_in_float64(layer, given.cpu().to_dense(), edges)
    expected = y, *torch.autograd.grad(y.sum(), layer.parameters())
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours.cpu(), theirs.detach().cpu(), 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_a_graph_skips_zeros_and_follows_edits(
    kernels, at_any_size, form, dense_products, monkeypatch
):
    (layer, hg, edges), given = setting(), stored(words(), form)
    (step := step_of(layer, hg, given))()
    dense_products.clear()
    results, replay = captured(step, monkeypatch)
    assert dense_products == []
    assert_replay_agrees(results, replay, layer, given, edges)
    if given.layout == torch.strided:
        given.copy_(words(1) + (words(2) == 0))
    else:
        (given._values() if given.is_sparse else given.values()).mul_(-3)
    assert_replay_agrees(results, replay, layer, given, edges)
    if given.layout != torch.strided and not ON_GPU:  # which would be lost
        (given._indices()[1] if given.is_sparse else given.col_indices())[0] += 1
        with pytest.raises(RuntimeError, match="edited after its capture"):
            replay()


def test_a_graph_may_take_other_features_than_its_warm_up(kernels, at_any_size, monkeypatch):
    monkeypatch.setattr(placement, "place", lambda spec: Placement.BETWEEN)
    (layer, hg, edges), first, other = setting(), words().to(DEVICE), words(1).to(DEVICE)
    results, replay = captured(step_of(layer, hg, first, first, other), monkeypatch)
    assert_replay_agrees(results, replay, layer, other, edges)


@pytest.mark.parametrize("form", ["dense", "csr"])
@pytest.mark.parametrize("model", ["UniGCNII", "EDHNN"])
def test_a_model_drops_the_same_inputs_as_from_dense_ones(
    kernels, at_any_size, model, form, dense_products
):
    net, (_, hg, _) = getattr(rhgnn.models, model)(WIDTH, 12, 3).to(DEVICE), setting()
    given, results = stored(words(), form), []
    net(given, hg)
    for is_fused in (True, False):
        torch.manual_seed(0)
        kernels.generator.set_offset(0)
        dense_products.clear()
        with rhgnn.config(fuse=is_fused):
            y = net(given, hg)
        results.append((y.detach().cpu(), torch.autograd.grad(y.sum(), net.embed.weight)[0].cpu()))
        assert not is_fused or not any(WIDTH in shape for shape in dense_products)
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)


def test_sparse_features_under_autocast_and_in_half_precision(kernels):
    linear, x = torch.nn.Linear(WIDTH, 12).to(DEVICE), words()
    expected = x.double() @ linear.weight.cpu().double().T + linear.bias.cpu().double()
    with torch.autocast(DEVICE.type, torch.bfloat16):
        results = [projection.project(linear, stored(x, "csr"))]
    results.append(projection.project(linear.bfloat16(), stored(x.bfloat16(), "coo")))
    for y in results:
        assert y.dtype == torch.bfloat16
        assert_close(y.cpu().double(), expected, TOLERANCES[y.dtype])


def test_the_cost_model_compresses_only_large_features_with_few_entries():
    def most(vertices, edges, incidences, width):
        return placement.most_entries(LayerSpec(vertices, vertices, edges, incidences, width, 128))

    assert most(200, 100, 800, 300) == 0
    assert 0.02 < most(40_000, 20_000, 100_000, 1500) / (40_000 * 1500) < 0.1
    assert 0.02 < most(40_000, 0, 0, 1500) / (40_000 * 1500) < 0.1
