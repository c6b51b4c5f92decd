"""The public data and one seeded generator, shared by the benchmarks, tests and notebooks.

Each loader returns ``(X, y)``: X is float64 (NumPy, or SciPy CSR for text) and y holds the integers 0..K-1.
"""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, sparse, special
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

SOURCES = {
    "spambase.data": "Spambase at the UCI Machine Learning Repository (Hopkins, Reeber, Forman, Suermondt)",
    "adult.data": "Adult at the UCI Machine Learning Repository (Kohavi, Becker)",
    "german.csv": "Statlog German Credit at the UCI Machine Learning Repository (Hofmann), comma-separated",
    "SMSSpamCollection.tsv": "SMS Spam Collection at the UCI Machine Learning Repository (Almeida et al.)",
    "pima.csv": "Pima Indians Diabetes (NIDDK, Sigillito), with no header and the label last",
    "shuttle.csv": "Statlog's Shuttle in the R package mlbench, written as CSV",
    "golub_leukemia.csv": "the leukemia data of Golub et al. 1999, one row a patient, the label first",
    "mnist.npz": "MNIST (LeCun, Cortes, Burges), saved as X_train, y_train, X_test and y_test",
    "newsgroups_counts.npz": "20 Newsgroups (Lang), as CSR counts of the words found in two or more posts",
    "newsgroups_labels.txt": "20 Newsgroups (Lang), the group of each post on a line",
    "SAheart.csv": "the data sets of The Elements of Statistical Learning (Hastie, Tibshirani, Friedman)",
    "ucla_binary.csv": "the logit regression example of UCLA's statistical consulting group",
    "endometrial.csv": "endometrial in the R package brglm2 (Heinze, Schemper), written as CSV",
    "wells_data.csv": "wells_data in posteriordb (Gelman, Hill), written as CSV",
    "published_fits.json": "the fits printed by R's glm, brglm2, logistf and posteriordb for these tables",
}
ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country"),
]


class MissingData(FileNotFoundError):
    """A public data file is not on this machine."""


def _path(name: str) -> Path:
    folder = os.environ.get("JAXLOGREG_DATA")
    if not folder or not Path(folder, name).is_file():
        fault = f"{folder} has no {name}" if folder else "JAXLOGREG_DATA is not set"
        raise MissingData(
            f"{fault}. Set JAXLOGREG_DATA to a folder that holds {name}, which comes from {SOURCES[name]}."
        )
    return Path(folder, name)


def _encoded(X: pd.DataFrame, y: pd.Series, drop_first: bool = True) -> tuple[np.ndarray, np.ndarray]:
    indicators = pd.get_dummies(X, drop_first=drop_first)
    return np.array(indicators, dtype=float, order="C"), np.unique(y, return_inverse=True)[1]


def _label_last(name: str, header: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(_path(name), header=header)
    return _encoded(table.iloc[:, :-1], table.iloc[:, -1])


def spambase() -> tuple[np.ndarray, np.ndarray]:
    """4,601 x 57 on raw scales; 1 is spam."""
    return _label_last("spambase.data")


def adult_frame() -> tuple[pd.DataFrame, pd.Series]:
    """32,561 x 14 with string columns, and the labels "<=50K" and ">50K"."""
    table = pd.read_csv(_path("adult.data"), names=[*ADULT_COLUMNS, "income"], skipinitialspace=True)
    return table[ADULT_COLUMNS], table["income"]


def adult(drop_first: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """32,561 x 100 (108 with every level), one-hot on raw scales; 1 is an income over 50K."""
    return _encoded(*adult_frame(), drop_first)


def pima() -> tuple[np.ndarray, np.ndarray]:
    """768 x 8; 1 is diabetes."""
    return _label_last("pima.csv")


def german() -> tuple[np.ndarray, np.ndarray]:
    """1,000 x 48, one-hot with first levels dropped; 1 is a bad credit risk."""
    return _label_last("german.csv")


def shuttle() -> tuple[np.ndarray, np.ndarray]:
    """58,000 x 9; seven classes, numbered in the order of their names."""
    return _label_last("shuttle.csv", header=0)


def golub() -> tuple[np.ndarray, np.ndarray]:
    """72 x 7,129 gene expressions on raw scales; 0 is ALL and 1 is AML."""
    table = pd.read_csv(_path("golub_leukemia.csv"))
    return _encoded(table.iloc[:, 1:], table["label"])


def endometrial_frame() -> tuple[pd.DataFrame, pd.Series]:
    """79 x 3, of which NV separates; 1 is a high grade."""
    table = pd.read_csv(_path("endometrial.csv"))
    return table[["NV", "PI", "EH"]], table["HG"]


def mnist(split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """60,000 ("train") or 10,000 ("test") x 784 pixels in [0, 1]; ten digits."""
    with np.load(_path("mnist.npz")) as arrays:
        return arrays[f"X_{split}"].reshape(-1, 784) / 255, arrays[f"y_{split}"].astype(int)


def newsgroups() -> tuple[sparse.csr_array, np.ndarray]:
    """19,997 x 74,577 sublinear tf-idf; 1 is a comp or sci group."""
    counts = sparse.load_npz(_path("newsgroups_counts.npz")).astype(float)
    groups = _path("newsgroups_labels.txt").read_text().split()
    X = sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts))
    return X, np.array([group.startswith(("comp.", "sci.")) for group in groups], dtype=int)


def sms() -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Word counts of 5,574 messages, their labels (1 is spam) and the word of each column."""
    table = pd.read_table(
        _path("SMSSpamCollection.tsv"), names=["label", "text"], quoting=csv.QUOTE_NONE, na_filter=False
    )
    words = CountVectorizer(dtype=np.float64)
    counts = sparse.csr_array(words.fit_transform(table["text"]))
    return counts, np.array(table["label"] == "spam", dtype=int), words.get_feature_names_out()


def published(name: str) -> tuple[np.ndarray, np.ndarray, dict]:
    """X, y and the published fit, whose "terms" name the intercept and then the columns of X.

    ``name`` is "ucla_binary", "SAheart", "pima", "endometrial_firth" or "wells_posterior".
    """
    entry = json.loads(_path("published_fits.json").read_text())[name]
    if name == "pima":
        return *pima(), entry
    table = pd.read_csv(_path(entry["file"]), dtype={"rank": str})
    terms = pd.get_dummies(table, prefix_sep="")
    if name == "wells_posterior":
        terms["dist/100"] = table["dist"] / 100
    return *_encoded(terms[entry["terms"][1:]], table[entry["response"]]), entry


def breast_cancer() -> tuple[np.ndarray, np.ndarray]:
    """569 x 30 on raw scales, as scikit-learn ships it; 1 is benign."""
    return load_breast_cancer(return_X_y=True)


def correlated_normal(rng: np.random.Generator, n: int, d: int, correlation: float) -> np.ndarray:
    """Standard normal columns, each correlated with its neighbour."""
    noise = rng.standard_normal((n, d))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def tall(n: int = 200_000, d: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns correlated 0.8, and labels from a logistic model whose logits have spread 2."""
    rng = np.random.default_rng(seed)
    X = correlated_normal(rng, n, d, 0.8)
    logits = X @ rng.standard_normal(d)
    return X, (rng.random(n) < special.expit(2 * logits / logits.std())).astype(int)


def standardized(X: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and standard deviation 1; a constant column becomes 0."""
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)
