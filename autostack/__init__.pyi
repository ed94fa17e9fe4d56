from . import mlflow as mlflow
from .competition.submission import Submission as Submission
from .competition.submission import compete as compete
from .data.io.options import File as File
from .error_decomposition import bias_variance as bias_variance
from .errors import IncompleteFitError as IncompleteFitError
from .errors import InputError as InputError
from .errors import Interrupted as Interrupted
from .errors import SubmissionError as SubmissionError
from .estimators import StackClassifier as StackClassifier
from .estimators import StackRegressor as StackRegressor
from .multi_label import MultiLabelPredictor as MultiLabelPredictor
from .predictor import Predictor as Predictor
from .predictor import load as load
from .recipe import Recipe as Recipe
from .training.api import fit as fit

__version__: str
