"""One task of a sweep that fits a line. With the largest learning rate it diverges until it overflows."""

import itertools
import json
import random
import sys
import time
from pathlib import Path

SETTINGS = list(itertools.product((20, 100, 200), (0.001, 4.0, 0.01, 0.1)))


def squared_error(prediction: float, target: float) -> float:
    return (prediction - target) ** 2


def fit(points: list[tuple[float, float]], epochs: int, rate: float) -> dict[str, float]:
    slope = offset = loss = 0.0
    for epoch in range(1, epochs + 1):
        for x, y in points:
            error = slope * x + offset - y
            slope -= rate * error * x
            offset -= rate * error
        loss = sum(squared_error(slope * x + offset, y) for x, y in points) / len(points)
        print(f"epoch {epoch}/{epochs}  loss={loss:.4g}")
        time.sleep(0.2)
    return {"lr": rate, "epochs": epochs, "slope": slope, "offset": offset, "loss": loss}


def main(task: int) -> None:
    epochs, rate = SETTINGS[task]
    print(f"Fitting y = 3x + 1 with lr={rate} for {epochs} epochs")
    random.seed(0)
    inputs = [random.uniform(-1, 1) for _ in range(50)]
    result = fit([(x, 3 * x + 1 + random.gauss(0, 0.1)) for x in inputs], epochs, rate)
    Path("results").mkdir(exist_ok=True)
    Path(f"results/task-{task}.json").write_text(json.dumps(result, indent=2) + "\n")
    print(f"Found y = {result['slope']:.3f}x + {result['offset']:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
