"""Every release reads the engine files of earlier ones. The files in data/ are never written again."""

from pathlib import Path

import numpy as np
import pytest
import tfkiln
from numpy.testing import assert_array_equal

DATA = Path(__file__).parent / "data"


def test_version_1():
    """Holds tiny_models.dense of the weights below, planned for a batch of 2."""
    weight = (np.arange(64 * 32, dtype=np.float32) % 7 - 3).reshape(64, 32)
    x = (np.arange(2 * 64, dtype=np.float32) % 5).reshape(2, 64)
    engine = tfkiln.load(DATA / "version_1.kiln")
    assert_array_equal(engine(x=x)["y"], np.maximum(x @ weight, 0), strict=True)


def test_version_1_with_profiles():
    """Holds tiny_models.affine, for implicit batches up to 3 and with no builds at run time."""
    engine = tfkiln.load(DATA / "version_1_profiles.kiln")
    assert engine.profiles == [{"x": [(1, 3), 2]}]
    assert_array_equal(engine(np.ones((2, 2), np.float32))["y:0"], [[43, 138]] * 2)
    with pytest.raises(tfkiln.InputError, match="may not build at run time"):
        engine(np.ones((4, 2), np.float32))
