"""Estimates pi from random points, with far more rounds than its time limit allows."""

import random
import time

ROUNDS, POINTS = 600, 10_000

print(f"Estimating pi in {ROUNDS} rounds. That takes 5 minutes, and the job asked for less.")
inside = 0
for done in range(1, ROUNDS + 1):
    inside += sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(POINTS))
    print(f"round {done}/{ROUNDS}  pi={4 * inside / (done * POINTS):.5f}")
    time.sleep(0.5)
