"""k-fold nearest neighbour distance matching, kNNDM (Linnenbrink et al. 2024).

Of many ways to cluster the groups into folds, it takes the one in which test rows lie about as far
from training rows as the map's pixels lie from the samples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, wasserstein_distance

from geoensemble.folds.ground import centres, nearest
from geoensemble.folds.splitting import Split, group_folds
from geoensemble.folds.targets import Targets

CANDIDATES = 30
SIGNIFICANCE = 0.05
# Some random samples fail the test by chance. Clusters must also bring the distances nearer than
# random folds do, by this share of the map's mean distance.
CLEAR_GAIN = 0.05
MOST_LEAVES = 2000  # Ward's clustering takes the square of this in time and memory
# Distances are measured from some rows, to others and one of each group.
MEASURED_ROWS, REFERENCE_ROWS, REFERENCE_GROUPS = 1000, 2000, 20_000


class Match(NamedTuple):
    """Folds, and the distances that they were chosen by: metres, or map units without a CRS."""

    splits: list[Split]
    clusters: int | None  # how many were merged into folds; None for random folds
    map_distances: np.ndarray  # from pixels to the nearest sample
    fold_distances: np.ndarray  # from test rows to the nearest training row

    @property
    def mismatch(self) -> float:
        """Wasserstein's W: the area between the two distributions of distance."""
        return float(wasserstein_distance(self.map_distances, self.fold_distances))


def match_distances(
    places: np.ndarray,
    mapped: np.ndarray,
    targets: Targets,
    n_splits: int,
    random: np.random.RandomState,
    pinned: np.ndarray | None = None,
) -> Match:
    """The best folds for samples at `places` and pixels at `mapped`. `pinned` rows only train."""
    free = np.arange(len(targets)) if pinned is None else np.flatnonzero(~pinned)
    tested, units = targets[free], targets.units
    dealt = np.empty(len(free), int)
    for fold, (_, test) in enumerate(group_folds(tested, n_splits, random)):
        dealt[test] = fold
    n_splits = dealt.max() + 1

    shuffled = random.permutation(len(targets))
    one_each = shuffled[np.sort(np.unique(units[shuffled], return_index=True)[1])]
    reference = np.union1d(one_each[:REFERENCE_GROUPS], shuffled[:REFERENCE_ROWS])
    measured = random.permutation(free)[:MEASURED_ROWS]
    wanted = nearest(mapped, places[reference])

    def judge(folds: np.ndarray, clusters: int | None) -> tuple[Match, np.ndarray]:
        of_row = np.full(len(targets), -1)
        of_row[free] = folds
        found = _across(places, of_row, measured, reference)
        return Match([], clusters, wanted, found), of_row

    best, of_row = judge(dealt, None)
    # One row speaks for each group, as the test takes its values to be independent.
    speakers = one_each[:MEASURED_ROWS]
    if _is_clustered(_to_other_groups(places, units, speakers, reference), wanted):
        least = best.mismatch - CLEAR_GAIN * wanted.mean()
        for candidate in _clustered_folds(places[free], tested, n_splits, random):
            match, folds = judge(*candidate)
            if match.mismatch < least:
                best, of_row, least = match, folds, match.mismatch
    splits = [(np.flatnonzero(of_row != k), np.flatnonzero(of_row == k)) for k in range(n_splits)]
    return best._replace(splits=splits)


def _across(
    places: np.ndarray, sides: np.ndarray, rows: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """From each of the rows to the nearest reference row on another side; infinite if none is."""
    distances = np.full(len(rows), np.inf)
    for side in np.unique(sides[rows]):
        own, others = sides[rows] == side, reference[sides[reference] != side]
        if len(others):
            distances[own] = nearest(places[rows[own]], places[others])
    return distances


def _to_other_groups(
    places: np.ndarray, units: np.ndarray, rows: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    # Any two groups differ in some bit of their numbers, which spares a search for each group.
    bits = range(int(units.max()).bit_length())
    return np.min([_across(places, units >> bit & 1, rows, reference) for bit in bits], axis=0)


def _is_clustered(between: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether groups are nearer to each other than pixels are to them."""
    return bool(ks_2samp(between, wanted, "greater", method="asymp").pvalue < SIGNIFICANCE)


def _clustered_folds(
    places: np.ndarray, targets: Targets, n_splits: int, random: np.random.RandomState
) -> Iterator[tuple[np.ndarray, int]]:
    """Each row's fold and the number of clusters, from few large clusters to many small ones."""
    units = targets.units
    middles, sizes = centres(places, units), np.bincount(units)
    middles -= middles.mean(axis=0)
    along = middles @ np.linalg.eigh(middles.T @ middles)[1][:, -1]
    leaves = middles[random.permutation(len(middles))[:MOST_LEAVES]]
    leaf_of, tree = KDTree(leaves).query(middles)[1], linkage(leaves, "ward")
    holders = _holders(targets)
    largest = max(0.5, 1.5 / n_splits) * len(targets)
    for count in np.unique(np.geomspace(n_splits, len(leaves), CANDIDATES).round().astype(int)):
        clusters = np.unique(fcluster(tree, count, "maxclust")[leaf_of], return_inverse=True)[1]
        folds = _merge(clusters, sizes, along, n_splits)
        if _spread_classes(folds, holders, sizes, along, n_splits):
            loads = np.bincount(folds, sizes, n_splits)
            if loads.min() > 0 and loads.max() <= largest:
                yield folds[units], int(clusters.max()) + 1


def _merge(clusters: np.ndarray, sizes: np.ndarray, along: np.ndarray, n_splits: int) -> np.ndarray:
    """Each group's fold. Clusters take turns along the main axis, so that neighbours part."""
    order = np.argsort(centres(along[:, None], clusters)[:, 0], kind="stable")
    is_large = np.bincount(clusters, sizes)[order] > sizes.sum() / n_splits
    alone = is_large.sum()  # each of these fills a fold
    folds = np.empty(len(order), int)
    folds[order[is_large]] = np.arange(alone)
    folds[order[~is_large]] = alone + np.arange(len(order) - alone) % (n_splits - alone)
    return folds[clusters]


def _holders(targets: Targets) -> list[np.ndarray]:
    """The groups of each class that has two or more."""
    if targets.classes is None:
        return []
    units = targets.units
    each = (np.unique(units[targets.values == position]) for position in range(targets.width))
    return [groups for groups in each if len(groups) > 1]


def _spread_classes(
    folds: np.ndarray, holders: list[np.ndarray], sizes: np.ndarray, along: np.ndarray, count: int
) -> bool:
    """Move half of a class that lies in one fold, or it could never be predicted. True if done."""
    for groups in holders:
        if not np.ptp(folds[groups]):
            loads = np.bincount(folds, sizes, count)
            loads[folds[groups[0]]] = np.inf
            folds[groups[np.argsort(along[groups])[: len(groups) // 2]]] = loads.argmin()
    return all(np.ptp(folds[groups]) for groups in holders)
