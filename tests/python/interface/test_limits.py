"""The limits of docs/limits.md, each tried with a tiny file under a cap on memory and CPU time."""

import resource

import greedy_models as greedy
import numpy as np
import pytest
import tfkiln
from tiny_models import FLOAT, constant, node


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture
def capped(cli, write):
    def run(command, graph, *flags, status):
        model = write(graph)
        return cli(command, model, *flags, "--device", "cpu", "--threads", "1", status=status, preexec_fn=cap)

    return run


REFUSED = {
    "doubling calls": (greedy.nested(40), "more than 2000000 nodes"),
    "doubling branches": (greedy.nested(40, greedy.branch), "more than 2000000 nodes"),
    "doubling loops": (greedy.nested(40, greedy.loop), "more than 2000000 nodes"),
    "doubling names": (greedy.nested(16, prefix="n" * 2000), "larger than 2 GiB"),
    "deep calls": (greedy.nested(3000, times=1), "nest more than 64 deep"),
    "recursion": (greedy.recursive(), "is recursive"),
    "deep text": ("node { " + "attr { value { func { " * 5000, "damaged"),
    "short constant": (greedy.plus_x(greedy.short_constant("big", [2**36])), "above 2 GiB"),
    "many axes": (greedy.plus_x(greedy.short_constant("big", [1] * 300)), "more than 254 axes"),
    "many computed axes": (greedy.plus_x(greedy.filled([1] * 300)), "more than 254 axes"),
    "overflowing shape": (greedy.plus_x(greedy.filled([2**40, 2**40])), "too large"),
    "huge fill": (greedy.plus_x(greedy.filled([2**40])), "1 TiB or more"),
    "large fill": (greedy.plus_x(greedy.filled([2**36])), "memory"),
    "large range": (greedy.plus_x(greedy.counted(2**36)), "memory"),
    "doubling constant": (greedy.plus_x(greedy.doubled(50), "c50"), "memory|1 TiB or more"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_greedy_file_is_refused(capped, name):
    graph, cause = REFUSED[name]
    np.savez("in.npz", x=np.ones(1, np.float32))
    message = capped("run", graph, "--inputs", "in.npz", "-o", "out.npz", status=1)
    assert any(words in message for words in cause.split("|")), message


ENDLESS = {
    "on constants": greedy.endless(constant("x", np.float32(1))),
    "on an input": greedy.endless_on_input(),
    "one inside another": greedy.nested(8, greedy.loop, times=1),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_loop_does_not_keep_a_build_from_ending(capped, name):
    assert "wrote m.kiln" in capped("build", ENDLESS[name], "-o", "m.kiln", status=0)


def test_an_endless_loop_in_the_init_op_is_refused(capped):
    graph = greedy.endless(constant("x", np.float32(1))) + node("v", "VarHandleOp", dtype=FLOAT)
    graph += node("init", "AssignVariableOp", ["v", "y"]) + node("z", "ReadVariableOp", ["v"], dtype=FLOAT)
    init = 'collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }'
    message = capped("build", f"meta_graphs {{ graph_def {{ {graph} }} {init} }}", "-o", "m.kiln", status=1)
    assert '"y"' in message and "too long to run while the model loads" in message


def test_a_model_within_the_limits_runs(write):
    x = np.float32([3])
    for graph in (greedy.nested(62, times=1), greedy.nested(12), greedy.chain(5001)):
        sign = 1 if graph == greedy.nested(12) else -1
        assert tfkiln.build(write(graph), device="cpu")(x)["y:0"] == sign * x


def test_an_endless_stream_is_refused(cli, affine):
    for words in (["/dev/zero"], [affine, "--inputs", "/dev/zero"]):
        assert "does not fit in memory" in cli(
            "run", *words, "-o", "o.npz", "--device", "cpu", status=1, preexec_fn=cap
        )
