"""Map land cover on the demo scene: bands and labels in, an accuracy figure and a map out.

Writes land_cover.tif and land_cover.png in the current folder. The scene contains modified
Copernicus Sentinel data 2016 (CC0). Its polygons are model-labelled, not checked on the ground.
"""

import geoensemble as ge

scene = ge.RasterStack(ge.datasets.demo_scene())
samples = scene.sample(ge.datasets.demo_labels(), target="cover")
model = ge.StackingClassifier(random_state=0).fit(samples.X, samples.y)
print(ge.evaluate(model, samples))

cover = ge.predict_map(model, scene, "land_cover.tif")
axes = cover.plot()
axes.set_title("Land cover, from model-labelled polygons")
axes.figure.savefig("land_cover.png", dpi=130, bbox_inches="tight")
print(f"\nWrote land_cover.tif and land_cover.png. The model ran so:\n{cover.route}")
