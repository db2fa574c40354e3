"""The comparisons that the targets, tables and chart share. Each maps a set to a number."""

from collections.abc import Iterable

from benchmarks.contenders import RIVALS
from benchmarks.results import Results

BySet = dict[str, float]

RUN_EPOCHS = 200
# The share of row loads (v→e, e→v) that is left by greedily replacing the most frequent pair of
# inputs by their sum, as a prototype counted it to two decimals. `shared` has to match it.
PAIR_SHARING = {
    "pubmed": (0.88, 0.90),
    "dblp": (0.93, 0.85),
    "cooking200": (0.94, 0.86),
    "walmart": (0.95, 0.99),
    "senate-bills": (0.51, 0.74),
    "tags-math": (0.64, 0.96),
    "gowalla": (0.81, 0.81),
    "mushroom": (0.77, 0.44),
}


def epochs(results: Results, model: str, sparse: bool, part: str = "epoch") -> Results:
    """Return one model's epochs, with sparse features passed as sparse or as dense tensors.

    A set whose features are dense to begin with belongs to both.
    """
    forms = ("dense", "sparse" if sparse else "densified")
    records = [r for r in results.select(part=part, model=model) if r["features"] in forms]
    return Results(records=records)


def smoothings(results: Results, width: int, part: str = "smoothing") -> Results:
    return Results(records=results.select(part=part, width=width))


def divide(numerators: BySet, denominators: BySet) -> BySet:
    return {
        name: n / denominators[name] for name, n in numerators.items() if denominators.get(name)
    }


def speedups(cases: Results, peers: Iterable[str] = RIVALS, of: str = "rhgnn") -> BySet:
    """Return how many times faster `of` is than the fastest of these peers on each set."""
    fastest: BySet = {}
    for peer in peers:
        for name, ms in cases.by_set("ms", contender=peer).items():
            fastest[name] = min(ms, fastest.get(name, ms))
    return divide(fastest, cases.by_set("ms", contender=of))


def memory_shares(cases: Results) -> BySet:
    """Return rhgnn's peak memory as a share of tuned torch's."""
    return divide(*(cases.by_set("peak_bytes", contender=name) for name in ("rhgnn", "tuned")))


def setup_ms(results: Results, contender: str) -> BySet:
    records = results.select(part="planning", contender=contender, status="ok")
    return {r["set"]: r["build_ms"] + r["planning_ms"] for r in records}


def setup_shares(results: Results, contender: str) -> BySet:
    """Return building and planning as a share of a whole run, which includes them."""
    setup = setup_ms(results, contender)
    epoch = results.by_set("epoch_ms", part="planning", contender=contender)
    return {name: ms / (ms + RUN_EPOCHS * epoch[name]) for name, ms in setup.items()}


def load_shares(results: Results, contender: str, loads: str, plain: str) -> BySet:
    return divide(*(results.by_set(f, part="loads", contender=contender) for f in (loads, plain)))


def build_seconds_per_million(results: Results) -> BySet:
    records = results.select(part="build", status="ok")
    return {r["set"]: 1000 * r["build_ms"] / r["incidences"] for r in records}
