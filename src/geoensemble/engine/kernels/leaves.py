"""From the masks of a tree's leaves to the sums of a packet's pixels.

Both walks number each pixel's leaf in bit planes, by a Gray code: passing from one leaf to the
next flips one bit, for all the pixels that lie beyond.
"""

from typing import NamedTuple

import numpy as np

from geoensemble.engine.kernels.compiling import inlined, kernel
from geoensemble.engine.kernels.vectors import (
    PACKET,
    WORDS,
    add_where,
    aligned,
    gather8,
    load8,
    load64,
    store,
    zeros_like,
)


class Sums(NamedTuple):
    """One thread's working arrays for the sums of a packet."""

    base: np.ndarray
    totals: np.ndarray  # (outputs, PACKET)
    by_pixel: np.ndarray  # (PACKET, width): where leaves of several values are added first
    numbers: np.ndarray  # (PACKET,) each pixel's leaf
    best: np.ndarray  # (PACKET,)


class Results(NamedTuple):
    """Where the sums go. Only one of `values` and `winners` has room."""

    values: np.ndarray  # (outputs, pixels)
    winners: np.ndarray  # (pixels,) the first output with the highest sum
    order: np.ndarray  # the pixel at each place of the bins, or empty if they are not sorted
    size: int


def padded_width(width: int) -> int:
    """Rows of several values are padded to whole vectors."""
    return 1 if width == 1 else -(-width // 8) * 8


def pad_rows(values: np.ndarray) -> np.ndarray:
    spare = padded_width(values.shape[1]) - values.shape[1]
    return np.pad(values, ((0, 0), (0, spare))) if spare else np.ascontiguousarray(values)


def new_sums(base: np.ndarray, width: int) -> Sums:
    """Working arrays in the dtype of `base`, for leaves of a padded width."""
    return Sums(
        base,
        aligned(len(base) * PACKET, base.dtype).reshape(-1, PACKET),
        aligned(PACKET * width, base.dtype).reshape(PACKET, -1),
        aligned(PACKET, np.uint16),
        aligned(PACKET, base.dtype),
    )


def new_results(base: np.ndarray, size: int, winners: bool, order: np.ndarray | None) -> Results:
    return Results(
        np.empty((len(base), 0 if winners else size), base.dtype),
        np.empty(size if winners else 0, np.uint16),
        np.empty(0, np.uint32) if order is None else order,
        size,
    )


@inlined
def gray(number: int) -> int:
    return number ^ (number >> 1)


@inlined
def number_pixels(planes: np.ndarray, first: int, bits: int, numbers: np.ndarray) -> None:
    """Turn `bits` planes, from row `first` on, into one number a pixel."""
    for word in range(WORDS):
        found = zeros_like(load64(numbers, 0))
        for bit in range(bits):
            found = add_where(found, planes[np.uint64((first + bit) * WORDS + word)], 1 << bit)
        store(numbers, 64 * word, found)


@kernel
def begin_packet(sums: Sums) -> None:
    for output in range(len(sums.base)):
        for pixel in range(PACKET):
            sums.totals[output, pixel] = sums.base[output]
    if sums.by_pixel.shape[1] > 1:
        for pixel in range(PACKET):
            for output in range(sums.by_pixel.shape[1]):
                sums.by_pixel[pixel, output] = 0


@inlined
def add_leaves(sums: Sums, values: np.ndarray, first: int, output: int) -> None:
    """Add row `first + number` of the values to each pixel's sums."""
    width, numbers = values.shape[1], sums.numbers
    if width == 1:
        for pixel in range(0, PACKET, 8):
            at = output * PACKET + pixel
            store(sums.totals, at, load8(sums.totals, at) + gather8(values, first, numbers, pixel))
        return
    for part in range(0, width, 8):
        for pixel in range(PACKET):
            at, leaf = pixel * width + part, (first + numbers[pixel]) * width + part
            store(sums.by_pixel, at, load8(sums.by_pixel, at) + load8(values, leaf))


@kernel
def end_packet(sums: Sums, start: int, results: Results) -> None:
    """Hand the packet's sums, or their winners, to the pixels that they belong to."""
    totals, best, leader = sums.totals, sums.best, sums.numbers
    if sums.by_pixel.shape[1] > 1:
        for pixel in range(PACKET):
            for output in range(len(totals)):
                totals[output, pixel] += sums.by_pixel[pixel, output]
    size = min(PACKET, results.size - start)
    if not len(results.winners):
        for output in range(len(totals)):
            _place(totals[output], results.values[output], results.order, start, size)
        return
    for pixel in range(PACKET):
        best[pixel], leader[pixel] = totals[0, pixel], 0
    for output in range(1, len(totals)):
        for pixel in range(PACKET):
            total = totals[output, pixel]
            leader[pixel] = output if total > best[pixel] else leader[pixel]
            best[pixel] = max(total, best[pixel])
    _place(leader, results.winners, results.order, start, size)


@inlined
def _place(
    source: np.ndarray, target: np.ndarray, order: np.ndarray, start: int, size: int
) -> None:
    if len(order):
        for pixel in range(size):
            target[order[np.uint64(start + pixel)]] = source[pixel]
    else:
        for pixel in range(size):
            target[np.uint64(start + pixel)] = source[pixel]
