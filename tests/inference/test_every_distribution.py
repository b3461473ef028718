"""A prior with no data has evidence one, for every continuous distribution that a host exports."""

import contextlib
import inspect

import numpy as np
import pytest
from hosts import log_evidence

EYE, ROOT, COVARIANCE = np.eye(2), [[1, 0], [0.6, 0.8]], [[1, 0.6], [0.6, 1]]


def numbers(*values):
    return lambda d, a: tuple(map(a, values))


def alike(names, arguments):
    return dict.fromkeys(names.split(), arguments)


def normal(d, a, size=2):
    return d.MultivariateNormal(a(np.zeros(size)), a(np.eye(size)))


def hmm(d, a):
    return normal(d, a, 1), a([[0.5]]), normal(d, a, 1), a([[1]]), normal(d, a, 1), {"duration": 2}


def gamma(d, a):
    return d.Gamma(a(3), a(2))


def pair(d, a):
    return d.Categorical(a([0.3, 0.7])), d.Normal(a([-2, 2]), a(1))


def unlike(d, a):
    return d.Categorical(a([0.3, 0.7])), [d.Uniform(a(0), a(1)), d.Uniform(a(0), a(3))]


# Each distribution's arguments, from its host's module `d` and array maker `a`.
ARGUMENTS = {
    **alike(
        "Cauchy Gumbel Laplace Logistic LogNormal NanMaskedNormal Normal SoftLaplace Levy VonMises",
        numbers(1, 0.7),
    ),
    **alike(
        "Beta FisherSnedecor Gamma Gompertz InverseGamma Kumaraswamy LogUniform Pareto Uniform "
        "Weibull",
        numbers(3, 4),
    ),
    **alike("Chi2 Exponential HalfCauchy HalfNormal StudentT", numbers(3)),
    **alike(
        "AsymmetricLaplace AsymmetricLaplaceQuantile Dagum GeneralizedPareto SkewLogistic "
        "SoftAsymmetricLaplace",
        numbers(2, 3, 0.4),
    ),
    **alike("MultivariateNormal NanMaskedMultivariateNormal", numbers([1, 2], COVARIANCE)),
    **alike(
        "Wishart WishartCholesky InverseWishart InverseWishartCholesky",
        numbers(6, COVARIANCE),
    ),
    **alike("LKJ LKJCholesky LKJCorrCholesky", lambda d, a: (3, a(2))),
    **alike(
        "RelaxedBernoulli RelaxedBernoulliLogits RelaxedBernoulliStraightThrough",
        numbers(2, 0.4),
    ),
    **alike(
        "RelaxedOneHotCategorical RelaxedOneHotCategoricalStraightThrough",
        numbers(2, [0.2, 0.3, 0.5]),
    ),
    **alike(
        "LeftTruncatedDistribution RightTruncatedDistribution TruncatedDistribution",
        lambda d, a: (d.Normal(a(0), a(1)), a(0.5)),
    ),
    **alike("LeftTruncatedGamma RightTruncatedGamma", lambda d, a: (gamma(d, a), a(1))),
    **alike(
        "LeftCensoredDistribution RightCensoredDistribution",
        lambda d, a: (gamma(d, a), True),
    ),
    **alike("HurdleProbs HurdleLogits", lambda d, a: (gamma(d, a), a(0.3))),
    **alike("HurdleGamma HurdleLogNormal", numbers(0.3, 2, 1)),
    **alike(
        "HurdleDistribution ZeroInflatedDistribution", lambda d, a: (gamma(d, a), {"gate": a(0.3)})
    ),
    **alike("Dirichlet ProjectedNormal VonMises3D", numbers([2, 3, 4])),
    **alike("GaussianHMM LinearHMM", hmm),
    **alike("Mixture MixtureSameFamily", pair),
    **alike("Stable StableWithLogProb", numbers(1.7, 0.2)),
    **alike(
        "TruncatedCauchy TruncatedGamma TruncatedNormal",
        lambda d, a: (a(2), a(1), {"low": a(0.5), "high": a(3)}),
    ),
    "AffineBeta": numbers(2, 3, -1, 4),
    "AVFMultivariateNormal": numbers([1, 2], ROOT, np.ones((2, 1, 2))),
    "BetaProportion": numbers(0.3, 9),
    "CAR": numbers([0, 0], 0.5, 2, 1 - EYE),
    "CirculantNormal": numbers([0, 0, 0], [2, 0.5, 0.5]),
    "CoalescentTimes": numbers([0, 0, 0]),
    "CoalescentTimesWithRate": numbers([3, 3, 3], [1, 1, 1, 1]),
    "ContinuousBernoulli": numbers(0.3),
    "Delta": numbers(1),
    "DiscreteHMM": lambda d, a: (a([0, 0]), a(EYE), pair(d, a)[1], {"duration": 2}),
    "DoublyTruncatedPowerLaw": numbers(-1.5, 1, 5),
    "Empirical": numbers([1, 2, 3], [0, 0, 0]),
    "EulerMaruyama": lambda d, a: (a([0, 0.5, 1]), lambda x, t: (-x, 1.0), d.Normal(a(0), a(1))),
    "ExpandedDistribution": lambda d, a: (gamma(d, a), (2,)),
    "FoldedDistribution": lambda d, a: (d.Normal(a(1), a(1)),),
    "GammaGaussianHMM": lambda d, a: (gamma(d, a), *hmm(d, a)),
    "GaussianCopula": lambda d, a: (d.Exponential(a(1)), a(COVARIANCE)),
    "GaussianCopulaBeta": numbers([2, 2], [3, 3], COVARIANCE),
    "GaussianMRF": lambda d, a: (normal(d, a, 1), normal(d, a).expand([2]), normal(d, a)),
    "GaussianRandomWalk": lambda d, a: (a(1), 3),
    "GaussianScaleMixture": numbers([1, 2], [0, 0], [1, 2]),
    "GaussianStateSpace": lambda d, a: (2, a(0.5 * EYE), a(COVARIANCE)),
    "GroupedNormalNormal": lambda d, a: (a([0]), a([1]), a([1, 1]), a([0, 0]).long()),
    "ImproperUniform": lambda d, a: (d.constraints.real, (), ()),
    "Independent": lambda d, a: (gamma(d, a).expand([2]), 1),
    "IndependentHMM": lambda d, a: (d.GaussianHMM(*hmm(d, a)[:-1], duration=2).expand([2]),),
    "IntervalCensoredDistribution": lambda d, a: (gamma(d, a), False, False),
    "LogisticNormal": numbers([0, 1], [1, 0.5]),
    "LowerTruncatedPowerLaw": numbers(-3, 1),
    "LowRankMultivariateNormal": numbers([0, 1], [[1], [2]], [1, 1]),
    "MaskedDistribution": lambda d, a: (gamma(d, a), False),
    "MaskedMixture": lambda d, a: (a([0, 1]) > 0, d.Gamma(a([3, 3]), 2), d.Gamma(a([5, 5]), 1)),
    "MatrixNormal": numbers(EYE, ROOT, ROOT),
    "MixtureGeneral": unlike,
    "MixtureOfDiagNormals": numbers(3 * EYE, np.ones((2, 2)), [0, 1]),
    "MixtureOfDiagNormalsSharedCovariance": numbers(3 * EYE, [1, 1], [0, 1]),
    "MultivariateStudentT": numbers(5, [0, 1], ROOT),
    "OMTMultivariateNormal": numbers([0, 1], ROOT),
    "Rejector": lambda d, a: (d.Normal(a(0), a(1)), lambda x: -x * x / 2, a(-np.log(2) / 2)),
    "SineBivariateVonMises": numbers(0, 1, 3, 3, 1),
    "SineSkewed": lambda d, a: (d.VonMises(a([0]), a([2])).to_event(1), a([0.5])),
    "TransformedDistribution": lambda d, a: (gamma(d, a), d.transforms.AffineTransform(1.0, -2.0)),
    "TruncatedPolyaGamma": lambda d, a: (a(1),) if hasattr(d, "TorchDistribution") else (),
    "TwoSidedTruncatedDistribution": lambda d, a: (d.Normal(a(0), a(1)), a(-1), a(2)),
    "TwoSidedTruncatedGamma": lambda d, a: (gamma(d, a), a(1), a(2)),
    "ZeroSumNormal": lambda d, a: (a(1), (2, 3)),
}
# They have a point mass, no normalised density, no sampler, or a support that cannot be fitted.
REFUSED = alike(
    "CoalescentTimes CoalescentTimesWithRate Delta Empirical GammaGaussianHMM GaussianMRF "
    "GroupedNormalNormal HurdleDistribution HurdleGamma HurdleLogits HurdleLogNormal HurdleProbs "
    "ImproperUniform IntervalCensoredDistribution LeftCensoredDistribution LinearHMM "
    "MaskedDistribution ProjectedNormal RelaxedBernoulliStraightThrough "
    "RelaxedOneHotCategoricalStraightThrough RightCensoredDistribution VonMises3D "
    "ZeroInflatedDistribution",
    None,
).keys()
DISCRETE_OR_ABSTRACT = alike(
    "Bernoulli Binomial Categorical Distribution ExponentialFamily Geometric "
    "HurdleNegativeBinomial2 Multinomial NegativeBinomial OneOneMatching OneTwoMatching "
    "TorchDistribution Unit ZeroInflatedNegativeBinomial2",
    None,
).keys()
QUICK = {"TransformedDistribution", "ZeroSumNormal", "HurdleGamma", "Delta"}


