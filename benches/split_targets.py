"""Measures how many fingerprint targets the client of a `split rehearse` run can recover.

It uses only the client's files, and prints a line of JSON. The method is in docs/split.md.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnxruntime

Floats = npt.NDArray[np.float32]
LABELED_IMAGES_PER_CLASS = 10


def run_model(path: Path, inputs: Floats) -> Floats:
    session = onnxruntime.InferenceSession(path)
    outputs: Floats = session.run(None, {session.get_inputs()[0].name: inputs})[0]
    return outputs


def read_idx(path: Path, header_length: int) -> npt.NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_length)


def measure_recovery(run_directory: Path, mnist_directory: Path) -> dict[str, float]:
    """Returns the fraction of the targets that each method recovers."""
    front_path = run_directory / "client/fingerprinted-front.onnx"
    activations = run_model(front_path, np.load(run_directory / "client/fingerprint.npz")["x"])
    images = read_idx(mnist_directory / "train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read_idx(mnist_directory / "train-labels-idx1-ubyte.gz", 8)
    class_means = []
    for label in range(10):
        examples = images[labels == label][:LABELED_IMAGES_PER_CLASS].astype(np.float32)
        class_mean = run_model(front_path, examples / np.float32(255)).mean(0).ravel()
        class_means.append(class_mean / np.linalg.norm(class_mean))
    scores = {
        "untrained_server": run_model(run_directory / "start/server.onnx", activations),
        "nearest_class_mean": activations.reshape(len(activations), -1) @ np.stack(class_means).T,
    }
    targets = np.load(run_directory / "server/targets.npz")["y"]
    return {name: float((score.argmax(1) == targets).mean()) for name, score in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("mnist_directory", type=Path)
    options = parser.parse_args()
    print(json.dumps(measure_recovery(options.run_directory, options.mnist_directory)))


if __name__ == "__main__":
    main()
