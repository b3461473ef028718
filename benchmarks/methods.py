"""fboost and its peers behind one face: each fits rows, and gives a `Fitted`."""

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Fitted(NamedTuple):
    log_prob: Callable[[np.ndarray], np.ndarray]
    distribution: Any = None  # of a host, where there is one
    base_log_prob: Callable[[np.ndarray], np.ndarray] | None = None
    note: str = ""
    module: Any = None  # that holds a flow's weights


def supports(host, data):
    constraints = importlib.import_module(f"{host}.distributions").constraints

    def support(low, high):
        if np.isfinite([low, high]).all():
            return constraints.interval(low, high)
        if np.isfinite(low):
            return constraints.greater_than(low)
        return constraints.less_than(high) if np.isfinite(high) else constraints.real

    return list(map(support, data.low.tolist(), data.high.tolist(), strict=True))


def fboost(host, base, data, seed):
    fit = importlib.import_module(f"{host}_fboost").BoostedDistribution.fit
    q = fit(data.train, support=supports(host, data), base=base, seed=seed, progress=False)
    return Fitted(q.log_prob, q, q.base.log_prob, f"{q.report.base}; {len(q.report.rounds)} rounds")


def helped(fit, whiten):
    """Give a peer unbounded, standardised or whitened rows, and score it in the original units."""

    def fit_helped(data, seed):
        def unbound(rows):
            below = np.where(np.isfinite(data.low), rows - data.low, 1)
            above = np.where(np.isfinite(data.high), data.high - rows, 1)
            bounds = np.isfinite([data.low, data.high]).sum(0)
            width = np.where(bounds == 2, data.high - data.low, 1)
            free = np.where(bounds > 0, np.log(below / above), rows)
            return free, np.log(width / below / above).sum(1)

        train = unbound(data.train)[0]
        mean = train.mean(0)
        root = (
            np.linalg.cholesky(np.atleast_2d(np.cov(train.T))) if whiten else np.diag(train.std(0))
        )
        inverse = np.linalg.inv(root).T
        fitted = fit((train - mean) @ inverse, seed)

        def log_prob(rows, *contexts):
            free, log_jacobian = unbound(rows)
            return (
                np.asarray(fitted.log_prob((free - mean) @ inverse, *contexts))
                + log_jacobian
                - np.log(np.diag(root)).sum()
            )

        return fitted._replace(log_prob=log_prob)

    return fit_helped


def gaussian(rows, seed):
    return Fitted(lambda x: stats.norm.logpdf(x).sum(1))


def kde(rows, seed):
    density = stats.gaussian_kde(rows.T)
    return Fitted(lambda x: density.logpdf(x.T))


def sklearn_mixture(rows, seed):
    return Fitted(sklearn_model(rows, seed).score_samples)


def sklearn_model(rows, seed):
    """Sized on a tenth of the rows, until three sizes in turn fail to improve."""
    from sklearn.mixture import GaussianMixture

    held, rest = np.split(rows, [len(rows) // 10])
    sizes = [size for size in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96) if size <= len(held)]
    scores = []
    while len(scores) < len(sizes) and (not scores or len(scores) - np.argmax(scores) <= 3):
        scores.append(GaussianMixture(sizes[len(scores)], random_state=seed).fit(rest).score(held))
    return GaussianMixture(sizes[np.argmax(scores)], random_state=seed, n_init=2).fit(rows)


def zuko_flow(kind, rows, seed, contexts=None):
    """Five transforms of 64 by 64; Adam at 0.002, halved on a plateau; patience 15 epochs."""
    import torch
    import zuko

    torch.manual_seed(seed)
    dim, rows = rows.shape[1], rows if contexts is None else np.hstack([rows, contexts])
    held, rest = torch.tensor(rows, dtype=torch.float32).tensor_split([len(rows) // 10])
    flow = getattr(zuko.flows, kind)(
        dim, rows.shape[1] - dim, transforms=5, hidden_features=(64, 64)
    )

    def log_prob(*columns):
        both = torch.hstack([torch.as_tensor(some, dtype=torch.float32) for some in columns])
        return flow(None if contexts is None else both[:, dim:]).log_prob(both[:, :dim])

    adam = torch.optim.Adam(flow.parameters(), 2e-3)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, factor=0.5, patience=4)
    best_loss, best_epoch, best_state = np.inf, 0, flow.state_dict()
    for epoch in range(300):
        for index in torch.randperm(len(rest)).split(256):
            adam.zero_grad()
            log_prob(rest[index]).mean().neg().backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 5.0)
            adam.step()
        with torch.no_grad():
            loss = -float(log_prob(held).mean())
        plateau.step(loss)
        if loss < best_loss - 1e-4:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(flow.state_dict())
        elif epoch - best_epoch >= 15:
            break
    flow.load_state_dict(best_state)
    flow.requires_grad_(False)
    return Fitted(log_prob, flow() if contexts is None else None, module=flow)


def flowjax_flow(spline, rows, seed):
    """flowjax's defaults, with Adam at 0.001; the spline has 8 knots on [-4, 4]."""
    import jax
    import paramax
    from flowjax import bijections, distributions, flows, train

    transformer = bijections.RationalQuadraticSpline(knots=8, interval=4) if spline else None
    build_key, train_key = jax.random.key(2 * seed), jax.random.key(2 * seed + 1)
    flow = flows.masked_autoregressive_flow(
        build_key, base_dist=distributions.Normal(np.zeros(rows.shape[1])), transformer=transformer
    )
    flow = train.fit_to_data(
        train_key, flow, rows.astype("float32"), learning_rate=1e-3, show_progress=False
    )[0]
    flow = paramax.unwrap(flow)
    return Fitted(lambda x: flow.log_prob(x.astype("float32")), flow)


METHODS = {
    "fboost_pyro": functools.partial(fboost, "pyro", "auto"),
    "fboost_numpyro": functools.partial(fboost, "numpyro", "auto"),
    "fboost_from_gaussian": functools.partial(fboost, "pyro", "gaussian"),
    "gaussian": helped(gaussian, whiten=True),
    "scipy_kde": helped(kde, whiten=True),
    "sklearn_gmm": helped(sklearn_mixture, whiten=True),
    "zuko_maf": helped(functools.partial(zuko_flow, "MAF"), whiten=False),
    "zuko_nsf": helped(functools.partial(zuko_flow, "NSF"), whiten=False),
    "flowjax_maf": helped(functools.partial(flowjax_flow, False), whiten=False),
    "flowjax_spline": helped(functools.partial(flowjax_flow, True), whiten=False),
}
