"""libDAI's factor graph files: sparse tables, with the first variable fastest."""

from collections.abc import Iterator

import numpy as np

from cumulant import limits
from cumulant.errors import TooLarge
from cumulant.formats.scanning import walk_factors
from cumulant.formats.text import MAX_IMPLIED_ENTRIES, NumberFile, first_not_whole, first_true
from cumulant.model.builders import check_scopes, packed_factor_graph
from cumulant.model.graph import table_sizes
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs


def read(data: bytes) -> Model:
    """Variables are named by their labels and sorted by them. A factor's scope is reversed, which keeps its table."""
    names, scope_start, scopes, values = _parse(data)
    del data  # often larger than the model
    return packed_factor_graph(names, scope_start, scopes, values, "potential")


def _parse(data: bytes) -> tuple[Names, Longs, Ints, Floats]:
    file = NumberFile(data)
    begins = _factor_places(file)
    scope_start = ragged.starts(file.numbers[begins].astype(np.int32))
    names, scopes = _scopes(file, begins, scope_start)
    check_scopes(names, scope_start, scopes, lambda factor: f"line {file.line(begins[factor])}: factor {factor}")
    return names, scope_start, scopes, _tables(file, begins, names.counts, scope_start, scopes)


def _scopes(file: NumberFile, begins: Longs, scope_start: Longs) -> tuple[Names, Ints]:
    def places() -> Iterator[tuple[slice, Longs, Longs]]:
        """Some slots, and where their labels and their sizes are."""
        for part in ragged.chunks(len(begins)):
            start = scope_start[part.start : part.stop + 1]
            arity = np.diff(start)
            at = np.repeat(begins[part] + arity + start[:-1], arity) - np.arange(start[0], start[-1])
            yield slice(start[0], start[-1]), at, at + np.repeat(arity, arity)

    labels = np.empty(scope_start[-1], np.int64)
    for slots, at, _ in places():
        labels[slots] = file.integers_at(at, "a variable's label")
    distinct = _distinct(labels)
    has_gaps = len(distinct) and distinct[-1] >= len(distinct)
    scopes = (np.searchsorted(distinct, labels) if has_gaps else labels).astype(np.int32)
    states = np.zeros(len(distinct), np.int32)
    for slots, _, at in places():
        sizes, members = file.integers_at(at, "a variable's number of states", 1, limits.MAX_STATES), scopes[slots]
        new = np.flatnonzero(states[members] == 0)
        fresh, first = np.unique(members[new], return_index=True)
        states[fresh] = sizes[new[first]]
        if (wrong := first_true(states[members] != sizes)) is not None:
            label, before = labels[slots][wrong], states[members[wrong]]
            file.fail(at[wrong], f"variable {label} has {sizes[wrong]} states here, but had {before} before.")
    return Names(states, list(map(str, distinct.tolist())) if has_gaps else None), scopes


def _distinct(labels: Longs) -> Longs:
    is_dense = labels.max(initial=0) < len(labels)
    return np.flatnonzero(np.bincount(labels)) if is_dense else np.unique(labels)


def _factor_places(file: NumberFile) -> Longs:
    count = file.integer(0, "the number of factors", 0, limits.MAX_FACTORS)
    begins = np.ones(min(count, len(file.numbers)) + 1, np.int64)
    read = walk_factors(file.numbers, limits.MAX_ARITY, begins)
    if read < count:
        arity = file.integer(begins[read], f"the size of factor {read}'s scope", 0, limits.MAX_ARITY)
        file.integer(begins[read] + 1 + 2 * arity, f"the number of factor {read}'s entries")
        file.fail(begins[read], f"the file ends inside factor {read}.")
    if begins[-1] < len(file.numbers):
        file.fail(begins[-1], "numbers follow the last factor. Check the number of factors.")
    return begins[:-1]


def _tables(file: NumberFile, begins: Longs, states: Ints, scope_start: Longs, scopes: Ints) -> Floats:
    sizes, implied = table_sizes(states, scope_start, scopes), 0.0

    def count_places(part: slice) -> Longs:
        return begins[part] + 1 + 2 * np.diff(scope_start[part.start : part.stop + 1])

    for part in ragged.chunks(len(sizes)):
        places = count_places(part)
        running = implied + np.cumsum(sizes[part] - file.numbers[places])
        if (factor := first_true(running > MAX_IMPLIED_ENTRIES)) is not None:
            file.fail(places[factor], f"the file implies more than {MAX_IMPLIED_ENTRIES:,} table entries.", TooLarge)
        implied = running[-1]
    values, filled = np.zeros(int(sizes.sum())), 0
    for part in ragged.chunks(len(sizes)):
        _fill(values[filled:], file, count_places(part), sizes[part])
        filled += int(sizes[part].sum())
    return values


def _fill(values: Floats, file: NumberFile, count_places: Longs, sizes: Floats) -> None:
    counts = file.numbers[count_places].astype(np.int64)
    listed_start, entry_start = ragged.starts(counts), ragged.starts(sizes.astype(np.int64))
    places = np.repeat(count_places + 1 - 2 * listed_start[:-1], counts) + 2 * np.arange(listed_start[-1])
    indices, listed = file.numbers[places], file.numbers[places + 1]
    if (wrong := first_not_whole(indices, 0, np.repeat(sizes - 1, counts))) is not None:
        file.fail(places[wrong], f"the factor has no entry {indices[wrong]:.15g}.")
    if (wrong := first_true(listed < 0)) is not None:
        file.fail(places[wrong] + 1, f"the entry {listed[wrong]:.15g} is negative.")
    entries = np.repeat(entry_start[:-1], counts) + indices.astype(np.int64)
    values[entries] = listed
    if (wrong := first_true(values[entries] != listed)) is not None:
        file.fail(places[wrong], f"entry {indices[wrong]:.15g} is listed again with another value.")
