"""The saved format: for each kind of record, a stable tag and its canonical parameters.

Tags and parameter names belong to the format, and docs/format.md lists them. Classes and their
attributes may be renamed freely, and their caches are never saved.
"""

from typing import Any, NamedTuple

import numpy as np

from fboost.boosting.rounds import Round
from fboost.core import (
    Circle,
    CorrCholesky,
    CorrMatrix,
    Interval,
    Layout,
    LowerCholesky,
    Ordered,
    PositiveDefinite,
    PositiveOrdered,
    Record,
    Simplex,
    Site,
    ZeroSum,
    is_array,
    map_arrays,
)
from fboost.densities.boosted import BoostedDensity
from fboost.densities.classifiers import Perceptrons, UserClassifiers
from fboost.densities.external import ExternalDensity
from fboost.densities.gaussian import Gaussian, GaussianMixture, LinearGaussian
from fboost.densities.local_scales import LocalScales, ScaledSurrogate
from fboost.densities.made import MADE
from fboost.densities.mixture import Mixture
from fboost.densities.regression import MixtureRegression
from fboost.densities.student import Contamination, StudentT
from fboost.densities.surrogate import PowerTails, Surrogate
from fboost.densities.taught import TaughtDensity
from fboost.densities.transformed import Boxed, Constrained, Standardised, Truncated, Vague, Warped
from fboost.fits.batch import Batch
from fboost.fits.extent import Extent
from fboost.fits.family import ConditionalDensity, Family
from fboost.fits.fit import Fit
from fboost.fits.report import Report
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.matrices import (
    CorrCholeskyTransform,
    CorrMatrixTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
)
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.scalars import IntervalTransform, RealTransform
from fboost.transforms.sinh_arcsinh import SinhArcsinh
from fboost.transforms.splines import Knees, Spline
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Whitening
from fboost.transforms.vectors import (
    OrderedTransform,
    PositiveOrderedTransform,
    SimplexTransform,
    ZeroSumTransform,
)


class Kind(NamedTuple):
    record: type[Record]
    attributes: dict[str, str]  # by the name of each saved parameter


def _kind(record: type[Record], *same: str, **renamed: str) -> Kind:
    return Kind(record, dict(zip(same, same, strict=True)) | renamed)


_VECTOR = "constraint", "scale", "centre"
_SPLINE = "dim", "columns", "knots", "images", "log_slopes"

