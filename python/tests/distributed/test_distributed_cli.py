"""`rhgnn shard`, `rhgnn plan`, and `rhgnn train` on many ranks."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import rhgnn
from benchmarks.grid import ranks
from support import grid_jobs as jobs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")

SMALL = ("--hidden", 16, "--batch-norm")
SIZES = ("--vertices", "1e8", "--hyperedges", "50,000,000", "--incidences", "1e9")


@pytest.fixture
def data(tmp_path):
    return jobs.write_file(tmp_path / "data.npz")


@pytest.fixture
def shards(data, succeed):
    assert "200 vertices" in succeed("shard", data, data.with_name("shards"))
    return data.with_name("shards")


def assert_same_run(found, expected):
    assert found["losses"] == pytest.approx(expected["losses"], abs=1e-4)
    for key in ("val_accuracies", "test_accuracy", "best_epoch", "split"):
        assert found[key] == expected[key]
    for key in ("test_macro_f1", "baseline_accuracy"):
        assert found[key] == pytest.approx(expected[key])


def test_ranks_train_save_and_resume_as_one_process_does(data, shards, tmp_path, succeed):
    folder, file, train = tmp_path / "run", tmp_path / "run.pt", ("train", *SMALL, "--json")
    expected = succeed(*train, data, "--epochs", 6, "--save", tmp_path / "unbroken.pt")
    succeed(*train, data, "--epochs", 2, "--save", file)
    commands = [
        (*train, data, "--epochs", 6),
        (*train, shards, "--epochs", 2, "--save", folder, "--grid", "1x2x1"),
        (*train, data, "--epochs", 4, "--save", folder, "--resume", "--grid", "1x1x2"),
        (*train, shards, "--epochs", 4, "--save", file, "--resume", "--grid", "1x2x1"),
        ("train", shards, *SMALL, "--epochs", 1, "--grid", "2x1x1"),
        ("train", shards, "--grid", "2x2x2"),
        ("train", shards, "--model", "unigat", "--grid", "1x2x1"),
        ("train", shards, "--memory", "1GiB"),
        ("train", tmp_path / "absent.npz"),
    ]
    first, second = ranks.run(2, jobs.each, *((jobs.command, *argv) for argv in commands))
    assert [result[0] for result in first[:5]] == [0] * 5, first
    assert second[:5] == [(0, "", "")] * 5
    assert_same_run(json.loads(first[0][1]), expected)
    assert "on a 2x1x1 grid" in first[4][1] and "test accuracy" in first[4][1]
    causes = ("2x2x2 needs 8 ranks", "UniGAT cannot", "--memory", "absent.npz")
    for results in (first, second):
        for cause, (status, output, errors) in zip(causes, results[5:], strict=True):
            assert status and not output and cause in errors and errors.count("\n") == 1
    for saved in (folder, file):
        assert_same_run(succeed(*train, data, "--epochs", 6, "--resume", saved), expected)
    tables = [succeed("predict", saved, data).splitlines() for saved in (folder, file)]
    assert len(tables[0]) == 201
    assert [row.split(",")[:2] for row in tables[0]] == [row.split(",")[:2] for row in tables[1]]


def test_a_grid_prepares_a_file_as_one_process_does_or_names_the_flag(data, shards, succeed):
    flags = ("--self-loops", "--normalize", "--split", "70/10/20", "--epochs", 3, "--json")
    refused = [
        (data, "--runs", 2),
        (data, "--input-dropout", 0.5),
        (data, "--task", "hyperedge"),
        (data, "--model", "hypergcn"),
        (shards, "--task", "regression"),
        (shards, "--self-loops"),
        (shards, "--split", "70/10/20"),
    ]
    commands = [(jobs.command, "train", *argv) for argv in [(data, *SMALL, *flags), *refused]]
    trained, *failures = ranks.run(2, jobs.each, *commands)[0]
    assert_same_run(json.loads(trained[1]), succeed("train", data, *SMALL, *flags))
    for argv, (status, _, errors) in zip(refused, failures, strict=True):
        assert status and argv[1] in errors


def test_plan_takes_a_file_a_folder_or_sizes(data, shards, succeed):
    plans = [succeed("plan", path, "--ranks", 8, "--top", 99, "--json") for path in (data, shards)]
    for plan in plans:
        times = [entry["seconds"] for entry in plan["grids"]]
        assert plan["widths"] == [40, 128, 128, 3] and len(times) == 10 and times == sorted(times)
        assert all(entry["counted"] for entry in plan["grids"])
    assert "estimated" in succeed("plan", shards, "--ranks", 35, "--top", 99)
    small, large = (succeed("plan", *SIZES, "--ranks", n, "--json")["grids"][0] for n in (64, 2048))
    assert large["seconds"] < small["seconds"] and large["memory"] < small["memory"] / 8
    assert "as if split at random" in succeed("plan", *SIZES, "--ranks", 2048, "--device", "cuda")


def test_plan_and_shard_refuse_bad_input(data, tmp_path, fail):
    assert "either a file" in fail("plan", data, *SIZES, "--ranks", 2, status=2)
    assert "either a file" in fail("plan", *SIZES[:2], "--ranks", 2, status=2)
    assert "--ranks" in fail("plan", data, status=2)
    assert "whole number" in fail("plan", "--vertices", "1.5", status=2)
    (tmp_path / "machine.json").write_text('{"rhgnn_machine": 1, "call": -1}')
    assert "'call'" in fail("plan", data, "--ranks", 2, "--machine", tmp_path / "machine.json")
    assert "not a shard" in fail("shard", data, tmp_path)


def test_calibration_fits_the_links_that_it_has(tmp_path, succeed):
    path = tmp_path / "machine.json"
    outputs = ranks.run(2, jobs.command, "plan", "--calibrate", path)
    assert outputs == [(0, f"wrote {path}\n", ""), (0, "", "")]
    machine = json.loads(path.read_text())
    assert machine["near_byte"] > 0 and machine["multiply_add"] > 0
    assert machine["far_byte"] == 1.6e-9
    plans = [succeed("plan", *SIZES, "--ranks", 8, "--json", *a) for a in ((), ("--machine", path))]
    assert plans[0]["grids"][0]["seconds"] != plans[1]["grids"][0]["seconds"]


@pytest.fixture
def hosts():
    """The command prefixes of two network namespaces, which a cable joins to each other alone.

    torchrun listens on every interface, so it runs only in these.
    """
    for tool in ("ip", "unshare", "nsenter"):
        if not shutil.which(tool):
            pytest.skip(f"network namespaces need `{tool}`, which is not installed")
    with contextlib.ExitStack() as stack:

        def namespace(*command):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            holder = subprocess.Popen([*command, "sh", "-c", "echo; cat"], text=True, **pipes)
            if not stack.enter_context(holder).stdout.readline():
                pytest.skip(f"cannot make a network namespace: {holder.stderr.read().strip()}")
            return holder.pid, ["nsenter", f"-t{holder.pid}", "-U", "-n", "--preserve-credentials"]

        def ip(host, text):
            done = subprocess.run([*host, "ip", *text.split()], capture_output=True, text=True)
            if done.returncode:
                pytest.skip(f"cannot connect network namespaces: {done.stderr.strip()}")

        _, first = namespace("unshare", "-rn")
        pid, second = namespace(*first, "unshare", "-n")
        ip(first, f"link add name cable type veth peer name cable netns {pid}")
        for number, host in enumerate((first, second), 1):
            ip(host, f"address add 192.0.2.{number}/24 dev cable")
            ip(host, "link set cable up")
            ip(host, "link set lo up")
        yield first, second


@contextlib.contextmanager
def torchrun(host, *arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "192.0.2.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [*host, *launch, "--master-port", "29500", *map(str, arguments)],
        env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
    ) as job:  # fmt: skip
        try:
            yield job
        finally:
            job.terminate()


def test_two_hosts_train_together(hosts, data, shards, succeed):
    train = ("train", *SMALL, "--epochs", 4, "--json")
    arguments = ("--nnodes", 2, "-m", "rhgnn", *train, shards, "--grid", "2x1x1")
    with (
        torchrun(hosts[0], "--node-rank", 0, *arguments) as first,
        torchrun(hosts[1], "--node-rank", 1, *arguments) as second,
    ):
        outputs = [job.communicate(timeout=400) for job in (first, second)]
    assert (first.returncode, second.returncode, outputs[1][0]) == (0, 0, ""), outputs
    assert_same_run(json.loads(outputs[0][0]), succeed(*train, data))


@pytest.mark.parametrize("model", [SMALL, ("--model", "allsettransformer", "--hidden", 8)])
def test_a_killed_rank_ends_the_job_and_the_run_resumes(model, hosts, data, tmp_path, succeed):
    saved, train = tmp_path / "run", ("train", data, *model, "--json")
    saving = ("--epochs", 10**6, "--save", saved, "--save-every", 1)
    with torchrun(hosts[0], "--nproc-per-node", 2, "-m", "rhgnn", *train, *saving) as job:
        deadline = time.monotonic() + 400
        while not (saved / "checkpoint.json").exists():
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        workers = Path(f"/proc/{job.pid}/task/{job.pid}/children")
        if not workers.exists():
            pytest.skip("this kernel does not list a process's children")
        os.kill(int(workers.read_text().split()[-1]), signal.SIGKILL)
        job.communicate(timeout=60)
    assert job.returncode == 1
    epochs = len(succeed(*train, "--resume", saved, "--epochs", 1)["losses"]) + 1
    resumed = succeed(*train, "--resume", saved, "--epochs", epochs)
    assert_same_run(resumed, succeed(*train, "--epochs", epochs))


def test_a_file_without_labels_is_sharded_for_planning(tmp_path, succeed):
    path = tmp_path / "edges.txt"
    path.write_text("1 2 3\n3 4\n4 5 6\n")
    assert "6 vertices" in succeed("shard", path, tmp_path / "shards")
    assert "2x1x1" in succeed("plan", tmp_path / "shards", "--ranks", 2)


def test_the_grids_flags_reach_it(data, shards, fail):
    assert "absent.json" in fail("train", data, "--self-loops", "--machine", "absent.json")
    assert "--order belongs" in fail("train", shards, "--order", "random", status=2)


def test_every_vertex_task_trains_and_resumes_on_a_grid(tmp_path, succeed):
    commands, expected = [], []
    for task, model in (("regression", "unigcnii"), ("multilabel", "allsettransformer")):
        path, shards, run = (tmp_path / f"{task}{end}" for end in (".npz", "-shards", "-run"))
        data = *jobs.write_task(path, task), "--no-self-loops"
        succeed("shard", path, shards, *data[1:], "--task", task)
        train = ("train", "--task", task, "--model", model, "--hidden", 8, "--json")
        expected.append((train, data, run, succeed(*train, *data, "--epochs", 5)))
        commands.append((jobs.command, *train, *data, "--epochs", 2, "--save", run))
        commands.append((jobs.command, *train, shards, "--epochs", 3, "--save", run, "--resume"))
        commands.append((jobs.command, *train, shards, "--epochs", 5))
    train_own = partial(jobs.train_own, jobs.Own, path, labels=data[2], task=task)
    *results, own = ranks.run(2, jobs.each, *commands, (train_own,))[0]
    assert [result[0] for result in results] == [0] * 6, results
    for (train, data, run, single), sharded in zip(expected, results[2::3], strict=True):
        keys = [key for key in single if key.startswith(("losses", "val_", "test_", "baseline_"))]
        assert len(keys) >= 5
        for found in (
            json.loads(sharded[1]),
            succeed(*train, *data, "--epochs", 5, "--resume", run),
        ):
            for key in keys:
                assert found[key] == pytest.approx(single[key], abs=1e-3), key
    torch.testing.assert_close(own, train_own(), rtol=0, atol=1e-3)


def test_train_shards_a_module_that_holds_its_hypergraph_or_takes_an_index(tmp_path, succeed):
    hg, x, labels, _ = jobs.problem(dtype=torch.float32)
    plain = rhgnn.Hypergraph.from_hyperedge_index(torch.stack([hg.v2e_src, hg.v2e_dst]), hg.num_v)
    for name, each in (("weighted", hg), ("plain", plain)):
        rhgnn.write(tmp_path / f"{name}.npz", rhgnn.Dataset(each, features=x, labels=labels))
        succeed("shard", tmp_path / f"{name}.npz", tmp_path / name, "--no-self-loops")
    *found, weighted, edited = ranks.run(
        2, jobs.each, (jobs.train_own, jobs.Holding), (jobs.train_own, jobs.Indexed),
        (jobs.train_own, jobs.Indexed, tmp_path / "plain"),
        (jobs.refusal, jobs.train_own, jobs.Indexed, tmp_path / "weighted"),
        (jobs.refusal, jobs.train_own, jobs.Halving),
    )[1]  # fmt: skip
    calls = [jobs.Holding], [jobs.Indexed], [jobs.Indexed, tmp_path / "plain.npz"]
    torch.testing.assert_close(found, [jobs.train_own(*call) for call in calls], rtol=0, atol=1e-4)
    assert "train on their file" in weighted and "cannot be edited" in edited


def test_a_module_gets_sparse_features_and_the_identity_dense_as_in_one_process():
    calls = [(jobs.train_own, jobs.Dense, None, features) for features in ("sparse", "none")]
    expected = [job(*args) for job, *args in calls]
    torch.testing.assert_close(ranks.run(2, jobs.each, *calls)[1], expected, rtol=0, atol=1e-4)
