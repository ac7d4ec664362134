"""Writes noisy points of a sine wave as a training set and a test set."""

import csv
import math
import random

random.seed(0)
for name, rows in (("train.csv", 8000), ("test.csv", 2000)):
    with open(name, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(("x", "y"))
        for _ in range(rows):
            x = random.uniform(-math.pi, math.pi)
            table.writerow((f"{x:.5f}", f"{math.sin(x) + random.gauss(0, 0.1):.5f}"))
    print(f"Wrote {rows:,} rows to {name}")
