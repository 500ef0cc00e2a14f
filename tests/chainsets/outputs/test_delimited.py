import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chainsets.outputs.delimited import encode_rows, escape_formula, format_csv_rows


@pytest.mark.parametrize("text", ["=1+1", " =A1", "@SUM(A1)", "+A1", "-1+2", "\tx", "-1\n=A1"])
def test_escape_formula_prefixes_formulas(text):
    assert escape_formula(text) == f"'{text}"


@pytest.mark.parametrize("text", ["1abc_A", "a=b", "-", "+", "-1.5", "+12%", ""])
def test_escape_formula_keeps_names_signs_and_numbers(text):
    assert escape_formula(text) == text


@given(st.lists(st.none() | st.text('aé1 \t\r\n",=@+-', max_size=3)), st.sampled_from(",\t"))
def test_encode_rows_round_trips_through_csv_reader(texts, separator):
    column = pa.array(["skipped", *texts], pa.string())[1:]
    lines = encode_rows([column, column.dictionary_encode()], separator).decode()
    rows = csv.reader(io.StringIO(lines, newline=""), delimiter=separator)
    assert list(rows) == [[escape_formula(text or "")] * 2 for text in texts]


@pytest.mark.parametrize("scale", [0.001, 1, 999.9, 5000])
def test_encode_rows_writes_float32_with_at_most_four_decimals(scale):
    numbers = np.random.default_rng(0).uniform(-scale, scale, 500).astype(np.float32)
    numbers[:3] = np.nan, 0, -20
    rounded = (np.float32(f"{number:.4f}") for number in numbers[1:].tolist())
    expected = ["", *(np.format_float_positional(number, trim="-") for number in rounded)]
    assert encode_rows([pa.array(numbers)], ",").decode().splitlines() == expected


def test_encode_rows_matches_csv_writer_on_columns_with_few_distinct_values():
    rng, row_count = np.random.default_rng(0), 4000
    choices = ["HEC", [None], [7, 8, 10], ["a,b", "", None], [-1, 10**12], "Z,", [3, None]]
    columns = [[values[i] for i in rng.integers(len(values), size=row_count)] for values in choices]
    indices = pa.array(rng.integers(2, size=row_count))
    arrays = [pa.DictionaryArray.from_arrays(indices, names) for names in (["x", "y"], [None, "z"])]
    arrays += map(pa.array, columns)
    expected = io.StringIO()
    rows = zip(*(array.to_pylist() for array in arrays), strict=True)
    csv.writer(expected, lineterminator="\n").writerows(rows)
    assert encode_rows(arrays, ",").decode() == expected.getvalue()


def test_format_csv_rows_escapes_strings_but_not_numbers():
    row = ['a "b",\nc', "-1e-05", -1e-05, 1 / 3, 12_345_678, float("nan"), None]
    expected = ['a "b",\nc', "'-1e-05", "-1e-05", "0.333333", "12345678", "", ""]
    assert list(csv.reader(io.StringIO(format_csv_rows([row, row])))) == [expected, expected]
