"""Reads JSON Lines, CSV and Parquet files as blocks of named columns, keeping each row's line."""

from __future__ import annotations

import codecs
import csv
import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from einet.errors import InputError, log
from einet.storage.files import user_path

LONGEST_ROW = 4_000_000  # characters
DEEPEST_ROW = 16
_BLOCK_ROWS = 1024
_LINES_ABOVE_A_HEADER = 20
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_TWICE = object()  # stands for the value of a name that is given twice
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SQUARE = bytes.maketrans(b"{}", b"[]")
_WITH_COMMA = re.compile(r"\s*[+-]?\d*,\d+(?:[eE][+-]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")

_Line = tuple[int, str]


class Block(NamedTuple):
    """Some rows of a file. Names are as `plain_name` gives them."""

    path: Path
    lines: Sequence[int]
    names: Collection[str]
    read: Callable[[str], Any]  # a column as a list, with None for a missing cell, or as an array
    unit: str = "line"
    spelling: Mapping[str, str] = {}  # the file's own name for a field, if it has another

    def column(self, name: str) -> Any:
        cells = self.read(name) if name in self.names else [None] * len(self.lines)
        for row, cell in enumerate(cells if isinstance(cells, list) else ()):
            if cell is _TWICE or (isinstance(cell, dict) and _TWICE in cell.values()):
                raise self.refusal(row, name, "a name is given twice")
            if isinstance(cell, InputError):
                raise self.refusal(row, name, str(cell))
        return cells

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def refusal(self, row: int, field: str, problem: str) -> InputError:
        return InputError(f"{self.place(row)}, field {self.spelling.get(field, field)}: {problem}.")


def find(names: Sequence[str]) -> list[Path]:
    """The files that were named, and the logs in the folders that were."""
    found = []
    for path in map(user_path, names):
        inside = sorted(each for each in path.glob("*") if _suffix(each) in _SUFFIXES)
        if not (path.is_file() or inside):
            raise InputError(f"--LOGS must name a file, or a folder of logs, not {path}.")
        found += inside or [path]
    return list({path.resolve(): path for path in found}.values())


def blocks(path: Path, header_words: Collection[str], warn: bool = True) -> Iterator[Block]:
    """A CSV file's header is the first line that has a column named one of `header_words`."""
    report: Callable[..., None] = log.warning if warn else log.debug
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            yield from _parquet_blocks(path)
            return
        lines = _lines(path, start.startswith(b"\x1f\x8b"), report)
        head = list(itertools.islice(lines, _LINES_ABOVE_A_HEADER))
        first = next((text.lstrip() for _, text in head if text.strip()), "")
        lines = itertools.chain(head, lines)
        if _suffix(path) in _SUFFIXES[:3] or first.startswith("{"):
            yield from _batched(path, _json_rows(path, lines, report))
        elif first:
            yield from _batched(path, _csv_rows(path, head, lines, header_words, report))
    except (OSError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    """Turns "Propensity Score" into propensity_score."""
    return re.sub(r"[\s-]+", "_", name.strip()).casefold()


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _lines(path: Path, zipped: bool, report: Callable[..., None]) -> Iterator[_Line]:
    with gzip.open(path) if zipped else path.open("rb") as raw:
        number = 0
        try:
            wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            file = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "surrogateescape")
            for number, text in enumerate(iter(lambda: file.readline(LONGEST_ROW + 1), ""), 1):
                if len(text) > LONGEST_ROW:
                    limit = f"{LONGEST_ROW:,} characters"
                    raise InputError(f"{path}, line {number}: a row must be within {limit}.")
                yield number, text.removeprefix("\ufeff")  # joined files have one each
        except EOFError:
            report("%s breaks off after line %d; the rest is skipped.", path, number)


def _batched(path: Path, rows: Iterator[tuple[int, int, dict[str, Any]]]) -> Iterator[Block]:
    """Takes each row's line, its length and its cells."""
    while True:
        lines, cells, size = [], [], 0
        for line, length, row in itertools.islice(rows, _BLOCK_ROWS):
            lines.append(line)
            cells.append(row)
            if (size := size + length) > LONGEST_ROW:
                break
        if not lines:
            return
        yield Block(path, lines, set().union(*cells), functools.partial(_cells_of, cells))


def _cells_of(rows: list[dict[str, Any]], name: str) -> list[Any]:
    return [row.get(name) for row in rows]


def _mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        found[name] = _TWICE if name in found else value
    return found


