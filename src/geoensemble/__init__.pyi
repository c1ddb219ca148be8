# The public names. __init__.py reads this file and imports each name on first use.

from . import datasets as datasets
from .engine.accelerated import accelerate as accelerate
from .ensembles.adaboost import AdaBoostClassifier as AdaBoostClassifier
from .ensembles.adaboost import AdaBoostRegressor as AdaBoostRegressor
from .ensembles.bagging import BaggingClassifier as BaggingClassifier
from .ensembles.bagging import BaggingRegressor as BaggingRegressor
from .ensembles.catboost import CatBoostClassifier as CatBoostClassifier
from .ensembles.catboost import CatBoostRegressor as CatBoostRegressor
from .ensembles.forest import ExtraTreesClassifier as ExtraTreesClassifier
from .ensembles.forest import ExtraTreesRegressor as ExtraTreesRegressor
from .ensembles.forest import RandomForestClassifier as RandomForestClassifier
from .ensembles.forest import RandomForestRegressor as RandomForestRegressor
from .ensembles.gradient_boosting import GradientBoostingClassifier as GradientBoostingClassifier
from .ensembles.gradient_boosting import GradientBoostingRegressor as GradientBoostingRegressor
from .ensembles.lightgbm import LightGBMClassifier as LightGBMClassifier
from .ensembles.lightgbm import LightGBMRegressor as LightGBMRegressor
from .ensembles.stacking import StackingClassifier as StackingClassifier
from .ensembles.stacking import StackingRegressor as StackingRegressor
from .ensembles.xgboost import XGBoostClassifier as XGBoostClassifier
from .ensembles.xgboost import XGBoostRegressor as XGBoostRegressor
from .errors import BandError as BandError
from .errors import CRSError as CRSError
from .errors import FoldError as FoldError
from .errors import GeoensembleError as GeoensembleError
from .errors import GeoensembleWarning as GeoensembleWarning
from .errors import LabelError as LabelError
from .errors import LimitError as LimitError
from .errors import ModelError as ModelError
from .errors import OptionError as OptionError
from .errors import OverwriteError as OverwriteError
from .errors import RasterError as RasterError
from .errors import SourceError as SourceError
from .errors import WriteError as WriteError
from .mapping.predict import predict_map as predict_map
from .raster.map import Map as Map
from .raster.mask import Mask as Mask
from .raster.samples import Samples as Samples
from .raster.stack import RasterStack as RasterStack
from .validation.evaluation import evaluate as evaluate
from .validation.report import Report as Report

__version__: str
