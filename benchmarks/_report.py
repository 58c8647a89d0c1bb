"""What benchmarks share: samples, their medians, and the table or JSON that shows them."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping

Ratios = Mapping[str, tuple[str, str, str]]  # key: (numerator, denominator, target)


class Samples:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def note(self, name: str, value: float) -> None:
        self._values[name].append(value)
        print(f"{name}: {value:.2f}", file=sys.stderr)

    def show(self, ratios: Ratios, *, as_json: bool) -> None:
        medians = {name: statistics.median(values) for name, values in self._values.items()}
        figures = {
            key: round(medians[over] / medians[under], 3) if under in medians else None
            for key, (over, under, _) in ratios.items()
        } | {name: round(value, 2) for name, value in medians.items()}
        if as_json:
            print(json.dumps(figures))
            return
        width = max(map(len, figures))
        for name, value in figures.items():
            shown, target = "-" if value is None else value, ratios.get(name, ("", "", ""))[2]
            print(f"{name:{width}} {shown:>9}  {target}".rstrip())


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
