"""scikit-learn, SciPy and einops, run unchanged on tensors and compared with their NumPy results.

`test_clients.py` runs these. By hand: SCIPY_ARRAY_API=1 pytest tests/clients.py
"""

import einops
import einops.array_api
import numpy as np
import pytest
import sklearn
from scipy import cluster, fft, integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from sklearn import (
    decomposition,
    discriminant_analysis,
    kernel_approximation,
    linear_model,
    metrics,
    mixture,
    model_selection,
    naive_bayes,
    pipeline,
    preprocessing,
)

import mpsarray as mp

RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.arange(60) % 3)
X = RNG.normal(size=(60, 4)) * [3, 2, 1, 0.5] + 2 * LABELS[:, None]
Y = X @ [1, -2, 3, 0.5] + RNG.normal(size=60)
SCORES = special.softmax(RNG.normal(size=(60, 3)) + np.eye(3)[LABELS], axis=1)
IMAGES = RNG.normal(size=(2, 3, 4, 6))

precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


def check(program, arrays, dtype):
    """`program` gives tensors, or numbers, with the values that it gives for NumPy's arrays."""
    arrays = [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]
    got, wanted = program(*map(mp.tensor, arrays)), program(*[a.copy() for a in arrays])
    pairs = zip(got, wanted, strict=True) if isinstance(wanted, tuple | list) else [(got, wanted)]
    for ours, theirs in pairs:
        if np.ndim(theirs):
            assert isinstance(ours, mp.Tensor)
            assert ours.device == mp.get_default_device()
        bound = (1e-4 if dtype == "float32" else 1e-9) * np.abs(theirs).max()
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=bound)


def each(table):
    return pytest.mark.parametrize("program", table.values(), ids=table)


@pytest.fixture
def dispatching():
    with sklearn.config_context(array_api_dispatch=True):
        yield


def transformed(model):
    return lambda x, y, labels: sklearn.clone(model).fit(x, labels).transform(x)


def regressed(model):
    return lambda x, y, labels: (
        (fit := sklearn.clone(model).fit(x, y)).predict(x),
        fit.score(x, y),
    )


def classified(model, method="predict_proba"):
    def program(x, y, labels):
        fit = sklearn.clone(model).fit(x, labels)
        return fit.predict(x), getattr(fit, method)(x)

    return program


SCALED_RIDGE = pipeline.make_pipeline(
    preprocessing.StandardScaler(), linear_model.Ridge(solver="svd")
)
ESTIMATORS = {
    "PCA": transformed(decomposition.PCA(2, svd_solver="full")),
    "PCA by eigh": transformed(decomposition.PCA(2, svd_solver="covariance_eigh", whiten=True)),
    "PCA at random": transformed(
        decomposition.PCA(
            2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
        )
    ),
    "StandardScaler": transformed(preprocessing.StandardScaler()),
    "MinMaxScaler": transformed(preprocessing.MinMaxScaler(clip=True)),
    "MaxAbsScaler": transformed(preprocessing.MaxAbsScaler()),
    "Normalizer": transformed(preprocessing.Normalizer()),
    "Binarizer": transformed(preprocessing.Binarizer()),
    "PolynomialFeatures": transformed(preprocessing.PolynomialFeatures()),
    "Nystroem": transformed(kernel_approximation.Nystroem(n_components=5, random_state=0)),
    "LabelEncoder": lambda x, y, labels: preprocessing.LabelEncoder().fit_transform(labels * 7),
    "Ridge": regressed(linear_model.Ridge(solver="svd")),
    "RidgeCV": regressed(linear_model.RidgeCV()),
    "pipeline": regressed(SCALED_RIDGE),
    "RidgeClassifier": classified(linear_model.RidgeClassifier(solver="svd"), "decision_function"),
    "LogisticRegression": classified(linear_model.LogisticRegression(tol=1e-2)),
    "LinearDiscriminantAnalysis": classified(discriminant_analysis.LinearDiscriminantAnalysis()),
    "GaussianNB": classified(naive_bayes.GaussianNB()),
    "GaussianMixture": classified(mixture.GaussianMixture(2, init_params="random", random_state=0)),
    "train_test_split": lambda *arrays: model_selection.train_test_split(*arrays, random_state=0),
    "cross_val_predict": lambda x, y, labels: model_selection.cross_val_predict(SCALED_RIDGE, x, y),
    "GridSearchCV": regressed(
        model_selection.GridSearchCV(SCALED_RIDGE, {"ridge__alpha": [0.1, 10]}, cv=2)
    ),
}


