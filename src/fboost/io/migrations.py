"""From each older format to the next, on the tree of a file with its arrays in place.

A migration is as fixed as the format that it reads, so it uses nothing from the rest of fboost.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Node = dict[str, Any]


def _from_1(tree: Any) -> Any:
    """Format 2 only added kinds of record."""
    return tree


def _from_2(tree: Any) -> Any:
    """It had the names of classes and of all their fields, and none of the constants."""
    if isinstance(tree, list):
        return list(map(_from_2, tree))
    if not isinstance(tree, dict):
        return tree
    fields = {name: _from_2(item) for name, item in tree["fields"].items()}
    kind, more = _KINDS_OF_2[tree["record"]]
    return fields | {"kind": kind} | more(fields)


def _fit(old: Node) -> Node:
    density = old["density"]
    boosted = density["kind"] == "constrained" and density["inner"]["kind"] == "boosted"
    return {
        "preconditioner": old["frame"],
        "site_preconditioners": old["site_frames"],
        "has_rounds": boosted and bool(old["report"]["rounds"]),
        "absorbed": "",
        "extent": None,
    }


def _report(_: Node) -> Node:
    unknown = "score", "score_se", "told_apart", "kl", "log_evidence", "log_evidence_se"
    return dict.fromkeys(unknown) | {"excess_mass": 0.0}


def _constraint(kind: str, size: int) -> Node:
    shape = [math.isqrt(size)] * 2 if kind == "corr_cholesky" else [size]
    return {"kind": "circle" if kind == "periodic" else kind, "shape": shape}


def _vectors(kind: str) -> tuple[str, Callable[[Node], Node]]:
    return f"{kind}_transform", lambda old: {
        "constraint": _constraint(kind, old["anchor"].shape[1])
    }


def _intervals(old: Node) -> Node:
    bounds = np.where(old["signs"] == 0, [[[-np.inf]], [[np.inf]]], old["edges"])
    return {"limits": old["support"], "bounds": bounds, "least_gaps": old["rims"]}


def _gaussian_mixture(old: Node) -> Node:
    """From the caches, which gave its log_prob and were rounded apart from the parameters."""
    count, dim = old["means"].shape
    roots = np.linalg.inv(old["whiteners"].astype(float).reshape(dim, count, dim).swapaxes(0, 1))
    means = -np.einsum("kij,jk->ki", roots, old["offsets"].reshape(dim, count))
    return {"means": means, "roots": np.tril(roots) * math.sqrt(0.5), "tails": None}


def _renamed(**names: str) -> Callable[[Node], Node]:
    return lambda old: {new: old[name] for new, name in names.items()}


_KINDS_OF_2: dict[str, tuple[str, Callable[[Node], Node]]] = {
    "Fit": ("fit", _fit),
    "Report": ("report", _report),
    "Round": ("round", lambda _: {"kl": None}),
    "Layout": ("layout", _renamed()),
    "Site": ("site", _renamed(constraints="regions")),
    "Region": ("", lambda old: _constraint(old["kind"], old["size"])),
    "Frame": (
        "preconditioner",
        lambda old: {
            "support": old["chart"],
            "warps": [],
            "whitening": {"kind": "whitening", "matrix": old["whitener"]},
        },
    ),
    "Chart": ("support_transform", lambda _: {"warps": []}),
    "Reals": ("real_transform", _renamed()),
    "Scalars": ("interval_transform", _intervals),
    "Simplexes": _vectors("simplex"),
    "Ordered": _vectors("ordered"),
    "PositiveOrdered": _vectors("positive_ordered"),
    "CorrCholeskys": _vectors("corr_cholesky"),
    "Bend": (
        "sparse_autoregressive",
        lambda old: {
            "order": old["permutation"].argmax(1),
            "keeps_order": False,
            "min_log_precision": old["widest"],
            "max_log_precision": old["narrowest"],
        },
    ),
    "Skew": ("sinh_arcsinh", _renamed(skew="lean")),
    "Gaussian": (
        "gaussian",
        lambda old: {"root": np.linalg.inv(old["whitener"].astype(float)), "tails": None},
    ),
    "GaussianMixture": ("gaussian_mixture", _gaussian_mixture),
    "Tails": ("student_t", lambda _: {"degrees": 3}),
    "Autoregressive": (
        "made",
        lambda _: {"log_scale_limit": 15.0, "tails": None, "given": 0, "first_shape": None},
    ),
    "Mixture": ("mixture", _renamed()),
    "Warped": ("warped", _renamed()),
    "Constrained": ("constrained", _renamed(support="chart")),
    "Standardised": ("standardised", _renamed(support="chart")),
    "Truncated": ("truncated", _renamed(support="chart")),
    "Foreign": ("external", _renamed()),
    "Boosted": ("boosted", lambda _: {"sharpness": 3.0}),
    "Perceptrons": ("perceptrons", _renamed()),
    "UserClassifiers": ("external_classifiers", _renamed()),
}

MIGRATIONS = {1: _from_1, 2: _from_2}
"""By the version that each reads."""
