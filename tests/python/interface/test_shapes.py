import json

import numpy as np
import pytest
import tfkiln
import tiny_models
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import FLOAT, affine_of, constant, node, placeholder


def rows(count, width=2):
    return {"x": np.arange(count * width, dtype=np.float32).reshape(count, width)}


@pytest.mark.parametrize(
    ("strategy", "profiles", "served"),
    [
        ("Optimal", [[2, 2], [5, 2]], [2, 5]),
        ("Range", [[(2, 5), 2]], [2, 3, 4, 5]),
        ("range+optimal", [[(2, 5), 2], [2, 2], [5, 2]], [2, 3, 4, 5]),
        ("ImplicitBatchModeCompatible", [[(1, 2), 2], [(1, 5), 2]], [1, 2, 3, 4, 5]),
    ],
)
def test_strategies_also_after_saving(affine, strategy, profiles, served):
    built = tfkiln.build(affine, inputs=[rows(2), rows(5)], profile_strategy=strategy, build_at_runtime=False)
    built.save("m.kiln")
    for engine in (built, tfkiln.load("m.kiln")):
        assert engine.profiles == [{"x": shape} for shape in profiles]
        assert [batch for batch in range(8) if engine.in_profile(rows(batch))] == served
        for batch in served:
            assert_array_equal(engine(rows(batch))["y:0"], affine_of(rows(batch)["x"]))
        with pytest.raises(tfkiln.InputError, match=r"may not build at run time.*\[6,2\] lies outside"):
            engine(rows(6))
        assert engine.counters.plans_built == len(served)
    assert tfkiln.load("m.kiln", build_at_runtime=True)(rows(6))["y:0"].shape == (6, 2)


def test_the_first_shape_is_the_profile_and_saved_plans_join_it(affine):
    engine = tfkiln.build(affine)
    assert engine.profiles == []
    for batch in (3, 4):
        engine(rows(batch))
    assert engine.profiles == [{"x:0": [3, 2]}]
    engine.save("m.kiln")
    assert tfkiln.load("m.kiln", build_at_runtime=False)(rows(4))["y:0"].shape == (4, 2)


def test_samples_of_different_ranks_make_a_range_each(write):
    samples = [{"x": np.zeros(shape, np.float32)} for shape in [(2,), (3, 9), (7,), (5, 1)]]
    engine = tfkiln.build(write(tiny_models.identity("float32")), inputs=samples, profile_strategy="Range")
    assert engine.profiles == [{"x": [(2, 7)]}, {"x": [(3, 5), (1, 9)]}]


def test_implicit_batches_never_mix_in_rows_that_are_not_there(write):
    centred = (
        placeholder("x", "float32", [-1, 2])
        + constant("axis", np.int32(0))
        + node("mean", "Mean", ["x", "axis"], T=FLOAT)
        + node("y", "Sub", ["x", "mean"], T=FLOAT)
    )
    engine = tfkiln.build(write(centred), inputs=rows(4), implicit_batch=True)
    for batch, added in [(3, 0), (1, 0), (9, 1), (6, 1)]:
        x = rows(batch)["x"]
        assert_allclose(engine(x)["y:0"], x - x.mean(0), atol=1e-6)
        assert engine.counters.profiles_added == added


def test_the_least_recently_used_plan_goes(affine):
    engine = tfkiln.build(affine, cached_plans=2)
    for batch, built in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        engine(rows(batch))
        assert engine.counters.plans_built == built


def test_plans_share_their_weights_and_workspace(write):
    weight = np.arange(256 * 256, dtype=np.float32).reshape(256, 256) % 5
    engine = tfkiln.build(write(tiny_models.dense(weight)), device="cpu")
    for batch in range(50, 90):
        x = rows(batch, 256)["x"] % 3
        assert_array_equal(engine(x)["y:0"], x @ weight)
    assert weight.nbytes <= engine.memory_bytes < 4 * weight.nbytes


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"profile_strategy": "Best"}, "not one of Optimal, Range"),
        ({"cached_plans": 0}, "1 or more"),
        ({"workspace_bytes": -1}, "workspace_bytes is -1"),
        ({"shape": {"x": [4, (2, 3)]}}, "must have the shape"),
    ],
)
def test_bad_options(affine, option, words):
    with pytest.raises(tfkiln.InputError, match=words):
        tfkiln.build(affine, **option)


def test_the_command_line(cli, affine, x):
    np.savez("small.npz", x=x[:1])
    np.savez("middle.npz", x=x[:3])
    flags = ["--inputs", "small.npz", "--inputs", "middle.npz", "--profile-strategy", "Range"]
    assert "profile x=1..3,2" in cli("build", affine, "-o", "m.kiln", *flags, "--no-build-at-runtime")
    cli("build", "m.kiln", "-o", "m.kiln", "--shape", "x=8..9,2")
    engine = json.loads(cli("inspect", "m.kiln", "--json"))["engine"]
    assert engine["profiles"] == [{"x": [[1, 3], [2, 2]]}, {"x": [[8, 9], [2, 2]]}]
    run = ["run", "m.kiln", "--inputs", "in.npz", "-o", "out.npz"]
    assert "[1..3,2]" in cli(*run, status=1)
    cli(*run, "--build-at-runtime")
    assert "--shape or --inputs" in cli("build", affine, "-o", "n.kiln", "--no-build-at-runtime", status=1)
    assert "not one of" in cli("build", affine, "-o", "n.kiln", "--profile-strategy", "Best", status=2)