@precisions
@each(ESTIMATORS)
def test_scikit_learn_estimators(backend, dispatching, program, dtype):
    check(program, (X, Y, LABELS), dtype)


METRICS = {
    "accuracy": lambda x, p, labels: metrics.accuracy_score(
        labels, p.argmax(1), sample_weight=p[:, 0]
    ),
    "f1": lambda x, p, labels: metrics.f1_score(labels, p.argmax(1), average=None),
    "confusion": lambda x, p, labels: metrics.confusion_matrix(labels, p.argmax(1)),
    "log_loss": lambda x, p, labels: metrics.log_loss(labels, p),
    "roc_curve": lambda x, p, labels: metrics.roc_curve(labels, p[:, 1], pos_label=1)[:2],
    "r2": lambda x, p, labels: metrics.r2_score(x[:, :2], x[:, 2:], multioutput="raw_values"),
    "squared error": lambda x, p, labels: metrics.mean_squared_error(x[:, 0], x[:, 1]),
    "median error": lambda x, p, labels: metrics.median_absolute_error(x[:, 0], x[:, 1]),
    "cosine": lambda x, p, labels: metrics.pairwise.cosine_similarity(x),
    "euclidean": lambda x, p, labels: metrics.pairwise.euclidean_distances(x[:9], x[9:]),
    "rbf": lambda x, p, labels: metrics.pairwise.rbf_kernel(x[:9], x[9:]),
}


@precisions
@each(METRICS)
def test_scikit_learn_metrics(backend, dispatching, program, dtype):
    check(program, (X, SCORES, LABELS), dtype)


SCIPY = {
    "fft": lambda x, y: (fft.fft(x, axis=0), fft.irfftn(fft.rfftn(x)), fft.fftshift(y)),
    "dct": lambda x, y: fft.dct(x),
    "softmax": lambda x, y: (special.softmax(x, axis=1), special.logsumexp(x, axis=0)),
    "special": lambda x, y: (special.erf(x), special.expit(x), special.xlogy(x, x * x)),
    "zscore": lambda x, y: stats.zscore(x),
    "moments": lambda x, y: (stats.skew(x), stats.kurtosis(x), stats.sem(x), stats.gmean(x * x)),
    "entropy": lambda x, y: stats.entropy(x * x),
    "ttest": lambda x, y: tuple(stats.ttest_ind(x[:30], x[30:])),
    "pearsonr": lambda x, y: tuple(stats.pearsonr(x[:9, 0], y[:9])),
    "rankdata": lambda x, y: stats.rankdata(x, axis=0),
    "quantile": lambda x, y: stats.quantile(x, 0.3),
    "fftconvolve": lambda x, y: signal.fftconvolve(y, x[:5, 0]),
    "hilbert": lambda x, y: signal.hilbert(y),
    "resample": lambda x, y: signal.resample(x, 25),
    "integrate": lambda x, y: (integrate.trapezoid(x), integrate.cumulative_trapezoid(y)),
    "whiten": lambda x, y: cluster.vq.whiten(x),
    "Rotation": lambda x, y: Rotation.from_quat(x).as_matrix(),
}


@precisions
@each(SCIPY)
def test_scipy(backend, program, dtype):
    check(program, (X, Y), dtype)


EINOPS = {
    "rearrange": lambda e, x: e.rearrange(x, "b c (h p) w -> b (w h) (p c)", p=2),
    "stack": lambda e, x: e.rearrange([x, -x], "n b c h w -> b (n c) h w"),
    "repeat": lambda e, x: e.repeat(x, "b c h w -> b c (h 2) w n", n=3),
    "reduce": lambda e, x: [
        e.reduce(x, "b c (h 2) w -> h b", how) for how in ("min", "max", "sum", "mean", "prod")
    ],
    "pack": lambda e, x: e.unpack(*e.pack([x, x[:, 0]], "b * w"), "b * w"),
}


@pytest.mark.parametrize("module", [einops, einops.array_api], ids=["plain", "array_api"])
@each(EINOPS)
def test_einops(backend, module, program):
    check(lambda x: program(module, x), [IMAGES], "float32")


def test_einops_einsum_and_gradients(backend):
    check(lambda x: einops.einsum(x, x, "b c h w, b d h w -> c d"), [IMAGES], "float32")
    x = mp.ones(2, 3, requires_grad=True)
    einops.reduce(einops.repeat(x, "a b -> b a 4"), "b a 4 ->", "sum").backward()
    assert x.grad.tolist() == [[4.0] * 3] * 2
