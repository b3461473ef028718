"""Fitting a sparse autoregression: each column's location and scale, on the columns before it."""

from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from fboost.core import TINY, Array, Sample, least_squares, select_terms
from fboost.training import basis, residuals
from fboost.training.basis import CONSTANT, Basis, Term
from fboost.transforms.autoregressive import SparseAutoregressive

# Of a column's likeliest parents, those whose curves, and whose hinges, it tries. Candidates grow
# with the square of each, and these make about 150.
_CURVED, _HINGED = 8, 4
_MAX_TERMS, _MAX_CURVES = 48, 10  # for one column; curves are paid for at every evaluation
# As chi-squared statistics. A curve is one of many more candidates, and costs more to evaluate.
_LINE_PENALTY, _CURVE_PENALTY = 8.0, 16.0
_LEAST_GAIN = 3e-4  # nats a row, or very many rows would buy terms that no user could notice
_MAX_LEVERAGE = 0.2  # of a term's square in one row, so that at least five rows stand behind it
_MAX_LOG_PRECISION = 15.0  # scales of 1e-7 to 1e7, which is all that float32 resolves


class _Regression(NamedTuple):
    terms: list[Term]
    coefficients: Array
    fitted: Array


class AutoregressionFitter:
    def __init__(self, sample: Sample, sweeps: int) -> None:
        """Each sweep chooses a column's terms anew, and all but the first try products too."""
        self._sweeps = sweeps
        self._sample, self._shares, self._basis = sample, sample.shares, Basis(sample)
        # Far rows start with little say. They regain it if the near ones predict them.
        self._first_weights = self._shares / (1 + np.abs(sample.rows).max(1) / 5.0) ** 4
        self._size = min(sample.effective_size, _CURVE_PENALTY / (2 * _LEAST_GAIN))
        self._probes = np.stack([self._probe(column) for column in range(sample.dim)])

    def fit(
        self, order: Array, always: bool = False, parents: int | None = None
    ) -> SparseAutoregressive | None:
        """None if no column depends on another, unless one is `always` wanted.

        With a number of `parents`, only so many first columns of the order can be those.
        """
        found = self._unchanged(given := self._sample.given)
        found += [
            self._fit_column(order[at], order[:at][:parents]) for at in range(given, len(order))
        ]
        if not always and all(len(part.terms) == 1 for parts in found for part in parts):
            return None
        return _assemble(self._basis, order, found)

    def fit_on_first(self, order: Array, fixed: int) -> SparseAutoregressive:
        """With the columns kept in place, and the first `fixed` of the order as they are.

        Only those have curves or set scales, so it bends nothing among the others.
        """
        found = self._unchanged(fixed)
        found += [self._fit_column(order[at], order[:at], fixed) for at in range(fixed, len(order))]
        return replace(_assemble(self._basis, order, found), keeps_order=True)

    def _unchanged(self, count: int) -> list[tuple[_Regression, _Regression]]:
        nothing = _Regression([CONSTANT], np.zeros(1), np.zeros(len(self._sample)))
        return [(nothing, nothing)] * count

    def _probe(self, column: int) -> Array:
        """The column's own terms, centred and of unit length, to screen it as a parent."""
        values = self._basis.values([basis.line(column), *basis.curves(column)])
        return self._unit(values)

    def _unit(self, values: Array) -> Array:
        values = (values - (values @ self._shares)[:, None]) * np.sqrt(self._shares)
        return (values / (np.linalg.norm(values, axis=1, keepdims=True) + TINY)).astype("f4")

    def _fit_column(
        self, column: int, parents: Array, fixed: int = 0
    ) -> tuple[_Regression, _Regression]:
        target, shares = self._sample.rows[:, column].astype(float), self._shares
        shift = scale = _Regression([CONSTANT], np.zeros(1), np.zeros_like(target))
        weights, interest = self._first_weights, np.zeros(len(parents))
        for sweep in range(self._sweeps):
            deviates = (target - shift.fitted) * np.exp(-scale.fitted.clip(-30, 30))
            interest = np.maximum(interest, self._interest(deviates, parents))
            terms = _candidates(parents, parents[np.argsort(-interest)], crossed=sweep > 0)
            scales = slice(None)
            if fixed:
                likeliest = parents[np.argsort(-interest[:fixed])[:_HINGED]]
                steps = [term for parent in likeliest for term in basis.curves(parent)[1:]]
                terms = [*terms[: 1 + fixed], *steps, *terms[1 + fixed : 1 + len(parents)]]
                scales = slice(1 + fixed + len(steps))
            values = self._basis.values(terms)
            chosen = self._choose(terms, values, target, weights, _LINE_PENALTY)
            shift = self._regress(chosen, target, weights)
            log_scales = (
                residuals.better_log_scales(target - shift.fitted, scale.fitted)
                if sweep
                else residuals.first_log_scales(target - shift.fitted)
            )
            chosen = self._choose_scale(terms[scales], values[scales], log_scales)
            scale = self._regress(chosen, log_scales, shares)
            for _ in range(2):
                weights = shares * residuals.location_weights(target - shift.fitted, scale.fitted)
                shift = self._regress(shift.terms, target, weights)
                log_scales = residuals.better_log_scales(target - shift.fitted, scale.fitted)
                scale = self._regress(scale.terms, log_scales, shares)
        return shift, scale

    def _interest(self, deviates: Array, parents: Array) -> Array:
        """How much each parent alone says of these deviates' signs or sizes."""
        signals = self._unit(np.stack([np.tanh(deviates / 2), np.log(np.abs(deviates) + 0.05)]))
        is_few = len(parents) < len(self._probes) / 8  # so that a copy of theirs is the quicker
        probes = self._probes[parents] if is_few else self._probes
        correlations = (probes.reshape(-1, len(deviates)) @ signals.T).reshape(*probes.shape[:2], 2)
        return np.abs(correlations).max((1, 2))[slice(None) if is_few else parents]

    def _choose(
        self, terms: list[Term], values: Array, target: Array, weights: Array, line_penalty: float
    ) -> list[Term]:
        lines = np.array([basis.is_line(term) for term in terms])
        penalties = np.where(lines, line_penalty, _CURVE_PENALTY) / self._size
        most = int(np.clip(self._size / 5, 1, _MAX_TERMS))
        chosen = select_terms(values, target, weights, penalties, most)
        curves = [index for index in chosen[1:] if not lines[index]]
        return [terms[index] for index in chosen if index not in curves[_MAX_CURVES:]]

    def _choose_scale(self, terms: list[Term], values: Array, log_scales: Array) -> list[Term]:
        """Without terms that rest on a few far rows: a scale would follow those exponentially."""

        def steady(some: Array) -> Array:
            squares = some * some * self._shares
            return squares.max(1) < max(_MAX_LEVERAGE, 20 / self._size) * squares.sum(1)

        chosen = self._choose(terms, values, log_scales, self._shares, _CURVE_PENALTY)
        if steady(self._basis.values(chosen))[1:].all():
            return chosen
        kept = np.union1d(0, np.flatnonzero(steady(values)))
        terms = [terms[index] for index in kept]
        return self._choose(terms, values[kept], log_scales, self._shares, _CURVE_PENALTY)

    def _regress(self, terms: list[Term], target: Array, weights: Array) -> _Regression:
        values = self._basis.values(terms)
        coefficients = least_squares(values, target, weights)
        return _Regression(terms, coefficients, coefficients @ values)


