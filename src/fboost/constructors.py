"""The public methods that make a BoostedDistribution: from draws, from a target or from a file."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Self

from fboost.batches import Members
from fboost.boosting.learners import Learner, Network
from fboost.boosting.options import read_options
from fboost.core import External, Host, Stream
from fboost.data.table import Table
from fboost.densities.classifiers import UserLearner
from fboost.derivations import Derivations, as_fit
from fboost.fits.batch import Batch
from fboost.fits.family import Family
from fboost.fits.family_fitter import fit_family
from fboost.fits.fit import Fit
from fboost.fits.wrapping import HostDistribution
from fboost.inference.batches import fit_each
from fboost.inference.problems import DEFAULT_BUDGET, read_problem
from fboost.inference.proposal import fit_proposal
from fboost.inference.sources import Fitting, Request
from fboost.io import files
from fboost.models.structure import read_structure
from fboost.models.targets import bind

_PLOTTED_ROWS = 3000  # more would only hide the contours


class Constructors(Derivations):
    _batch_type: ClassVar[Any]
    _family_type: ClassVar[Any]

    @classmethod
    def fit(
        cls,
        data: Any,
        *,
        support: Any = None,
        weights: Any = None,
        sites: Sequence[str] | None = None,
        given: Sequence[str] | Sequence[int] | None = None,
        model: Callable[..., Any] | None = None,
        model_args: Sequence[Any] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        log_density: Any = "auto",
        max_evaluations: int | None = None,
        base: Any = "auto",
        rounds: int | None = None,
        divergence: str = "gan",
        step: str | float = "search",
        learner: Network | Learner | None = None,
        sampler: str = "auto",
        seed: int = 0,
        progress: bool | None = None,
    ) -> Any:
        """Fit a distribution to draws.

        Args:
            data: Rows (n,) or (n, d), a dict of named draws, a DataFrame, an ArviZ posterior,
                or the host's MCMC object.
            support: One of the host's constraints or `periodic`, a list with one for each
                column, or a dict by name. By default the model's or the base's, else real.
            weights: One for each row, at any scale.
            sites: The names to fit. By default all.
            given: Names or, for rows without names, column numbers. The result is then a
                `BoostedFamily` of the other sites given those, from the draws alone.
            model: Gives the latent sites and their supports. By default an MCMC run's own.
            model_args: Its arguments. By default those of the MCMC run.
            model_kwargs: Likewise.
            log_density: What to learn from besides the draws, if they prove to follow it. "auto"
                is the model's, if there is one, and None is nothing. It may be a differentiable
                function of one flat row, or its values at the draws; neither need be normalised.
            max_evaluations: Of the model or the function. By default 25 a draw, up to 200,000
                or as many as take ten seconds.
            base: "auto", "gaussian", or any continuous distribution of the host. A fit with
                another base, divergence, step, learner or sampler learns from the draws alone.
            rounds: The most rounds of boosting; 0 gives the base alone. By default 20.
            divergence: "gan", "kl", "reverse_kl", "hellinger" or "pearson".
            step: "search" on held-out rows, "theory" for the paper's step, or a number.
            learner: A `Network`, or your own `Learner`.
            sampler: "nuts" draws each round's negatives with the host's NUTS.
            seed: The same seed gives the same fit.
            progress: Whether to show a bar. By default for long fits that someone is watching.

        Returns:
            The distribution log q = log Q0 + sum_t alpha_t log d_t - log Z. Its event shape is that
            of one row; named sites are flattened and joined in the order of `names`.

        Raises:
            ValueError: If the data has no density. It names the columns and the remedy.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> from numpyro.distributions import constraints
            >>> draws = {"rate": np.random.default_rng(0).gamma(4, 0.5, 2000)}
            >>> q = BoostedDistribution.fit(draws, support=constraints.positive)
            >>> q.names, round(float(q.mean[0]), 1)
            (['rate'], 2.0)
        """
        options = rounds, divergence, step, learner, sampler
        call = model, model_args, model_kwargs
        request = cls._request(data, support, weights, sites, call, base, options, seed)
        if given is not None:
            if not (log_density is None or isinstance(log_density, str)):
                raise ValueError(
                    "A family learns from draws alone. With given=, leave out log_density."
                )
            return cls._placed_as(
                fit_family(request.table.host, request.parted(given), seed, progress),
                request.table.host,
            )
        return next(cls._stages(Fitting(request, log_density, max_evaluations), progress, False))

    @classmethod
    def fit_rounds(
        cls,
        data: Any,
        *,
        support: Any = None,
        weights: Any = None,
        sites: Sequence[str] | None = None,
        model: Callable[..., Any] | None = None,
        model_args: Sequence[Any] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        log_density: Any = "auto",
        max_evaluations: int | None = None,
        base: Any = "auto",
        rounds: int | None = None,
        divergence: str = "gan",
        step: str | float = "search",
        learner: Network | Learner | None = None,
        sampler: str = "auto",
        seed: int = 0,
        progress: bool | None = None,
    ) -> Iterator[Self]:
        """Fit round by round. Each round is trained when it is asked for.

        The arguments are those of `fit` but for `given`, with the same meanings and errors.

        Returns:
            An iterator over Q_0, Q_1, ..., each a whole distribution. The last has the density that
            `fit` returns.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> draws = np.random.default_rng(0).exponential(size=1000)
            >>> stages = BoostedDistribution.fit_rounds(draws, base="gaussian", rounds=1)
            >>> [len(q.report.rounds) for q in stages]
            [0, 1]
        """
        options = rounds, divergence, step, learner, sampler
        call = model, model_args, model_kwargs
        request = cls._request(data, support, weights, sites, call, base, options, seed)
        return cls._stages(Fitting(request, log_density, max_evaluations), progress, True)

    @classmethod
    def fit_batch(
        cls,
        sets: Iterable[Any],
        *,
        support: Any = None,
        weights: Sequence[Any] | None = None,
        sites: Sequence[str] | None = None,
        log_density: str | None = "auto",
        rounds: int | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> Any:
        """Fit each of several sets of draws, as one distribution that can go in a plate.

        Args:
            sets: Each in any form that `fit` takes, or a fit that you have. They may differ in
                length, and must have the same sites and supports.
            support: As in `fit`, for every set.
            weights: A list with those of each set, or None for a set that has none.
            sites: As in `fit`, for every set.
            log_density: "auto" learns from the model of any MCMC run too, and None does not.
            rounds: As in `fit`.
            seed: The same seed gives the same fits.
            progress: As in `fit`.

        Returns:
            A `BoostedBatch` with the batch shape (n,). Each member is what `fit` gives for its set.

        Raises:
            ValueError: If a set has no density, or differs from the first. It names the set.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> rng = np.random.default_rng(0)
            >>> q = BoostedDistribution.fit_batch([rng.normal(0, 1, 500), rng.normal(5, 1, 800)])
            >>> tuple(q.batch_shape), [round(mean) for mean in q.mean.tolist()]
            ((2,), [0, 5])
        """
        if not (log_density is None or isinstance(log_density, str)):
            raise ValueError(
                "fit_batch takes log_density='auto' or None. Or pass it the sets' fits."
            )
        options = rounds, "gan", "search", None, "auto"

        def read(data: Any, weights: Any, names: Sequence[str] | None) -> Fit | Fitting:
            if isinstance(data, Constructors):
                return as_fit(data)
            request = cls._request(
                data, support, weights, sites, (None,) * 3, "auto", options, seed
            )
            return Fitting(request.in_order(names), log_density, None)

        batch, host = fit_each(sets, weights, read, progress)
        return cls._placed_as(batch, host or cls._host_type.default())

    @classmethod
    def _placed_as(cls, record: Fit | Family | Batch, host: Host) -> Any:
        if isinstance(record, Fit):
            return cls._from_numpy(record, host)
        kind = cls._family_type if isinstance(record, Family) else cls._batch_type
        return kind(Members.of(record, host, cls))

    @classmethod
    def _stages(cls, fitting: Fitting, progress: bool | None, every: bool) -> Iterator[Self]:
        host, rows = fitting.fitter.host, fitting.fitter.some_rows(_PLOTTED_ROWS)
        return (cls._from_numpy(fit, host, rows) for fit in fitting.stages(progress, every))

    @classmethod
    def _request(
        cls,
        data: Any,
        support: Any,
        weights: Any,
        sites: Any,
        call: tuple,
        base: Any,
        options: tuple,
        seed: int,
    ) -> Request:
        host, (function, args, kwargs) = cls._host_type.default(), call
        if (run := host.frontend.read_run(data)) is not None:
            data, function = run.draws, function or run.model
            args = run.args if args is None else args
            kwargs = run.kwargs if kwargs is None else kwargs
        host = host.default(next(iter(data.values()), None) if isinstance(data, Mapping) else data)
        source = model = None if function is None else bind(host, function, args, kwargs)
        absorbed = ""
        if run is not None and run.model is not None:
            source = bind(host, run.model, run.args, run.kwargs)
            absorbed = read_structure(source, runs=1).earlier_fits()
        boosting, table = read_options(host, *options), Table(host, data, weights)
        return Request(table, model, source, sites, support, as_fit(base), boosting, seed, absorbed)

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
        checkpoint: str | os.PathLike[str] | None = None,
        rounds: int | None = None,
        divergence: str = "gan",
        step: str | float = "search",
        learner: Network | Learner | None = None,
        sampler: str = "auto",
        seed: int = 0,
        progress: bool | None = None,
    ) -> Self:
        """Fit a proposal for a posterior, without draws from it.

        Args:
            model: A model, or an unnormalised log-density of one point, which then needs `base`.
            model_args: Its arguments, after the point for a log-density.
            model_kwargs: Likewise.
            base: The distribution to start from. By default the model's prior.
            support: As in `fit`.
            max_evaluations: The budget. One point is one evaluation, with or without its gradient.
            checkpoint: As in `evidence`.
            rounds: As in `fit`. Boosting is tried only where quicker fits fall short.
            divergence: As in `fit`.
            step: As in `fit`.
            learner: As in `fit`.
            sampler: As in `fit`.
            seed: The same seed gives the same fit.
            progress: As in `fit`.

        Returns:
            A distribution over the latent sites, of which 12% is wider than the posterior so that
            importance weights stay bounded. If the fit is poor, a RuntimeWarning says so.

        Raises:
            ValueError: If the model has no density that can be fitted, or none at the start.

        Example:
            >>> import numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution, importance_sample  # or pyro_fboost
            >>> def model():
            ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
            ...     numpyro.factor("data", dist.Normal(5.0, 1.0).log_prob(mu))
            >>> q = BoostedDistribution.fit_target(model, max_evaluations=20_000)
            >>> round(float(importance_sample(model, q, 5000).resample(1000)["mu"].mean()))
            5
        """
        host = cls._host_type.default(next(iter(model_args), None))
        bound = bind(host, model, model_args, model_kwargs)
        options = read_options(host, rounds, divergence, step, learner, sampler)
        given = as_fit(base), support, max_evaluations, checkpoint
        problem = read_problem(bound, *given, Stream.PROPOSAL.of(seed))
        return cls._from_numpy(
            fit_proposal(problem, options, seed, progress), problem.evaluator.host
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, base: Any = None, learner: Any = None) -> Any:
        """Read a fit that this or any earlier release saved, from either host. No code is run.

        Args:
            path: The file.
            base: Your own base again, if the fit had one, or a list if it had several.
            learner: Likewise your own learner.

        Returns:
            The same distribution, family or batch, in the host's default float type.

        Raises:
            ValueError: If the file is damaged or too new, or a base or learner is missing.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> import tempfile
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 2000))
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     q.save(f"{folder}/prior.fboost")
            ...     again = BoostedDistribution.load(f"{folder}/prior.fboost")
            >>> bool(again.log_prob(2.0) == q.log_prob(2.0))
            True
        """
        host, given = cls._host_type.default(), {"base": base, "learner": learner}

        @cache
        def supply(argument: str, index: int) -> External:
            passed = given[argument]
            items = passed if isinstance(passed, list | tuple) else [passed]
            if index >= len(items) or items[index] is None:
                raise ValueError(
                    f"This fit uses your own {argument}, which a file cannot hold. Pass it "
                    f"again, as load(path, {argument}=...)."
                )
            return (HostDistribution if argument == "base" else UserLearner)(host, items[index])

        return cls._placed_as(files.load(path, supply), host)
