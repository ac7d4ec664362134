"""Teaches a small neural network to tell two spirals apart. It rests between steps, to spare the CPU."""

import csv
import json
import math
import random
import time
from pathlib import Path

EPOCHS, STEPS, BATCH, HIDDEN = 600, 20, 16, 24
RATE, REST_SECONDS = 0.2, 0.15
GREEN, CYAN, BOLD, PLAIN = "\033[32m", "\033[36m", "\033[1m", "\033[0m"

Point = tuple[float, float, int]


def spirals(count: int) -> list[Point]:
    points = []
    for index in range(count):
        label, radius = index % 2, random.uniform(0.3, 3)
        angle = 2 * radius + math.pi * label + random.gauss(0, 0.3)
        points.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return points


class Network:
    """One hidden layer. Each unit is its weights for x and y, its bias, and its weight in the output."""

    def __init__(self) -> None:
        self.units = [[random.gauss(0, spread) for spread in (1, 1, 1, 0.1)] for _ in range(HIDDEN)]

    def forward(self, x: float, y: float) -> tuple[list[float], float]:
        hidden = [math.tanh(for_x * x + for_y * y + bias) for for_x, for_y, bias, _ in self.units]
        score = sum(value * unit[3] for value, unit in zip(hidden, self.units, strict=True))
        return hidden, (1 + math.tanh(score / 2)) / 2

    def step(self, batch: list[Point]) -> float:
        """One step of gradient descent. Returns the loss before it."""
        gradients, loss = [[0.0] * 4 for _ in self.units], 0.0
        for x, y, label in batch:
            hidden, chance = self.forward(x, y)
            loss += cross_entropy(chance, label)
            for value, unit, gradient in zip(hidden, self.units, gradients, strict=True):
                back = (chance - label) * unit[3] * (1 - value * value)
                for index, slope in enumerate((back * x, back * y, back, (chance - label) * value)):
                    gradient[index] += slope
        for unit, gradient in zip(self.units, gradients, strict=True):
            for index, slope in enumerate(gradient):
                unit[index] -= RATE * slope / len(batch)
        return loss / len(batch)

    def evaluate(self, points: list[Point]) -> tuple[float, float]:
        """The loss and the accuracy."""
        answers = [(self.forward(x, y)[1], label) for x, y, label in points]
        loss = sum(cross_entropy(chance, label) for chance, label in answers)
        return loss / len(points), sum(round(chance) == label for chance, label in answers) / len(points)

    def save(self, name: str, epoch: int) -> None:
        draft = Path("checkpoints/.draft")
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps({"epoch": epoch, "units": self.units}) + "\n")
        draft.replace(f"checkpoints/{name}.json")


def cross_entropy(chance: float, label: int) -> float:
    return -math.log(max(1e-12, chance if label else 1 - chance))


def train_epoch(network: Network, points: list[Point], heading: str) -> float:
    random.shuffle(points)
    total = 0.0
    for step in range(1, STEPS + 1):
        total += network.step(points[(step - 1) * BATCH : step * BATCH])
        bar = f"{CYAN}{'█' * step}{PLAIN}{'░' * (STEPS - step)}"
        print(f"\r{heading} {bar} loss={total / step:.3f}", end="", flush=True)
        time.sleep(REST_SECONDS)
    return total / STEPS


def main() -> None:
    random.seed(0)
    training, validation, network = spirals(STEPS * BATCH), spirals(200), Network()
    print(f"{BOLD}Two spirals:{PLAIN} {len(training)} points, {4 * HIDDEN} weights, lr={RATE}")
    network.save("epoch-000", 0)
    best = math.inf
    with open("metrics.csv", "w", newline="", buffering=1) as file:
        metrics = csv.writer(file)
        metrics.writerow(("epoch", "loss", "val_loss", "val_acc"))
        for epoch in range(1, EPOCHS + 1):
            loss = train_epoch(network, training, f"epoch {epoch:3}/{EPOCHS}")
            val_loss, accuracy = network.evaluate(validation)
            metrics.writerow((epoch, f"{loss:.4f}", f"{val_loss:.4f}", f"{accuracy:.3f}"))
            mark = f" {GREEN}best{PLAIN}" if val_loss < best else ""
            print(f" val_loss={val_loss:.3f} acc={accuracy:.2f}{mark}")
            if val_loss < best:
                best = val_loss
                network.save("best", epoch)
            if epoch % 10 == 0:
                network.save(f"epoch-{epoch:03}", epoch)


if __name__ == "__main__":
    main()
