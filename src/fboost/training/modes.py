"""Modes that splitting components would miss: narrow ones, and those in very many columns."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fboost.core import JITTER, NUMPY, Array, Rng, Sample
from fboost.densities.density import log_prob
from fboost.densities.gaussian import Gaussian
from fboost.training.covariance import Structure, shrunk_moments, unstructured
from fboost.training.em import Components, MixtureFitter, join
from fboost.training.normality import peaked_axis
from fboost.training.univariate import SCAN_LIMIT, Column, Univariate

_MAX_COMPONENTS = 12  # past which splits find narrow modes by themselves
_MAX_BIRTHS = 3  # at one level, since each costs a scan of every column
_CONTRAST = 2.0  # of the rows in a window against the mixture's mass; less is a shape, not a mode
_NARROW = 0.4  # a window's width against the components' sd; a split would find a wider one
_REFIT_STEPS, _WIDE_STEPS, _SLAB_STEPS = 8, 12, 3  # of EM, from starts that are already near
_MAX_SHRUNK, _WORTH_SHRINKING = 4, 0.03  # components, and the nats by which their raw moments err
_MIN_ROWS = 12  # of a wide mixture's component, so that each fold of its shrinkage has one


def _views(sample: Sample, axes: Array) -> list[tuple[Array, Column]]:
    """These axes and the most peaked slanted one, each with the rows along it."""
    slanted = peaked_axis(sample) / np.sqrt(np.diag(sample.moments()[1]))
    return [(axis, Column(sample, sample.rows @ axis)) for axis in (*axes, slanted)]


def _narrow_window(
    sample: Sample, views: list[tuple[Array, Column]], components: Components
) -> tuple[Array, float] | None:
    """The rows of the window that most exceeds its mass under a mixture, and by what share."""
    counts, means, covariances = components
    best, found = SCAN_LIMIT, None
    for axis, column in views:
        widths = np.sqrt(covariances @ axis @ axis)[:, None]
        along = Univariate(counts[:, None] / counts.sum(), means @ axis[:, None], widths)
        nats, window, excess = column.scan(along.cdf, _CONTRAST)
        if nats > best:
            low, high = column.values[window][[0, -1]]
            if high - low < _NARROW * widths[along.log_terms((low + high) / 2).argmax(), 0]:
                values = sample.rows @ axis
                inside = (values >= low) & (values <= high)
                if sample[inside].effective_size > sample.dim + 2:
                    best, found = nats, (inside, excess)
    return found


class ModeFitter(MixtureFitter):
    """EM that also starts a component wherever rows crowd into a narrow window along an axis."""

    def __init__(self, sample: Sample, births: bool = True) -> None:
        super().__init__(sample)
        self._sample, self._births = sample, _MAX_BIRTHS * births

    @cached_property
    def _views(self) -> list[tuple[Array, Column]]:
        return _views(self._sample, np.eye(self._sample.dim))

    def grow(self, components: Components, rng: Rng) -> Components:
        """By births if there are any, and else by splits."""
        grown = components
        for _ in range(self._births * (len(components.counts) <= _MAX_COMPONENTS)):
            if (more := self._born(grown)) is None:
                break
            grown = more
        if grown is components:
            return self._shrunk(super().grow(components, rng))
        return self.refit(grown)

    def refit(self, components: Components) -> Components:
        return self._shrunk(self.refine(components, _REFIT_STEPS))

    def _shrunk(self, components: Components) -> Components:
        """Or a blend would lean on a lone Gaussian for its shrinkage, and so dilute every mode."""
        count, dim = components.means.shape
        if count > _MAX_SHRUNK or count * dim**2 / 4 < _WORTH_SHRINKING * components.counts.sum():
            return components
        parts = []
        responsibilities = np.hstack([one for _, one, _ in self._responsibilities(components)])
        for index, owned in enumerate(responsibilities):
            part = components.take([index])
            own = replace(self._sample, weights=self._sample.weights * owned)
            if part.counts[0] > 2 * dim:
                covariance = shrunk_moments(own[owned > 1e-4], unstructured)[1]
                part = part._replace(covariances=covariance[None])
            parts.append(part)
        return join(*parts)

    def _born(self, components: Components) -> Components | None:
        if (window := _narrow_window(self._sample, self._views, components)) is None:
            return None
        inside, excess = window
        newborn = Components.of(self._sample[inside]).weighing(excess * components.counts.sum())
        more = self.refine(join(components, newborn), _REFIT_STEPS)
        gain = self.log_likelihood(more) - self.log_likelihood(components)
        return more if gain > SCAN_LIMIT + self._sample.dim**2 / 2 else None


class WideFitter:
    """For many columns: EM with diagonal covariances finds the modes, then each gets a full one."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._rows = sample, sample.rows.astype(float)
        self._squares = self._rows**2

    def grow(self, components: Components, rng: Rng) -> Components:
        """Halve each component, along its longest axis or into a core and a halo."""
        counts, means, covariances = components
        if len(counts) == 1 and (slanted := self._slanted(components)):
            return slanted
        axes, variances = rng.standard_normal(means.shape), np.einsum("kii->ki", covariances)
        for _ in range(8):
            axes = np.einsum("kij,kj->ki", covariances, axes)
            lengths = np.linalg.norm(axes, axis=1, keepdims=True)
            axes /= lengths
        axes *= 0.8 * np.sqrt(lengths)
        starts = (
            (np.vstack([means + axes, means - axes]), np.vstack([variances, variances])),
            (np.vstack([means, means]), np.vstack([0.7 * variances, 1.3 * variances])),
        )
        found = (self._assign(np.tile(counts, 2), *start) for start in starts)
        return self._components(max(found, key=lambda one: one[1])[0])

    def refit(self, components: Components) -> Components:
        return self._components(self._labels(components))

    def _slanted(self, gaussian: Components) -> Components | None:
        """A thin slab at a slant, which diagonal covariances cannot see, and the other rows."""
        sample = self._sample
        if (window := _narrow_window(sample, _views(sample, []), gaussian)) is None:
            return None
        labels = window[0]
        for _ in range(_SLAB_STEPS):
            labels = self._labels(self._components(labels, unstructured))
        return self._components(labels)

    def _labels(self, components: Components) -> Array:
        scores = [
            np.log(count) + log_prob(Gaussian.from_moments(mean, covariance), self._rows)
            for count, mean, covariance in zip(*components, strict=True)
        ]
        return np.argmax(scores, axis=0)

    def _assign(self, counts: Array, means: Array, variances: Array) -> tuple[Array, float]:
        """Each row's component, and the likelihood."""
        shares = self._sample.shares
        for _ in range(_WIDE_STEPS):
            squares = (np.log(variances) + means**2 / variances).sum(1)
            peaks = 2 * np.log(counts / counts.sum()) - squares
            terms = (means / variances) @ self._rows.T - (0.5 / variances) @ self._squares.T
            terms += 0.5 * peaks[:, None]
            log_density = NUMPY.logsumexp(terms)
            owned = np.exp(terms - log_density) * shares
            least = min(_MIN_ROWS / self._sample.effective_size, owned.sum(1).max())
            owned = owned[owned.sum(1) >= least]
            counts = owned.sum(1)
            means, squares = (owned @ x / counts[:, None] for x in (self._rows, self._squares))
            variances = squares - means**2 + JITTER * (1 + squares)
        return owned.argmax(0), shares @ log_density

    def _components(self, labels: Array, structure: Structure | None = None) -> Components:
        parts = (self._sample[labels == label] for label in np.unique(labels))
        found = (
            Components.of(x, shrunk_moments(x, structure)).weighing(x.weights.sum()) for x in parts
        )
        return join(*found).weighing(self._sample.effective_size)
