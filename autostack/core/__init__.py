"""The base layer: the feature matrix, the target, saved records and process-wide utilities."""

from autostack.core.atomic_write import write_atomically, write_file
from autostack.core.feature_matrix import FeatureMatrix, concatenate_tfidf, hash_rows
from autostack.core.problem import Problem, ProblemType, Target, expand_probabilities
from autostack.core.records import RECORD_TYPES, Array, record
from autostack.core.sampling import get_strided_rows, sample_rows
