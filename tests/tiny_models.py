"""Tiny stand-ins for the pretrained models, saved in the real file formats."""

import numpy as np
import pandas as pd

TEXT_MODEL = "tiny-text"
TABICL_MODEL = "tiny-tabicl"
_FILLERS = ["parcel", "arrived", "the", "today", "box", "order", "driver", "was", "again", "very"]


def save_text_model(directory, word_count=2_000, seed=0):
    """Save a model2vec model in which the even words `w0`, `w2`, ... are near-synonyms."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = [*(f"w{index}" for index in range(word_count)), *_FILLERS, "[UNK]"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = np.random.default_rng(seed).normal(size=(len(words), 16)).astype(np.float32)
    vectors[:word_count, 0] = np.resize([5, -5], word_count)
    StaticModel(vectors, tokenizer).save_pretrained(directory / TEXT_MODEL)


def make_synonym_frame(row_count=400, seed=0, word_count=2_000):
    """Return a table whose label is the parity of a rare word in `review`; `noise` is unrelated.

    Most of those words occur once, so only a model that knows their meaning can predict the label.
    """
    rng = np.random.default_rng(seed)

    def make_texts(indices):
        return [" ".join([*rng.choice(_FILLERS, 4), f"w{index}"]) for index in indices]

    signal, noise = rng.integers(word_count, size=(2, row_count))
    frame = pd.DataFrame({"review": make_texts(signal), "noise": make_texts(noise)})
    frame.loc[::50, "review"] = None
    return frame.assign(size=rng.normal(size=row_count).round(3), y=signal % 2)


def save_tabicl_checkpoints(directory, seed=0):
    """Save a classifier and a regressor with random weights, whose accuracy is meaningless."""
    import torch
    from tabicl._model.tabicl import TabICL

    config = {"embed_dim": 8, "col_num_inds": 4, "row_num_cls": 2, "zero_init": False}
    config |= {"num_quantiles": 99, "col_ssmax": "none", "icl_ssmax": "none"}
    for stage in ("col", "row", "icl"):
        config |= {f"{stage}_num_blocks": 1, f"{stage}_nhead": 2}
    (directory / TABICL_MODEL).mkdir(parents=True, exist_ok=True)
    for kind, max_classes in (("classifier", 10), ("regressor", 0)):
        torch.manual_seed(seed)
        options = config | {"max_classes": max_classes}
        checkpoint = {"config": options, "state_dict": TabICL(**options).state_dict()}
        torch.save(checkpoint, directory / TABICL_MODEL / f"tabicl-{kind}-v2-20260212.ckpt")
