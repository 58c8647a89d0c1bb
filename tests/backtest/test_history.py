import io

import pytest

from txcoord.backtest import Block, read_history, write_history
from txcoord.errors import InvalidInput

HEADER = "height,clearing_sat_per_kvb\n"
CLEAN = HEADER + "900000,5650\n900001,\n900002,1200000\n"
BLOCKS = [Block(900_000, 5650), Block(900_001, None), Block(900_002, 1_200_000)]
SAVED_AS = {
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "an old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "German": "sep=;\nHeight;Clearing sat per kvB\n900.000;5.650,00\n900.001;\n900.002;1.200.000",
    "French": "height;clearing_sat_per_kvb\n900000;5\u202f650\n900001;\n900002;1\xa0200\xa0000",
    "quoted thousands": HEADER + '"900,000","5,650"\n900001,""\n900002, "1,200,000"',
    "pandas": ",height,clearing_sat_per_kvb\n0,900000,5650.0\n1,900001,\n2,900002,1200000.0",
    "titles and empty rows": "Fees, July\n,\n" + CLEAN.replace("\n", "\n , \n\n"),
    "newest first": "clearing_sat_per_kvb,height\n1200000,900002\n,900001\n5650,900000",
    "no trailing commas": CLEAN.replace(",\n", "\n"),
    "two exports joined": CLEAN + CLEAN,
}


def read(text):
    return read_history(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


def test_a_written_history_reads_back():
    file = io.StringIO()
    write_history(BLOCKS, file)
    assert (file.getvalue(), read(CLEAN)) == (CLEAN, BLOCKS)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_history_reads_the_same_however_it_was_saved(form):
    assert read(SAVED_AS[form]) == BLOCKS


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("no header row", ""),
        ("no header row", "height,sat_per_vb\n1,5"),
        ("not UTF-16", CLEAN.encode("utf-16")),
        (r"Line 2: clearing_sat_per_kvb is '5\.65'", HEADER + "1,5.65"),
        (r"Line 2: clearing_sat_per_kvb is '1\.20E\+06'", HEADER + "1,1.20E+06"),
        ("Line 2: clearing_sat_per_kvb is '-1'", HEADER + "1,-1"),
        ("Line 2 has more cells", HEADER + "1,5,650"),
        ("Line 5: height is 'Total'", CLEAN + "Total,1205650"),
        ("Line 5 gives block 900000 a second rate", CLEAN + "900000,5651"),
        ("Line 2 is not CSV", HEADER + '"' + "x" * 200_000),
        ("over 20,000,000 bytes", bytes(20_000_001)),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_bad_history_is_refused_with_its_cause(cause, text):
    with pytest.raises(InvalidInput, match=cause):
        read(text)
