"""What test_ray.py checks on a real cluster. It runs this in a network namespace, in a scratch folder."""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
import tfkiln
import tfkiln.serve
import tiny_models
from tiny_models import affine_of

EXAMPLE = Path(__file__).parents[3] / "examples/ray_data/score.py"
ROWS, FILES, REQUESTS = 4000, 20, 400


def engine_of(graph):
    Path("model.pbtxt").write_text(graph)
    return tfkiln.build("model.pbtxt", device="cpu", threads=1)


def score_with_a_kill():
    example = runpy.run_path(EXAMPLE)
    folder = Path.cwd()

    class MortalScorer(example["Scorer"]):
        def __call__(self, batch):
            (folder / f"worker-{os.getpid()}").touch()
            if ROWS // 2 in batch["id"] and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    x = np.random.default_rng(0).random((ROWS, 2), np.float32)
    Path("rows").mkdir()
    for ids in np.split(np.arange(ROWS), FILES):
        pq.write_table(pa.table({"id": ids, "x:0": list(x[ids])}), f"rows/{ids[0]}.parquet")
    engine_of(tiny_models.affine()).save("affine.kiln")
    sys.argv = ["score.py", "affine.kiln", str(folder / "rows"), str(folder / "scores"), "--workers", "2"]
    example["main"](MortalScorer)

    scores = ray.data.read_parquet(str(folder / "scores")).take_batch(2 * ROWS)
    order = np.argsort(scores["id"])
    np.testing.assert_allclose(np.stack(scores["y:0"])[order], affine_of(x[scores["id"][order]]), rtol=1e-6)
    workers = len(list(folder.glob("worker-*")))
    return {"ids": scores["id"][order].tolist(), "killed": Path("killed").exists(), "workers": workers}


def call(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:8501/v1/models/{path}", data, timeout=120) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error) if error.code < 500 else None


def replicas():
    """Only this test's processes are visible in its namespace."""
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [int(command.parent.name)] * command.read_bytes().startswith(b"ray::ServeReplica")
    return found


def predict_with_a_kill():
    victim, retries = replicas()[0], []

    def predict(number):
        if number == REQUESTS // 2:
            os.kill(victim, signal.SIGKILL)
        for _ in range(50):
            status, answer = call(
                "affine:predict", {"instances": [[number, row] for row in range(1 + number % 3)]}
            )
            if status < 500:
                return answer["predictions"]
            retries.append(number)
            time.sleep(0.1)
        return None

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(predict, range(REQUESTS)))
    return {"answers": answers, "retries": len(retries), "victim_lives": victim in replicas()}


def batch_sizes(model):
    """Both models give each row the number of rows in its call."""
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: call(f"{model}:predict", {"instances": [[1, 1]]}), range(64))
    return [answer["predictions"][0][0] for _, answer in answers]


def listening_addresses():
    addresses = set()
    for family, table in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        path = Path("/proc/net", table)
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else []):
            words, port = row[1].split(":")
            if row[3] == "0A":
                address = np.frombuffer(bytes.fromhex(words), ">u4").astype("<u4").tobytes()
                addresses.add(f"{socket.inet_ntop(family, address)}:{int(port, 16)}")
    return sorted(addresses)


def answer_without_token(address):
    with grpc.insecure_channel(f"127.0.0.1:{address.rpartition(':')[2]}") as channel:
        try:
            return repr(channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=60))
        except grpc.RpcError as error:
            return error.code().name


def serve():
    Path("signatures/7").mkdir(parents=True)
    Path("signatures/7/saved_model.pbtxt").write_text(tiny_models.two_signatures())
    models = {"affine": "affine.kiln", "both": "signatures", "counter": engine_of(tiny_models.row_counter())}
    options = {"signatures": ["scale", "all"], "max_request_bytes": 10_000, "batch_timeout": 0.01}
    tfkiln.serve.run(models, replicas=2, **options)
    results = {
        "rows": call("affine:predict", {"instances": [[1, 2], [3, 4]]}),
        "columns": call("affine/versions/1:predict", {"inputs": {"x:0": [[1, 2]]}}),
        "signature": call("both/versions/7:predict", {"signature_name": "scale", "inputs": [[1, 2]]}),
        "status": call("both"),
        "metadata": call("both/metadata"),
        "refusals": [
            call("absent:predict", {"instances": [1]}),
            call("affine/versions/2/metadata"),
            call("affine:classify", {}),
            call("affine:predict", {"instances": [[1, 2, 3]]}),
            call("both:predict", {"instances": [[1, 2]]}),
            call("affine:predict", {"instances": [[1, 2]] * 2000}),
        ],
        "unproven_batches": batch_sizes("counter"),
        "addresses": (addresses := listening_addresses()),
        "exposed": [answer_without_token(address) for address in addresses if "127.0.0.1:" not in address],
        "serving": predict_with_a_kill(),
    }
    tfkiln.serve.run(
        {"counter": models["counter"]}, assume_independent_rows=True, max_batch_size=4, batch_timeout=0.05
    )
    return results | {"assumed_batches": batch_sizes("counter")}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through test_ray.py"
    ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200_000_000)
    Path("results.json").write_text(json.dumps({"scoring": score_with_a_kill()} | serve()))