def _json_rows(
    path: Path, lines: Iterator[_Line], report: Callable[..., None]
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    decode = json.JSONDecoder(object_pairs_hook=_mapping).decode
    filled = (line for line in lines if line[1].strip())
    for number, text in filled:
        try:
            row = decode(text)
            if _too_deep(text):
                raise RecursionError
        except RecursionError:
            raise InputError(f"{path}, line {number}: a row may nest {DEEPEST_ROW} deep.") from None
        except ValueError as error:
            if text.lstrip().startswith("{") and not text.endswith("}\n") and not any(filled):
                report("%s, line %d: the last line is cut short, and is skipped.", path, number)
                return
            problem = getattr(error, "msg", error)
            raise InputError(f"{path}, line {number}: not one JSON object: {problem}.") from None
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {number}: each line must be one JSON object.")
        yield number, len(text), _mapping(zip(map(plain_name, row), row.values(), strict=True))


def _too_deep(text: str) -> bool:
    """Of valid JSON."""
    bare = re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"', "", text)
    brackets = bare.encode().translate(_SQUARE, _NOT_BRACKETS)
    for _ in range(DEEPEST_ROW):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _csv_rows(
    path: Path,
    head: list[_Line],
    lines: Iterator[_Line],
    header_words: Collection[str],
    report: Callable[..., None],
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    csv.field_size_limit(max(LONGEST_ROW, csv.field_size_limit()))
    above, delimiter = _find_header(path, head, header_words)
    texts = (text for _, text in itertools.islice(lines, above, None))
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    filled = (cells for cells in reader if "".join(cells).strip())
    commas = False
    try:
        names = list(map(plain_name, next(filled)))
        n_named = max(index for index, name in enumerate(names, 1) if name)
        for cells in filled:
            number = above + reader.line_num
            if len(cells) < n_named and not any(filled):
                report("%s, line %d: the last line is cut short, and is skipped.", path, number)
                return
            if len(cells) < n_named or "".join(cells[len(names) :]).strip():
                sizes = f"{len(cells)} cells, but the header has {len(names)}"
                raise InputError(f"{path}, line {number}: it has {sizes}.")
            values: list[Any] = [cell.strip() or None for cell in cells]
            if delimiter == ";":
                commas = commas or any(map(_WITH_COMMA.fullmatch, cells))
                values = [_with_point(value) if commas and value else value for value in values]
            yield number, sum(map(len, cells)), _mapping(zip(names, values, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {above + reader.line_num}: {error}.") from None


def _find_header(path: Path, head: list[_Line], words: Collection[str]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    for (number, text), delimiter in itertools.product(head, ",;\t|"):
        names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        if sum(map(bool, names)) > 1 and any(plain_name(name) in words for name in names):
            return number - 1, delimiter
    raise InputError(
        f"{path} has no header with a column {' or '.join(words)} in its first "
        f"{_LINES_ABOVE_A_HEADER} lines; --COLUMNS=reward=NAME says what yours is called."
    )


def _with_point(cell: str) -> str | InputError:
    """For a file with decimal commas. An error counts only if the column is used."""
    if _THOUSANDS.fullmatch(cell):
        return InputError(f"{cell!r} is ambiguous in a file with decimal commas")
    return cell.replace(",", ".") if _WITH_COMMA.fullmatch(cell) else cell


def _parquet_blocks(path: Path) -> Iterator[Block]:
    import pyarrow
    from pyarrow import parquet

    def column(batch: Any, places: dict[str, Any], name: str) -> Any:
        if places[name] is _TWICE:
            return [_TWICE]
        array = inner = batch.column(places[name])
        shape = [len(array)]
        while hasattr(inner, "value_lengths") and not pyarrow.types.is_map(inner.type):
            if inner.null_count or len(lengths := inner.value_lengths().unique()) != 1:
                break
            shape, inner = [*shape, lengths[0].as_py()], inner.flatten()
        if len(shape) > 1 and not inner.null_count and pyarrow.types.is_primitive(inner.type):
            return np.reshape(inner.to_numpy(zero_copy_only=False), shape)  # much the quickest
        return array.to_pylist(maps_as_pydicts="strict")

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            about, done = file.metadata, 0
            size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            n_rows = min(_BLOCK_ROWS, 1 + LONGEST_ROW * about.num_rows // (size + 1))
            for batch in file.iter_batches(n_rows, use_threads=False):
                places = _mapping((plain_name(n), i) for i, n in enumerate(batch.schema.names))
                rows = range(done + 1, (done := done + len(batch)) + 1)
                yield Block(path, rows, places, functools.partial(column, batch, places), "row")
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
