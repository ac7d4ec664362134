"""A choice shows whole options at any width."""

import random

from rich.cells import cell_len

from slurmtui.tui.widgets.inputs import choice_lines


def test_no_option_is_cut_short_and_those_left_out_are_counted():
    chance = random.Random(1)
    for _ in range(1000):
        names = [
            "".join(chance.choices("ab評-", k=chance.randint(1, 30))) for _ in range(chance.randint(1, 15))
        ]
        chosen, width = chance.randrange(len(names)), chance.randint(12, 60)
        lines = choice_lines(list(enumerate(names)), chosen, width)
        assert all(cell_len("  ".join(text for _, text in line)) <= width for line in lines)
        pieces = [piece for line in lines for piece in line]
        left_out = int(pieces.pop()[1].rstrip(" ›")) if pieces[-1][1].endswith("›") else 0
        shown = {index: "".join(text for other, text in pieces if other == index) for index, _ in pieces}
        assert chosen in shown and len(shown) + left_out == len(names)
        assert shown == {index: names[index] for index in shown}
