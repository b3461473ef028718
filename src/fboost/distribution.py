"""The public methods of BoostedDistribution, which both front ends inherit."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from fboost import composition, evaluation, plotting, refits, storage
from fboost.adoption import HasFit, HostDistribution
from fboost.backend import NUMPY, Array, Key
from fboost.densities.charted import Constrained, Standardised
from fboost.densities.classifiers import UserLearner
from fboost.fit import Fit
from fboost.fitter import Fitter, read_options
from fboost.fitting.learners import Learner, Network
from fboost.host import Host
from fboost.inputs.draws import read_draws, read_table
from fboost.inputs.sites import survey
from fboost.interception import Interception
from fboost.joint import Joint, Slot
from fboost.moments import moments
from fboost.nuts import nuts_draws
from fboost.proposal import fit_proposal
from fboost.records import External, map_arrays
from fboost.replacement import Replacement
from fboost.report import Report
from fboost.space.frame import as_rows
from fboost.target_fitter import DEFAULT_BUDGET
from fboost.targets import bind

_PLOTTED_ROWS = 3000


class Boosting(HasFit):
    """A boosted density: log q = log Q0 + sum_t alpha_t log d_t - log Z. Make one with `fit`."""

    _host_type: ClassVar[type[Host]]
    _fit: Fit
    _data: Array | None = None  # some of the fitted rows, for `plot`
    batch_shape: Any

    def __init__(self, fit: Fit) -> None:
        raise NotImplementedError

    @classmethod
    def fit(
        cls,
        data: Any,
        *,
        support: Any = None,
        weights: Any = None,
        sites: Sequence[str] | None = None,
        model: Callable[..., Any] | None = None,
        model_args: Sequence[Any] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        base: Any = "auto",
        rounds: int | None = None,
        divergence: str = "gan",
        step: str | float = "search",
        learner: Network | Learner | None = None,
        sampler: str = "auto",
        seed: int = 0,
        progress: bool | None = None,
    ) -> Self:
        """Fit a distribution to draws.

        Args:
            data: Rows (n,) or (n, d), a dict of named draws, a DataFrame, an ArviZ posterior,
                or the host's MCMC object.
            support: One of the host's constraints or `periodic`, a list with one for each
                column, or a dict by name. By default the model's or the base's, else real.
            weights: One for each row, at any scale.
            sites: The names to fit. By default all.
            model: Gives the latent sites and their supports. By default an MCMC run's own.
            model_args: Its arguments. By default those of the MCMC run.
            model_kwargs: Likewise.
            base: "auto", "gaussian", or any continuous distribution of the host.
            rounds: The most rounds of boosting; 0 gives the base alone. By default 20.
            divergence: "gan", "kl", "reverse_kl", "hellinger" or "pearson".
            step: "search" on held-out rows, "theory" for the paper's step, or a number.
            learner: A `Network`, or your own `Learner`.
            sampler: "nuts" draws each round's negatives with the host's NUTS.
            seed: The same seed gives the same fit.
            progress: Whether to show a bar. By default for long fits that someone is watching.

        Raises:
            ValueError: If the data has no density. It names the columns and the remedy.
        """
        fitter = cls._fitter(
            data, support=support, weights=weights, sites=sites, model=model, model_args=model_args,
            model_kwargs=model_kwargs, base=base, rounds=rounds, divergence=divergence, step=step,
            learner=learner, sampler=sampler, seed=seed,
        )  # fmt: skip
        return cls._from_numpy(fitter.run(progress), fitter.host, fitter.some_rows(_PLOTTED_ROWS))

    @classmethod
    def fit_rounds(
        cls, data: Any, *, progress: bool | None = None, **options: Any
    ) -> Iterator[Self]:
        """Yield Q_0, Q_1, ..., each a whole distribution. The last is what `fit` returns.

        It takes the options of `fit`. Each round is trained when it is asked for.
        """
        fitter = cls._fitter(data, **options)
        rows = fitter.some_rows(_PLOTTED_ROWS)
        return (cls._from_numpy(fitter.latest(), fitter.host, rows) for _ in fitter.steps(progress))

    @classmethod
    def _fitter(
        cls,
        data: Any,
        *,
        support: Any = None,
        weights: Any = None,
        sites: Any = None,
        model: Any = None,
        model_args: Any = None,
        model_kwargs: Any = None,
        base: Any = "auto",
        seed: int = 0,
        **options: Any,
    ) -> Fitter:
        host = cls._host_type.default()
        absorbed = ""
        if (run := host.read_run(data)) is not None:
            if run.model is not None:
                absorbed = survey(
                    bind(host, run.model, run.args, run.kwargs), runs=1
                ).earlier_fits()
            data, model = run.draws, model or run.model
            model_args = run.args if model_args is None else model_args
            model_kwargs = run.kwargs if model_kwargs is None else model_kwargs
        host = cls._host_type.default(
            next(iter(data.values()), None) if isinstance(data, Mapping) else data
        )
        boosting = read_options(host, **options)
        bound = None if model is None else bind(host, model, model_args, model_kwargs)
        layout, sample = read_draws(host, data, support, weights, sites, bound, base, seed)
        return Fitter(host, layout, sample, base, boosting, seed, absorbed=absorbed)

    @classmethod
    def fit_target(
        cls,
        model: Callable[..., Any],
        model_args: Sequence[Any] = (),
        model_kwargs: Mapping[str, Any] | None = None,
        *,
        base: Any = None,
        support: Any = None,
        max_evaluations: int = DEFAULT_BUDGET,
        seed: int = 0,
        progress: bool | None = None,
        **options: Any,
    ) -> Self:
        """Fit a proposal for a posterior, without draws from it.

        Args:
            model: A model, or an unnormalised log-density of one point, which then needs `base`.
            model_args: Its arguments, after the point for a log-density.
            model_kwargs: Likewise.
            base: The distribution to start from. By default the model's prior.
            support: As in `fit`.
            max_evaluations: The budget. One point is one evaluation, with or without its gradient.
            seed: The same seed gives the same fit.
            progress: As in `fit`.
            **options: `rounds`, `divergence`, `step`, `learner` and `sampler`, as in `fit`.
        """
        host = cls._host_type.default(next(iter(model_args), None))
        bound = bind(host, model, model_args, model_kwargs)
        fit, host = fit_proposal(
            bound, base, support, max_evaluations, read_options(host, **options), seed, progress
        )
        return cls._from_numpy(fit, host)

    @property
    def report(self) -> Report:
        """How the fit went. It prints as a table."""
        return self._fit.report

    @property
    def names(self) -> list[str]:
        """The sites, in the order of a flat row. Empty for unnamed rows."""
        return self._fit.layout.names

    @property
    def base(self) -> Self:
        """Q0, normalised, over the same rows."""
        return type(self)(self._fit.base)

    @property
    def alphas(self) -> Array:
        """The step of each round, then 1 for the cap. Empty if no round was kept."""
        boosted, host = self._fit.boosted, self._host
        if boosted is None:
            return host.to_host(np.zeros(0))
        return host.xp.concat([boosted.alphas, host.xp.ones_like(boosted.alphas[:1])])

    @property
    def log_z(self) -> Array:
        boosted = self._fit.boosted
        return self._host.to_host(np.zeros(())) if boosted is None else boosted.log_z

    def log_factors(self, value: Array) -> Array:
        """log d_t for each round, then the cap: (*batch, len(alphas))."""
        fit, host = self._fit, self._host
        value, shape = host.as_value(value), fit.layout.event_shape
        if fit.boosted is None:
            return host.zeros((*as_rows(value, shape)[1], 0), value)
        return host.run(evaluation.log_factors, (fit.frame.chart, fit.boosted), value, shape)

    def sample_nuts(self, num_samples: int, *, seed: int = 0) -> Array:
        """Draws (num_samples, *event_shape) by the host's NUTS, started at exact draws."""
        if num_samples < 1:
            raise ValueError(f"num_samples must be at least 1, not {num_samples}.")
        fit, host = self._numpy_fit(), self._host
        if isinstance(fit.density, Constrained):
            chart, density = fit.density.chart, fit.density.inner
        else:
            chart, density = fit.frame.chart, Standardised(fit.frame.chart, fit.density)
        standard = nuts_draws(host, density, num_samples, np.random.default_rng(seed))
        return host.to_host(
            chart.constrain(NUMPY, standard)[0].reshape(num_samples, *fit.layout.event_shape)
        )

    def flatten(self, named: Mapping[str, Array]) -> Array:
        """Named values, with any batch shape, as flat rows."""
        host = self._host
        values = {name: host.as_value(named[name]) for name in self.names if name in named}
        return self._fit.layout.flatten(host.xp, values)

    def unflatten(self, value: Array) -> dict[str, Array]:
        """Flat rows, with any batch shape, as named values."""
        return self._fit.layout.unflatten(self._host.as_value(value))

    def sample_sites(self) -> dict[str, Array]:
        """Inside a model or guide: sample every site under its own name, from this joint prior."""
        self._fit.layout.require_names("sample_sites")
        joint = Joint(self)
        with self._intercepting(Interception(joint)):
            return {
                site.name: self._sample_site(joint.add(Slot(joint, site.name, len(site.shape))))
                for site in joint.layout.sites
            }

    def as_prior(
        self, model: Callable[..., Any], *, prior_factors: Sequence[str] | None = None
    ) -> Callable[..., Any]:
        """The same model, with this as the joint prior of the fitted sites.

        Args:
            model: Where a plate has grown, its first entries take the fit and the rest keep the
                model's prior.
            prior_factors: The names of factors that are part of the old prior, and so are dropped
                with it. It must be given, if only as [], when a fitted site is improper and the
                model has factors.
        """
        return Replacement(self, model, as_guide=False, prior_factors=prior_factors)

    def as_guide(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """A guide for the model, which proposes the fitted sites."""
        return Replacement(self, model, as_guide=True)

    def marginal(self, names: Sequence[str] | Sequence[int], *, seed: int = 0) -> Self:
        """The distribution of some sites, or of some numbered columns. A refit."""
        return self._from_numpy(
            refits.marginal(self._host, self._numpy_fit(), names, seed), self._host
        )

    def condition(self, values: Mapping[Any, Any], *, seed: int = 0) -> Self:
        """The distribution of the other sites, given values by name or column number. A refit."""
        return self._from_numpy(
            refits.condition(self._host, self._numpy_fit(), values, seed), self._host
        )

    def temper(
        self,
        beta: float,
        prior: Any = None,
        *,
        model: Callable[..., Any] | None = None,
        model_args: Sequence[Any] = (),
        model_kwargs: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Self:
        """Discount what the draws know. A refit.

        With the original prior, as a distribution over rows or through its model, this is the
        power prior, prior^(1 - beta) q^beta. Without, it is q^beta in unconstrained coordinates.
        """
        host = self._host
        bound = None if model is None else bind(host, model, model_args, model_kwargs)
        return self._from_numpy(
            refits.temper(host, self._numpy_fit(), beta, prior, bound, seed), host
        )

    def robustify(self, weight: float = 0.1) -> Self:
        """Mix in a vague component, so that data in conflict with the draws can win. Exact."""
        return self._from_numpy(
            composition.robustify(self._numpy_fit(), weight), self._host, self._data
        )

    def plot(self, data: Any = None, *, columns: Sequence[int] | None = None) -> Any:
        """A matplotlib figure of the data against the fit, and the gain by round.

        Args:
            data: By default the fitted rows, which a saved file does not keep.
            columns: Column numbers in a flat row. By default the first six.
        """
        rows = (
            self._data
            if data is None
            else read_table(self._host, data, None, self.names or None, None).rows
        )
        return plotting.plot(self._numpy_fit(), rows, None if columns is None else list(columns))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which either host can load. It holds no code and no table of draws."""
        storage.save(self._numpy_fit(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, base: Any = None, learner: Any = None) -> Self:
        """Read a saved fit. Pass your own base or learner again, in a list if it had several."""
        host, given = cls._host_type.default(), {"base": base, "learner": learner}

        @cache
        def supply(argument: str, index: int) -> External:
            items = (
                given[argument] if isinstance(given[argument], list | tuple) else [given[argument]]
            )
            if index >= len(items) or items[index] is None:
                raise ValueError(
                    f"This fit uses your own {argument}, which a file cannot hold. Pass it "
                    f"again, as load(path, {argument}=...)."
                )
            return (
                HostDistribution(host, items[index])
                if argument == "base"
                else UserLearner(host, items[index])
            )

        return cls._from_numpy(storage.load(path, supply), host)

    @property
    def mean(self) -> Array:
        return self._moment(0)

    @property
    def variance(self) -> Array:
        return self._moment(1)

    def _moment(self, index: int) -> Array:
        if "_moments" not in self.__dict__:
            self._moments = moments(self._numpy_fit())
        shape, host = self._fit.layout.event_shape, self._host
        return host.xp.broadcast_to(
            host.to_host(self._moments[index].reshape(shape)), (*self.batch_shape, *shape)
        )

    @property
    def _host(self) -> Host:
        return self._host_type.of(self._fit.frame.colourer)

    @classmethod
    def _from_numpy(cls, fit: Fit, host: Host, data: Array | None = None) -> Self:
        made = cls((host.widened(fit.needs_float64) if fit.needs_float64 else host).place(fit))
        made._data = data
        return made

    def _numpy_fit(self) -> Fit:
        return map_arrays(self._fit, self._host.to_numpy)

    def _evaluate(self, value: Array) -> Array:
        fit = self._fit
        return self._host.run(evaluation.log_prob, fit.density, value, fit.layout.event_shape)

    def _log_prob(self, value: Array) -> Array:
        host = self._host
        result = self._evaluate(host.as_value(value))
        if not self.batch_shape:
            return result
        return host.xp.broadcast_to(result, np.broadcast_shapes(result.shape, self.batch_shape))

    def _sample(self, key: Key, sample_shape: Sequence[int]) -> Array:
        fit = self._fit
        shapes = (*map(int, sample_shape), *self.batch_shape), fit.layout.event_shape
        return self._host.run(evaluation.sample, fit.density, key, shapes)

    def _expanded_shape(self, batch_shape: Sequence[int]) -> tuple[int, ...]:
        shape = tuple(map(int, batch_shape))
        if np.broadcast_shapes(self.batch_shape, shape) != shape:
            raise ValueError(
                f"Cannot broadcast the batch shape {tuple(self.batch_shape)} to {shape}."
            )
        return shape

    def _sample_site(self, slot: Any) -> Array:
        raise NotImplementedError

    def _intercepting(self, run: Interception) -> AbstractContextManager[Any]:
        """The host's handler that puts the joint's slots in the place of the model's priors."""
        raise NotImplementedError

    def __repr__(self) -> str:
        layout = self._fit.layout
        over = f"sites={layout.names}" if layout.named else f"event_shape={layout.event_shape}"
        batch, rounds = tuple(self.batch_shape), len(self.report.rounds)
        return f"BoostedDistribution({over}, batch_shape={batch}, rounds={rounds})"