def _candidates(parents: Array, likeliest: Array, crossed: bool) -> list[Term]:
    terms = [CONSTANT, *map(basis.line, parents)]
    terms += [term for parent in likeliest[:_CURVED] for term in basis.curves(parent)]
    if crossed:
        terms += [basis.product(*pair) for pair in combinations(likeliest[:_CURVED], 2)]
        pairs = product(likeliest[:_HINGED], repeat=2)
        terms += [term for pair in pairs for term in basis.hinges(*pair)]
    return terms


def _assemble(
    table: Basis, order: Array, found: list[tuple[_Regression, _Regression]]
) -> SparseAutoregressive:
    dim, places = len(order), np.argsort(order)
    chosen = {term for parts in found for part in parts for term in part.terms[1:]}
    curves = sorted(term for term in chosen if not basis.is_line(term)) or [CONSTANT]
    linear, bias = np.zeros((2, dim, dim)), np.zeros((2, dim))
    weights = np.zeros((2, dim, len(curves)))
    for place, parts in enumerate(found):
        # The second part is the log-scale, and an autoregression holds the log-precision.
        for side, (part, sign) in enumerate(zip(parts, (1, -1), strict=True)):
            for term, coefficient in zip(part.terms, sign * part.coefficients, strict=True):
                if term == CONSTANT:
                    bias[side, place] = coefficient
                elif basis.is_line(term):
                    parent = places[table.columns[term[1]]]
                    linear[side, place, parent] = coefficient * table.slopes[term[1]]
                else:
                    weights[side, place, curves.index(term)] = coefficient
    used = np.transpose(curves).ravel()
    log_precisions = -np.stack([scale.fitted for _, scale in found])
    limits = log_precisions.min(1) - 0.5, log_precisions.max(1) + 3
    widest, narrowest = np.clip(limits, -_MAX_LOG_PRECISION, _MAX_LOG_PRECISION)[..., None]
    return SparseAutoregressive.from_parameters(
        order,
        lowest=table.lowest[order, None],
        highest=table.highest[order, None],
        linear=linear.reshape(2 * dim, dim),
        bias=bias.reshape(2 * dim, 1),
        slopes=table.slopes[used, None] * np.eye(dim)[places[table.columns[used]]],
        offsets=table.offsets[used, None],
        weights=weights.reshape(2 * dim, -1),
        widest=widest,
        narrowest=narrowest,
    )
