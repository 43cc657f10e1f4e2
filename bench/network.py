"""A workload as a list of steps, from which every peer builds the same network with the same weights.

Images are NHWC and weights are laid out as in Keras. Needs only NumPy.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.seeded import Array, Arrays, Noise
from bench.workloads import read_arrays

_STEPS_FILE = "network.json"
_CONSTANTS_FILE = "constants.npz"


@dataclass(frozen=True)
class Step:
    op: str
    inputs: list[str]
    output: str
    weights: dict[str, str] = field(default_factory=dict)
    """Role -> a key of Network.weights."""
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Network:
    steps: list[Step]
    outputs: dict[str, str]
    """Signature key -> the output of a step."""
    weights: dict[str, Noise | Array]

    def weight(self, step: Step, role: str) -> Array:
        weight = self.weights[step.weights[role]]
        return weight.values() if isinstance(weight, Noise) else weight

    def weights_of(self, step: Step) -> Arrays:
        return {role: self.weight(step, role) for role in step.weights}

    def recipes(self) -> dict[str, Noise]:
        return {key: weight for key, weight in self.weights.items() if isinstance(weight, Noise)}

    def keep(self, owner: str, **arrays: Array) -> dict[str, str]:
        """Stores computed weights, and returns what Step.weights needs for them."""
        self.weights |= {f"{owner}:{role}": values.astype(np.float32) for role, values in arrays.items()}
        return {role: f"{owner}:{role}" for role in arrays}

    def save(self, folder: Path) -> None:
        content = {
            "steps": [asdict(step) for step in self.steps],
            "outputs": self.outputs,
            "recipes": {key: asdict(recipe) for key, recipe in self.recipes().items()},
        }
        (folder / _STEPS_FILE).write_text(json.dumps(content))
        constants = {key: weight for key, weight in self.weights.items() if not isinstance(weight, Noise)}
        np.savez(folder / _CONSTANTS_FILE, **constants)

    @staticmethod
    def load(folder: Path) -> "Network":
        content = json.loads((folder / _STEPS_FILE).read_text())
        recipes = {key: Noise(**recipe) for key, recipe in content["recipes"].items()}
        weights: dict[str, Noise | Array] = {**recipes, **read_arrays(folder / _CONSTANTS_FILE)}
        return Network([Step(**step) for step in content["steps"]], content["outputs"], weights)

    def merge(self, rule: Callable[["Network", Step, Step], Step | None]) -> None:
        """Replaces a step, and a producer that only it reads, with what `rule` makes of the two."""
        readers = Counter([*self.outputs.values(), *(name for step in self.steps for name in step.inputs)])
        kept: dict[str, Step] = {}
        for step in self.steps:
            kept[step.output] = step
            for name in reversed(step.inputs):
                if name in kept and readers[name] == 1 and (merged := rule(self, kept[name], step)):
                    del kept[name]
                    kept[step.output] = replace(merged, output=step.output)
                    break
        self.steps = list(kept.values())


def grouped_kernel(kernel: Array, groups: int) -> Array:
    """A convolution's kernel as [height, width, channels / groups, features], also a depthwise one."""
    depthwise = groups > 1 and kernel.shape[2:] == (groups, 1)
    return kernel.swapaxes(2, 3) if depthwise else kernel


def _fold_scaling(network: Network, first: Step, second: Step) -> Step | None:
    if second.op != "affine" or first.op not in ("conv", "affine"):
        return None
    outer, inner = network.weights_of(second), network.weights_of(first)
    if first.op == "conv":
        inner["kernel"] = grouped_kernel(inner["kernel"], first.options["groups"])
    folded = {role: values * outer["kernel"] for role, values in inner.items()}
    folded["bias"] = folded.get("bias", 0) + outer["bias"]
    return replace(first, weights=network.keep(f"{second.output}/folded", **folded))


def _fold_padding(network: Network, first: Step, second: Step) -> Step | None:
    if first.op != "pad":
        return None
    after_relu = any(step.op == "relu" and step.output == first.inputs[0] for step in network.steps)
    if second.op != "conv" and not (second.op == "max_pool" and after_relu):
        return None
    padding = np.add(first.options["padding"], second.options["padding"]).tolist()
    return replace(second, inputs=first.inputs, options=second.options | {"padding": padding})


def _merge_projections(network: Network, step: Step) -> Step:
    if step.op != "attention":
        return step
    weights = network.weights_of(step)
    width = weights["output_bias"].size
    roles = ("query", "key", "value")
    merged = network.keep(
        step.output,
        kernel=np.concatenate([weights[f"{role}_kernel"].reshape(width, -1) for role in roles], axis=1),
        bias=np.concatenate([weights[f"{role}_bias"].ravel() for role in roles]),
        output_kernel=weights["output_kernel"].reshape(-1, width),
        output_bias=weights["output_bias"],
    )
    return replace(step, weights=merged)


def load_for_inference(folder: Path) -> Network:
    """The network as a careful user would write it: batch norms and padding folded, Q, K and V merged."""
    network = Network.load(folder)
    network.merge(_fold_scaling)
    network.merge(_fold_padding)
    network.steps = [_merge_projections(network, step) for step in network.steps]
    return network
