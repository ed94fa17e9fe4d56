"""Text embeddings: principal components of a pretrained static embedding model's output.

A static model (model2vec) averages one stored vector per token, so it needs no neural network
library. No label is involved.
"""

from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from cachetools import LRUCache, cached
from scipy import sparse

from autostack.core import Array, get_strided_rows, record
from autostack.core.model_files import PretrainedModel, import_extra
from autostack.core.threads import ForkSafeLock, limit_blas_threads
from autostack.data import strings
from autostack.errors import PretrainedModelError, describe_error

DEFAULT_MODEL = "minishlab/potion-base-8M@bf8b056651a2c21b8d2565580b8569da283cab23"
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")
MAX_CHARACTERS = 4_000  # of each text, which bounds the time to tokenize it
_MAX_TOKENS = 512
_BATCH_ROWS = 2_048
_MAX_COMPONENTS = 48
_MAX_SAMPLE_ROWS = 6_000
# With about as many components as texts, a saved file would reveal each text's embedding.
_MIN_TEXTS_PER_COMPONENT = 10
_PROBE_TEXT = "The 2 naïve cafés weren't OPEN today, so the order arrived late!"


@record("text_embedding")
class TextEmbedding:
    """Projects the unit-length embedding of a text onto principal components.

    Attributes:
        model: The pretrained model.
        components: Shape (embedding size, features).
        offsets: The projection of the mean training embedding. Shape (features,).
        probe: The embedding of a fixed sentence, which detects a library that computes another.
    """

    model: PretrainedModel
    components: Array
    offsets: Array
    probe: Array

    def encode(self, column: pd.Series) -> Array:
        """Return the features, of shape (rows, features), with NaN for a missing or empty text.

        Raises:
            PretrainedModelError: The model is unavailable, or is not the one that was fitted.
        """
        static_model, probe = load_static_model(self.model)
        if not np.allclose(probe, self.probe, atol=1e-4):
            raise PretrainedModelError(
                f"The installed model2vec computes other embeddings with {self.model.name} than "
                "the version that fitted the predictor. Install that version, or fit again."
            )
        features = np.full((len(column), len(self.offsets)), np.nan, np.float32)
        for start in range(0, len(column), _BATCH_ROWS):
            indices, vectors = _embed_texts(static_model, column.iloc[start : start + _BATCH_ROWS])
            # Unlike BLAS, a sparse product rounds a row the same way in any batch, which the
            # hashes that recognize duplicate and known rows depend on.
            projected = sparse.csr_array(vectors) @ self.components - self.offsets
            features[start + np.flatnonzero(indices >= 0)] = projected[indices[indices >= 0]]
        return features


def fit_text_embedding(model: PretrainedModel, column: pd.Series) -> TextEmbedding | None:
    """Fit the principal components on a sample of the distinct texts.

    Args:
        model: The pretrained model.
        column: The training texts.

    Returns:
        The embedding, or None if there are too few distinct texts for one component.
    """
    static_model, probe = load_static_model(model)
    sample = column.iloc[get_strided_rows(len(column), _MAX_SAMPLE_ROWS)]
    vectors = np.unique(_embed_texts(static_model, sample)[1], axis=0)
    count = min(_MAX_COMPONENTS, len(probe), len(vectors) // _MIN_TEXTS_PER_COMPONENT)
    if not count:
        return None
    from sklearn.decomposition import PCA

    with limit_blas_threads():
        pca = PCA(count, svd_solver="covariance_eigh").fit(vectors)
    components = np.ascontiguousarray(pca.components_.T, np.float32)
    return TextEmbedding(model, components, np.float32(pca.mean_) @ components, probe)


@cached(LRUCache(4), key=attrgetter("checksum"), lock=ForkSafeLock())
def load_static_model(model: PretrainedModel) -> tuple[Any, Array]:
    """Return the `model2vec.StaticModel`, and its embedding of the probe sentence.

    Raises:
        PretrainedModelError: The library or the files are unavailable or invalid.
    """
    model2vec = import_extra("model2vec", "text")
    directory = model.locate_files(MODEL_FILES)
    try:
        static_model = model2vec.StaticModel.from_pretrained(directory, max_length=_MAX_TOKENS)
        probe = static_model.encode(_PROBE_TEXT, normalize=True)
        return static_model, np.asarray(probe, np.float32)
    except Exception as error:  # safetensors and tokenizers export no exception classes
        message = f"{model.name} is not a valid model2vec model ({describe_error(error)})."
        raise PretrainedModelError(message) from error


def _embed_texts(static_model: Any, column: pd.Series) -> tuple[Array, Array]:
    """Return each row's index among the distinct texts, or -1 if missing, and their embeddings."""
    texts = pc.utf8_slice_codeunits(strings.to_texts(column), 0, MAX_CHARACTERS)
    indices, distinct = strings.dictionary_encode(pc.utf8_normalize(texts, "NFC"))
    # A list would be encoded on a thread pool that ignores `n_jobs` and hangs in a forked child.
    vectors = [static_model.encode(text, normalize=True) for text in distinct.to_pylist()]
    return indices, np.array(vectors, np.float32).reshape(len(distinct), static_model.dim)
