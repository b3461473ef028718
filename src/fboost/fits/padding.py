"""Giving fits one structure, by parts that do nothing, so that one program evaluates them all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fboost.core import HUGE, Array, Constant, Record, is_array
from fboost.densities.boosted import BoostedDensity
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.densities.mixture import Mixture
from fboost.densities.student import Contamination
from fboost.densities.transformed import Warped
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.scalars import NO_KNEE
from fboost.transforms.sinh_arcsinh import SinhArcsinh
from fboost.transforms.splines import Spline
from fboost.transforms.transform import Transform, Warps

_PADDED_FIELDS = "warps", "knees", "proposals_per_draw"


def outline(node: Any, exact: bool = False) -> Any:
    """What must be the same in trees that can be padded to one structure."""
    if isinstance(node, tuple):
        return tuple(outline(item, exact) for item in node)
    if not isinstance(node, Record) or isinstance(node, Constant):
        return np.shape(cast(Any, node)) if is_array(node) else node
    # A classifier reads by-products of its base, so that must stay as it is.
    if exact or isinstance(node, BoostedDensity):
        return type(node), outline(tuple(node.items().values()), True)
    if isinstance(node, Warped):
        return outline(node.inner)
    if isinstance(node, Mixture) and len(kinds := set(map(outline, node.parts))) == 1:
        (kind,) = kinds
        if (
            kind[0] is GaussianMixture
        ):  # which costs so little that the others can be given one more
            return kind
    items = {name: item for name, item in node.items().items() if name not in _PADDED_FIELDS}
    if isinstance(node, Density) and (
        items.get("tails") is None or len(items["tails"].widths) == 1
    ):
        items.pop("tails", None)
    if isinstance(node, Gaussian | GaussianMixture):
        return GaussianMixture, node.dim, outline(items.get("tails"))
    return type(node), outline(tuple(items.values()))


def padded(nodes: Sequence[Any]) -> Sequence[Any]:
    """Trees of one outline, each with the density or the map that it had."""
    if any(isinstance(_unwarped(node), Mixture) for node in nodes):
        nodes = _with_parts(nodes)
    first = nodes[0]
    if any(isinstance(node, Warped) for node in nodes):
        pairs = [(one.warps, one.inner) if isinstance(one, Warped) else ((), one) for one in nodes]
        chains, inners = zip(*pairs, strict=True)
        return list(map(Warped, _chains(chains, first.dim), padded(inners), strict=True))
    if isinstance(first, tuple):
        return list(zip(*map(padded, zip(*nodes, strict=True)), strict=True)) or nodes
    if not isinstance(first, Record) or isinstance(first, Constant | BoostedDensity):
        return nodes
    if isinstance(first, Gaussian | GaussianMixture):
        nodes = _mixtures(nodes)
    fields = (
        _field(name, [getattr(node, name) for node in nodes], first) for name in nodes[0].items()
    )
    return list(map(type(nodes[0]), *fields, strict=True))


def _unwarped(node: Any) -> Any:
    return _unwarped(node.inner) if isinstance(node, Warped) else node


def _with_parts(nodes: Sequence[Any]) -> list[Any]:
    """As mixtures of as many parts, perhaps under warps."""
    most = max(len(getattr(_unwarped(node), "parts", ())) for node in nodes)

    def mixture(node: Any) -> Density:
        if not isinstance(_unwarped(node), Mixture):
            node = Mixture((node,), np.zeros(1))
        if isinstance(node, Warped):
            return replace(node, inner=mixture(node.inner))
        order = np.arange(len(node.parts))
        if len(set(map(outline, node.parts))) == 1:  # warped parts first, so that few need warps
            order = np.argsort([not isinstance(part, Warped) for part in node.parts], kind="stable")
        parts, more = tuple(node.parts[at] for at in order), most - len(order)
        log_weights = np.append(node.log_weights[order], [-HUGE] * more)
        return Mixture(parts + (_unwarped(parts[0]),) * more, log_weights)

    return list(map(mixture, nodes))


def _field(name: str, items: Sequence[Any], owner: Any) -> Sequence[Any]:
    some: Any = next((item for item in items if item is not None), None)
    if name == "warps":
        return _chains(items, getattr(owner, "support", owner).dim)
    if name == "proposals_per_draw":
        return [max(items)] * len(items)
    if name == "knees" and some is not None:
        return [np.full_like(some, NO_KNEE) if item is None else item for item in items]
    if isinstance(some, Contamination):
        none = Contamination.of(0 * some.shares[1:, :, 0], some.widths, some.dim)
        return [item or none for item in items]
    return padded(items)


def _mixtures(nodes: Sequence[Gaussian | GaussianMixture]) -> list[GaussianMixture]:
    def parameters(one: Gaussian | GaussianMixture) -> tuple[Array, Array, Array]:
        if isinstance(one, Gaussian):
            return np.zeros(1), one.mean[None], one.root.T[None]
        return one.log_weights, one.means, one.roots

    every = list(map(parameters, nodes))
    places, made = np.arange(max(len(own[0]) for own in every)), []
    for (log_weights, means, roots), node in zip(every, nodes, strict=True):
        at = places.clip(max=len(means) - 1)
        log_weights = np.where(at == places, log_weights[at], -HUGE)
        made.append(GaussianMixture.from_parameters(log_weights, means[at], roots[at], node.tails))
    return made


def _kind(warp: Transform) -> tuple[type, bool]:
    return Spline if isinstance(warp, Spline) else type(warp), getattr(warp, "keeps_order", False)


def _chains(chains: Sequence[Warps], dim: int) -> list[Warps]:
    """Within one sequence of kinds, in which each finds its own in order."""
    kinds: list[tuple[type, bool]] = []
    for chain in sorted(chains, key=len, reverse=True):
        place = 0
        for kind in map(_kind, chain):
            if kind not in kinds[place:]:
                kinds.insert(place, kind)
            place = kinds.index(kind, place) + 1
    left, steps = list(map(list, chains)), []
    for kind in kinds:
        found = [own.pop(0) if own and _kind(own[0]) == kind else None for own in left]
        steps.append(_PADDINGS[kind[0]](found, dim))
    return list(zip(*steps, strict=True)) or list(chains)


def _splines(warps: Sequence[Spline | None], dim: int) -> list[Transform]:
    def maps(one: Spline) -> dict[int, Array]:
        tables = np.stack([one.knots, one.images, one.log_slopes], axis=1)
        return dict(zip(one.columns.tolist(), tables, strict=True))

    every = [maps(one) if one else {} for one in warps]
    size = max(one.knots.shape[1] for one in warps if one)
    identity, columns = np.zeros((3, 1)), sorted(set().union(*every))
    return [
        Spline.through({at: own.get(at, identity) for at in columns}, dim, size) for own in every
    ]


def _sinh_arcsinhs(warps: Sequence[SinhArcsinh | None], dim: int) -> list[Transform]:
    zeros, ones = np.zeros((dim, 1)), np.ones((dim, 1))
    return [one or SinhArcsinh.from_parameters(ones, zeros, ones, zeros) for one in warps]


def _autoregressions(warps: Sequence[SparseAutoregressive | None], dim: int) -> list[Transform]:
    some = [one for one in warps if one]
    terms, most = max(one.weights.shape[1] for one in some), max(one.most_terms for one in some)
    zeros = {
        name: 0 * getattr(some[0], name)
        for name in ("linear", "bias", "weights", "widest", "narrowest")
    }
    identity = replace(some[0], permutation=np.eye(dim), **zeros)

    def with_terms(one: SparseAutoregressive) -> Transform:
        more = (0, 0), (0, terms - one.weights.shape[1])
        slopes, offsets = (
            np.pad(x.reshape(2, -1, x.shape[1]), (*more, (0, 0))).reshape(2 * terms, -1)
            for x in (one.slopes, one.offsets)
        )
        weights = np.pad(one.weights, more)
        return replace(one, slopes=slopes, offsets=offsets, weights=weights, most_terms=most)

    return [with_terms(one or identity) for one in warps]


_PADDINGS: dict[type, Any] = {
    Spline: _splines,
    SinhArcsinh: _sinh_arcsinhs,
    SparseAutoregressive: _autoregressions,
}