def test_the_table_is_whole(host):
    def is_continuous(thing):
        if inspect.isclass(thing) and hasattr(thing, "log_prob"):
            with contextlib.suppress(AttributeError, NotImplementedError):
                return not thing.support.is_discrete
            return True
        return inspect.isfunction(thing) and thing.__name__[0].isupper()

    exported = {name for name, thing in vars(host.dist).items() if is_continuous(thing)}
    assert len(exported) > 50
    assert exported - DISCRETE_OR_ABSTRACT - set(ARGUMENTS) == set()


@pytest.mark.filterwarnings("ignore:Singular sample detected", "ignore:class LKJCorrCholesky")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in ARGUMENTS],
)
def test_the_evidence_without_data_is_one(host, name):
    if not hasattr(host.dist, name) or (host.name, name) == ("numpyro", "ZeroInflatedDistribution"):
        pytest.skip("not a continuous distribution of this host")
    if name == "GaussianCopulaBeta":
        pytest.importorskip("tensorflow_probability")
    arguments = list(ARGUMENTS[name](host.dist, host.array))
    options = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
    prior = getattr(host.dist, name)(*arguments, **options)

    def model():
        host.ppl.sample("site", prior)

    if name in REFUSED:
        with pytest.raises(ValueError, match="'site'"):
            log_evidence(host, model)
    else:
        assert log_evidence(host, model) == pytest.approx(0, abs=0.03)
