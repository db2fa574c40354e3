"""The profile's times, on a clock that only the program moves."""

import inspect
import pickle

import pytest
import torch
from torch import nn

import rhgnn
from rhgnn._capture import lazy, profile
from support.capturing import Program, features, to_edges


class Clock:
    now = 100.0

    def spend(self, seconds, result=None):
        self.now += seconds
        return result


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(profile, "perf_counter", lambda: clock.now)
    return clock


def delay(clock, forward, backward, node):
    node.register_hook(lambda *_: clock.spend(backward))
    clock.spend(forward)


def by_offset(times, function):
    first = inspect.getsourcelines(function)[1]
    return {line - first: seconds for (_, _, line), seconds in times.items() if seconds}


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
def test_each_line_has_its_forward_and_backward_time(clock):
    def body(m, x):
        delay(clock, 10, 5, (x := x.cumsum(0)).grad_fn)
        delay(clock, 2, 8, (x := x.cumprod(1)).grad_fn)
        return x

    model = rhgnn.accelerate(Program(body))
    with rhgnn.profile() as report:
        clock.spend(30)
        for _ in range(2):
            delay(clock, 3, 7, (loss := model(features().requires_grad_()).sum()).grad_fn)
            loss.backward()
    assert by_offset(report.forward, body) == {1: 20, 2: 4}
    assert by_offset(report.backward, body) == {1: 10, 2: 16}
    assert (report.seconds, report.outside, report.setup) == (100, 50, 30)
    line = inspect.getsourcelines(body)[1] + 1
    for text in (str(report), str(pickle.loads(pickle.dumps(report)))):
        assert f"test_profile_times.py:{line} 30.0%" in " ".join(text.split())
        assert "Outside the models: 50.0% of 100 s, with 30.0% before the first call." in text


def test_deferred_work_belongs_to_the_line_that_asked_for_it(clock, monkeypatch, at_any_size):
    def body(m, x):
        sums = to_edges(m, x[m.vertex])
        return sums.cumsum(0)

    computed = lazy.Node._computed
    monkeypatch.setattr(lazy.Node, "_computed", lambda node: clock.spend(1, computed(node)))
    with rhgnn.profile() as report:
        rhgnn.accelerate(Program(body))(features())
    (entry,) = report.entries
    assert {line for line, seconds in report.forward.items() if seconds} == {entry[:3]}
    assert "100.0%  gather and scatter by sum" in str(report)


def test_a_loops_own_time_is_outside(clock):
    class Fitted(nn.Module):
        def loss(self, x):
            return clock.spend(1, x.sum())

        def fit(self):
            for _ in range(2):
                self.loss(torch.ones(1, requires_grad=True)).backward()
                self.loss(torch.ones(1))
                clock.spend(10)

    model = rhgnn.accelerate(Fitted())
    with rhgnn.profile() as report:
        model.fit()
        model.fit()
    assert (report.seconds, report.outside) == (48, 40)


def test_the_profile_says_whether_a_model_is_replayed():
    with rhgnn.profile() as report:
        for reason in ("it is <new>", None, None):
            profile.record_replay(nn.ReLU(), reason)
    assert str(report).endswith(
        "ReLU was not replayed in 1 call: it is <new>.\nReLU was replayed in 2 calls."
    )
    assert "it is &lt;new&gt;" in report._repr_html_()
