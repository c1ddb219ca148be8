"""What a map with lower and upper bounds costs, or how often its intervals hold the truth.

python benchmarks/intervals.py [coverage]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd

import geoensemble as ge

MOST_RATIO = 3


def timing(folder):
    """On the land corner, against the map of the very estimator that the intervals surround."""
    corner = common.read_scene(common.CORNER)
    source = common.write_like_scene(folder / "corner.tif", corner)
    X, _, y = common.training_set(corner, rows=4000, n_classes=1)
    bounds = {"lower": folder / "lower.tif", "upper": folder / "upper.tif"}
    common.print_head("Model", "Plain map, s", "With both bounds, s", "Ratio", "At most")
    ratios = []
    for estimator in ge.RandomForestRegressor(), ge.LightGBMRegressor():
        model = ge.ConformalRegressor(estimator, cv=2, random_state=0).fit(X, y)
        calls = (
            partial(common.map_ten_bands, model.estimator_, source, folder / "plain.tif"),
            partial(common.map_ten_bands, model, source, folder / "middle.tif", **bounds),
        )
        # They take turns, so that noise meets them alike. The first round loads the kernels.
        rounds = [[common.seconds(call, most=1) for call in calls] for _ in range(4)]
        plain, bounded = np.median(rounds[1:], axis=0)
        common.require_same(model, corner[:10], folder / "middle.tif", folder / "plain.tif")
        ratios.append(bounded / plain)
        cells = f"{plain:.2f}", f"{bounded:.2f}", f"{ratios[-1]:.1f}×", f"{MOST_RATIO}×"
        common.print_row(type(estimator).__name__, *cells)
    return max(ratios) <= MOST_RATIO


def real_tables():
    data = common.data_folder()
    plots = pd.read_csv(data / "nevada_cover" / "VModelMapData.csv")
    bands = plots.loc[:, "EVI2005097":].astype({"NLCD01_250": "category"})
    yield "nevada_cover", bands, plots.TREE, 10
    plots = pd.read_csv(data / "bartlett_biomass" / "BEF.dat.tab.gz", sep="\t")
    yield "bartlett_biomass", plots.loc[:, "ELEV":], plots.ALLBIO02_KGH, 25
    files = sorted(data.glob("meuse/*.tif"))
    stack = ge.RasterStack(files, crs=28992, categorical=["ffreq", "soil"])
    samples = stack.sample(data / "meuse" / "meuse.shp", "zinc", crs=28992)
    yield "meuse", samples.X, samples.y, 60


def held(X, y, n_train, seed):
    """For a random split, the test rows and whether their 90% intervals hold the truth."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [n_train])
    model = ge.ConformalRegressor(ge.RandomForestRegressor(n_estimators=30), random_state=seed)
    lower, upper = model.fit(X.iloc[train], y.iloc[train]).predict_interval(X.iloc[test])
    return test, ((lower <= y.iloc[test]) & (y.iloc[test] <= upper)).to_numpy()


def coverage():
    def within(name, shares, least, most):
        mean, error = np.mean(shares), np.std(shares, ddof=1) / len(shares) ** 0.5
        cells = len(shares), f"{mean:.1%}", f"{error:.1%}", f"{least:.0%}–{most:.0%}"
        common.print_row(name, *cells)
        return least <= mean <= most

    common.print_head("Data", "Splits", "Covered", "Standard error", "Wanted")
    passed = []
    for name, X, y, splits in real_tables():
        shares = [held(X, y, len(y) * 3 // 4, seed)[1].mean() for seed in range(splits)]
        passed.append(within(name, shares, 0.87, 0.93))
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(size=(10_000, 4)))
    noise = 0.1 + X[2] ** 2
    y = 3 * np.sin(5 * X[0]) + 2 * X[1] + random.normal(0, noise)
    terciles = pd.qcut(noise, 3, labels=False).to_numpy()
    runs = [held(X, y, 1500, seed) for seed in range(6)]
    for tercile, name in enumerate(("low", "middle", "high")):
        shares = [hits[terciles[test] == tercile].mean() for test, hits in runs]
        passed.append(within(f"Synthetic, {name} noise", shares, 0.85, 0.95))
    return all(passed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        is_met = coverage() if "coverage" in sys.argv else timing(Path(name))
    sys.exit(0 if is_met else "A target is missed.")