# fmt: off
SCHEMA = {
    "fit": _kind(
        Fit, "layout", "preconditioner", "site_preconditioners", "density", "has_rounds", "report",
        "needs_float64", "absorbed", "extent",
    ),
    "batch": _kind(Batch, "members"),
    "family": _kind(
        Family, "layout", "contexts", "preconditioner", "density", "report", "needs_float64"
    ),
    "conditional": _kind(ConditionalDensity, "selector", "centre", "scale", "limits", "joint"),
    "extent": _kind(Extent, "ranges", "floor"),
    "report": _kind(
        Report, "base", "rounds", "stopped", "log_z", "log_z_se", "acceptance_rate",
        "model_evaluations", "notes", "score", "score_se", "told_apart", "kl", "excess_mass",
        "log_evidence", "log_evidence_se",
    ),
    "round": _kind(Round, "alpha", "gain", "gain_se", "mu_p", "nu_q", "c_star", "ess", "kl"),
    "layout": _kind(Layout, "sites"),
    "site": _kind(Site, "name", "shape", "constraints"),
    "preconditioner": _kind(Preconditioner, "support", "warps", "whitening", "shape"),

    "interval": _kind(Interval, "low", "high"),
    "circle": _kind(Circle, "low", "high"),
    "simplex": _kind(Simplex, "shape"),
    "ordered": _kind(Ordered, "shape"),
    "positive_ordered": _kind(PositiveOrdered, "shape"),
    "zero_sum": _kind(ZeroSum, "shape"),
    "corr_cholesky": _kind(CorrCholesky, "shape"),
    "corr_matrix": _kind(CorrMatrix, "shape"),
    "lower_cholesky": _kind(LowerCholesky, "shape"),
    "positive_definite": _kind(PositiveDefinite, "shape"),

    "support_transform": _kind(SupportTransform, "blocks", "warps"),
    "real_transform": _kind(RealTransform, "scale", "centre"),
    "interval_transform": _kind(
        IntervalTransform, "scale", "centre", "limits", "bounds", "units", "periods", "knees",
        least_gaps="rims",
    ),
    "simplex_transform": _kind(SimplexTransform, *_VECTOR),
    "ordered_transform": _kind(OrderedTransform, *_VECTOR),
    "positive_ordered_transform": _kind(PositiveOrderedTransform, *_VECTOR),
    "zero_sum_transform": _kind(ZeroSumTransform, *_VECTOR),
    "corr_cholesky_transform": _kind(CorrCholeskyTransform, *_VECTOR),
    "corr_matrix_transform": _kind(CorrMatrixTransform, *_VECTOR),
    "lower_cholesky_transform": _kind(LowerCholeskyTransform, *_VECTOR),
    "positive_definite_transform": _kind(PositiveDefiniteTransform, *_VECTOR),
    "whitening": _kind(Whitening, matrix="whitener"),
    "sparse_autoregressive": _kind(
        SparseAutoregressive, "order", "lowest", "highest", "linear", "bias", "slopes", "offsets",
        "weights", "keeps_order", min_log_precision="widest", max_log_precision="narrowest",
    ),
    "sinh_arcsinh": _kind(SinhArcsinh, "slope", "offset", "power", "skew"),
    "spline": _kind(Spline, *_SPLINE),
    "knees": _kind(Knees, *_SPLINE),

    "gaussian": _kind(Gaussian, "mean", "root", "tails"),
    "gaussian_mixture": _kind(GaussianMixture, "log_weights", "means", "roots", "tails"),
    "linear_gaussian": _kind(LinearGaussian, "inner", "columns", "regression", "residual"),
    "mixture_regression": _kind(MixtureRegression, "joint", "given", "tails"),
    "contamination": _kind(Contamination, "shares", "widths", "degrees", "dim"),
    "student_t": _kind(StudentT, "mean", "scale", "heavy", "degrees"),
    "made": _kind(
        MADE, "whitener", "reach", "limits", "log_scale_limit", "first_weight", "first_bias",
        "second_weight", "second_bias", "head_weight", "head_bias", "skip_weight", "tails", "given",
        "first_shape",
    ),
    "mixture": _kind(Mixture, "parts", "log_weights"),
    "warped": _kind(Warped, "warps", "inner"),
    "constrained": _kind(Constrained, "support", "inner"),
    "vague": _kind(Vague, "support", "inner"),
    "standardised": _kind(Standardised, "support", "outer"),
    "truncated": _kind(Truncated, "support", "whole", "log_mass"),
    "boxed": _kind(Boxed, "inner", "box", "log_mass"),
    "external": _kind(ExternalDensity, "source", "probes", "probe_log_probs"),
    "boosted": _kind(
        BoostedDensity, "base", "radial", "classifiers", "alphas", "envelope", "ceiling",
        "sharpness", "log_z",
    ),
    "perceptrons": _kind(
        Perceptrons, "bound", "frequencies", "phases", "weights", "biases", "activation"
    ),
    "external_classifiers": _kind(UserClassifiers, "bound", "source", "parameters"),
    "taught": _kind(
        TaughtDensity, "base", "surrogate", "bound", "alphas", "envelope", "ceiling", "is_capped",
        "sharpness", "log_z",
    ),
    "surrogate": _kind(
        Surrogate, "tails", "whitener", "offset", "first_weight", "first_bias", "second_weight",
        "second_bias", "head_weight", "head_bias", "linear", "limits", "box", "stiffness",
    ),
    "scaled_surrogate": _kind(ScaledSurrogate, "scales", "network"),
    "local_scales": _kind(
        LocalScales, "normals", "origins", "precisions", "exponents", "others", "scales", "knots",
        "weights", "sharpness",
    ),
    "power_tails": _kind(PowerTails, "slopes", "offsets", "shifts", "powers"),
}
# fmt: on
_TAGS = {kind.record: tag for tag, kind in SCHEMA.items()}


def encode(node: Any) -> Any:
    """A record in NumPy as dicts and lists, whose leaves are plain values, arrays and externals."""
    if isinstance(node, Record):
        pairs = SCHEMA[tag := _TAGS[type(node)]].attributes.items()
        return {"kind": tag} | {name: encode(getattr(node, own)) for name, own in pairs}
    return list(map(encode, node)) if isinstance(node, tuple) else node


def decode(node: Any) -> Any:
    """The inverse. Caches are computed in float64, whatever the parameters' precision."""
    if isinstance(node, dict):
        record, attributes = SCHEMA[node["kind"]]
        return record.from_parameters(**{own: decode(node[at]) for at, own in attributes.items()})
    if is_array(node):
        return np.asarray(node, float if node.dtype.kind == "f" else None)
    return tuple(map(decode, node)) if isinstance(node, list) else node


def as_saved[Tree](fit: Tree, dtype: Any) -> Tree:
    """What `load` gives of a fit that was saved in this float type, to the last bit."""
    return decode(encode(map_arrays(fit, lambda array: np.asarray(array, dtype))))
