"""Tune a model with one of scikit-learn's searches, and see whether tuning was worth it.

Uses the demo scene, whose polygons are model-labelled and not checked on the ground.
"""

from sklearn.model_selection import GridSearchCV

import geoensemble as ge

scene = ge.RasterStack(ge.datasets.demo_scene())
samples = scene.sample(ge.datasets.demo_labels(), target="cover", max_per_group=20)

# Our splitters find the polygons in the index of X. scikit-learn's default folds would cut them
# apart, and so favour the options that memorise best.
forest = ge.ExtraTreesClassifier(n_estimators=20, random_state=0)
search = GridSearchCV(forest, {"max_depth": [2, 4, None]}, cv=ge.GroupFolds(3))
search.fit(samples.X, samples.y)  # the model to map with
print(f"Best options: {search.best_params_}\n")

# The search's own best score is too good, since it was picked for being the best. Handed the
# search, `compare` and `evaluate` tune anew in each fold and test on polygons that took no part.
comparison = ge.compare({"tuned": search, "untuned": forest}, samples, cv=3)
print(comparison)
