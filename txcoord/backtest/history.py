"""History files: CSV with a height and a rate for each block."""

import csv
import io
import re
import reprlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, TextIO

from txcoord.errors import InvalidInput
from txcoord.policy.units import FeeRate

HEIGHT, RATE = "height", "clearing_sat_per_kvb"
MAX_FILE_BYTES = 20_000_000
MAX_LINE = 1_000_000
_GROUPED = r"[1-9][0-9]{0,2}(?P<mark>[,.'\u2019\s])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,3}"
_WHOLE_NUMBER = re.compile(rf"(?P<digits>[0-9]{{1,15}}|{_GROUPED})(?:[.,]00?)?")


class Block(NamedTuple):
    height: int
    rate: FeeRate | None
    """What got into the block; None if it is empty."""


def write_history(blocks: Iterable[Block], file: TextIO) -> None:
    csv.writer(file, lineterminator="\n").writerows([(HEIGHT, RATE), *blocks])


def read_history(file: BinaryIO) -> list[Block]:
    """The file's blocks by height. Title rows, empty rows and other columns are passed over."""
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"The history is over {MAX_FILE_BYTES:,} bytes: take a shorter period.")
    blocks: dict[int, Block] = {}
    for line, height, rate in _rows(data.decode("utf-8-sig", errors="replace")):
        block = Block(
            _whole_number(height, HEIGHT, line),
            FeeRate(_whole_number(rate, RATE, line)) if rate else None,
        )
        if blocks.setdefault(block.height, block) != block:
            raise InvalidInput(f"Line {line} gives block {block.height} a second rate: keep one.")
    return [blocks[height] for height in sorted(blocks)]


def _rows(text: str) -> Iterator[tuple[int, str, str]]:
    """The line number, height and rate of each row below the header."""
    for delimiter in ",;\t|":
        reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next((names for names in map(_names, reader) if _is_header(names)), None)
            if header is None:
                continue
            for row in reader:
                cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
                if any(cells[len(header) :]):
                    raise InvalidInput(
                        f"Line {reader.line_num} has more cells than the header: "
                        f"{reprlib.repr(row)}. Write numbers without {delimiter!r} in them."
                    )
                if any(cells) and _names(cells[: len(header)]) != header:
                    yield reader.line_num, cells[header.index(HEIGHT)], cells[header.index(RATE)]
        except csv.Error as error:
            raise InvalidInput(f"Line {reader.line_num} is not CSV: {error}.") from None
        return
    raise InvalidInput(
        f"The history has no header row with one column {HEIGHT} and one {RATE}. "
        "From a spreadsheet, save it as CSV in UTF-8, not UTF-16 or a workbook."
    )


def _lines(text: str) -> Iterator[str]:
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if len(line) > MAX_LINE:
            raise InvalidInput(f"Line {number} is over {MAX_LINE:,} characters: it is no CSV row.")
        yield line


def _names(row: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in row]


def _is_header(names: list[str]) -> bool:
    return names.count(HEIGHT) == names.count(RATE) == 1


def _whole_number(cell: str, column: str, line: int) -> int:
    """Both columns are whole numbers, so a mark before three digits can only group thousands."""
    if not (match := _WHOLE_NUMBER.fullmatch(cell)):
        example = "850000" if column == HEIGHT else "5650 for 5.65 sat/vB, or nothing if empty"
        raise InvalidInput(
            f"Line {line}: {column} is {reprlib.repr(cell)}, which is not a whole number. "
            f"Write it like {example}."
        )
    return int(re.sub("[^0-9]", "", match["digits"]))
