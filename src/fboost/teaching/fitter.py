"""The whole fit to draws whose log-density is known: the test, the surrogate, and the fallbacks."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.boosting.mala import MALA
from fboost.core import (
    NUMPY,
    Array,
    Estimate,
    Progress,
    Sample,
    Stream,
    to_float32,
)
from fboost.densities.density import Density, log_prob
from fboost.densities.local_scales import ScaledSurrogate
from fboost.densities.surrogate import Surrogate
from fboost.densities.transformed import Constrained, Standardised
from fboost.fits.fit import Fit
from fboost.fits.fitter import HELD_OUT_PARTS, Fitter
from fboost.fits.report import Report
from fboost.models.evaluator import Evaluator, first_line
from fboost.teaching.agreement import disagreement
from fboost.teaching.assembly import LEARNED, assembled, covering, in_user_rows
from fboost.teaching.envelope import EnvelopeFitter
from fboost.teaching.exploration import Explorer
from fboost.teaching.gaussian import from_gradients
from fboost.teaching.judge import Judge
from fboost.teaching.lessons import CLOSE, HOPELESS, learn
from fboost.teaching.local_scales import local_scales, scaled_surrogate
from fboost.teaching.stepping import with_step
from fboost.teaching.teacher import Evaluations, Teacher, pooled

MAX_TAUGHT = 256  # past which the network is too narrow to add to a Gaussian
MIN_BUDGET, MAX_BUDGET = 1000, 200_000  # the least that can teach anything, and the default's most
_MAX_DRAWS, _DRAWS_SHARE = 4096, 0.08  # that are evaluated, and their share of the budget
_JUDGED, _JUDGED_SHARE = 8192, 0.08
_QUICK = 0.4  # an acceptance under which fewer are judged, since they are slow to draw
_REDRAWN, _REDRAWN_SHARE = 65_536, 0.3  # weighted draws, which may serve better than the first
_ROWS_A_COLUMN = 1.5  # with fewer, their covariance gives no usable coordinates
_UNSOUND = 0.02  # of the draws at which a target may be undefined, as a few on a bound are
_SCOUTS, _SCOUT_STEPS = 512, 5  # from an earlier fit, whose modes are then near the new ones
_EXACT = 0.01  # white units of slope, within which a target is a Gaussian
_GOOD = 0.02  # nats, under which draws alone seldom come
_MOVED = 0.25  # standard deviations of a mean, past which the user is told


class Lesson(NamedTuple):
    """A target, and how to use it."""

    evaluator: Evaluator
    budget: int
    is_trusted: bool = False  # whether the draws are our own, and so need no test
    scouts: Array | None = None  # rows near any modes that the draws may lack
    close: float = CLOSE
    seconds: float = math.inf  # that its evaluations may take


class CannotTeachError(Exception):
    """Why a fit must follow its draws alone."""


class Taught(NamedTuple):
    fit: Fit
    log_mass: Estimate  # of the target


def teach(fitter: Fitter, lesson: Lesson, tell: Progress) -> Taught:
    if fitter.support.dim > MAX_TAUGHT and not lesson.is_trusted:
        raise CannotTeachError(f"it has more than {MAX_TAUGHT} columns")
    if lesson.budget < MIN_BUDGET:
        raise CannotTeachError(
            f"{lesson.budget:,} evaluations are too few, so pass max_evaluations={MIN_BUDGET:_}"
            " or more"
        )
    try:
        run = _Teaching(fitter, lesson)
        taught = run.as_gaussian() or run.with_surrogate(tell)
    except np.linalg.LinAlgError as error:
        raise CannotTeachError("it is too thin for the float type") from error
    fit = taught.fit.reporting(model_evaluations=run.teacher.spent)
    note = run.correction(fit) if fit.is_taught and not lesson.is_trusted else ""
    return taught._replace(fit=fit.noting(note))


class _Teaching:
    def __init__(self, fitter: Fitter, lesson: Lesson) -> None:
        self._fitter, self._lesson, self._rng = fitter, lesson, Stream.TEACHING.of(fitter.seed)
        self.teacher = Teacher(lesson.evaluator, fitter.support, lesson.budget)
        train, self._held = fitter.sample.split(HELD_OUT_PARTS, self._rng)
        self._sample, self._draws = self._evaluated(train)
        if lesson.scouts is not None:
            self._add_scouts(lesson.scouts)
        self._normal = from_gradients(self._sample, self._draws.gradients)

    def _evaluated(self, sample: Sample) -> tuple[Sample, Evaluations]:
        sample, teacher = self._fitter.support.standardise(sample), self.teacher
        try:
            teacher.keep_to(self._lesson.seconds, sample.rows)
        except Exception as error:  # a user's code may raise anything under a host's autodiff
            if self._lesson.is_trusted:
                raise
            raise CannotTeachError(f"it cannot be differentiated ({first_line(error)})") from error
        if teacher.evaluator.no_gradient:
            raise CannotTeachError(teacher.evaluator.no_gradient)
        if teacher.budget < min(2 * MIN_BUDGET, self._lesson.budget):
            raise CannotTeachError("it is large or slow, so pass max_evaluations to allow it")
        sample = sample.at_most(teacher.affordable(_DRAWS_SHARE, _MAX_DRAWS), self._rng)
        if len(sample) < _ROWS_A_COLUMN * (sample.dim + 6):
            raise CannotTeachError("there are too few draws, or evaluations, for so many columns")
        draws = teacher(sample.rows)
        if sample.shares @ ~draws.is_sound > (0.5 if self._lesson.is_trusted else _UNSOUND):
            raise CannotTeachError("it has no finite value and gradient at some of the draws")
        sample, draws = sample[draws.is_sound], draws.take(draws.is_sound)
        if not self._lesson.is_trusted and disagreement(sample, draws.gradients) > 1:
            raise CannotTeachError("the draws do not follow it")
        return sample, draws

    def _add_scouts(self, rows: Array) -> None:
        """Those that climb as high as the draws join them, to be weighed later."""
        count = self.teacher.affordable(0.01, _SCOUTS)
        rows = self._fitter.support.forward(NUMPY, rows[:count])[0].astype(np.float32)
        found = self.teacher(
            MALA().move(lambda some: self.teacher(some)[1:], rows, _SCOUT_STEPS, self._rng)
        )
        found = found.take(found.is_sound & (found.values > np.quantile(self._draws.values, 0.01)))
        if len(found.rows):
            weights = np.full(len(found.rows), 0.25 * self._sample.weights.sum() / count)
            self._sample += Sample.independent(found.rows, weights)
            self._draws = pooled([self._draws, found])

    def _judge(self, proposal: Density, most: int = _JUDGED, share: float = _JUDGED_SHARE) -> Judge:
        count = self.teacher.affordable(share, most, is_last=True)
        return Judge(self.teacher, proposal, count, self._draws, self._sample.weights, self._rng)

    def as_gaussian(self) -> Taught | None:
        normal, support = self._normal, self._fitter.support

        def is_exact(found: Evaluations) -> bool:
            slips = found.gradients @ normal.root.T + normal.whiten(found.rows)
            if not np.linalg.norm(slips, axis=1).max() < _EXACT * math.sqrt(normal.dim):
                return False
            # A jump has no gradient to show. The values are only as precise as float32.
            allowed = 10 * _EXACT + 1e-5 * np.abs(found.values).max()
            return bool(np.ptp(found.values - log_prob(normal, found.rows)) < allowed)

        if not is_exact(self._draws):
            return None
        far = Explorer(self._sample, self._rng).pushed(self.teacher.affordable(0.04, _MAX_DRAWS))
        if not is_exact(self.teacher(far)):
            return None
        kl, log_mass = (judge := self._judge(normal))(normal)
        report = Report("Gaussian, from gradients", stopped="the target is Gaussian", kl=kl.value)
        sample = in_user_rows(self._fitter, judge.sample, self._rng)
        fit = self._fitter.finished(sample, Constrained(support, to_float32(normal)), report)
        return Taught(covering(fit, far, self._held), log_mass)

    def with_surrogate(self, tell: Progress) -> Taught:
        sample, support, rng = self._sample, self._fitter.support, self._rng
        if scales := local_scales(support, self._draws):
            return self._from_draws(
                scaled_surrogate(scales, self._draws, sample.weights, rng), None
            )
        learned = learn(self.teacher, self._draws, sample.weights, rng, tell, self._lesson.close)
        if learned.error > HOPELESS:
            return self._from_draws(learned.surrogate, None)
        tell(85, "the sampler's envelope")
        found = EnvelopeFitter(support, learned, sample, rng).fit(self._normal)
        density = found.density
        judge = self._judge(density.envelope or density.base)
        kl, log_mass = judge(density)
        floor = sample.dim * (sample.dim + 3) / (4 * self._fitter.sample.effective_size)
        # Our own draws are tempered or weighted, and a fit to those errs in every column.
        floor = _GOOD * sample.dim if self._lesson.is_trusted else floor
        if not (judge.is_sound and kl.value < max(_GOOD, min(floor / 2, 10 * _GOOD))):
            rival = self._from_draws(learned.surrogate, judge if judge.is_sound else None)
            if not (judge.is_sound and kl.value < (rival.fit.report.kl or 0)):
                return rival

        before = judge(density.base).kl
        gain = Estimate(before.value - kl.value, math.hypot(before.se, kl.se))
        fit = assembled(self._fitter, found, learned.covered, self._held, gain, kl.value, rng)
        return Taught(fit, log_mass._replace(se=math.hypot(log_mass.se, found.log_z_se)))

    def _from_draws(self, surrogate: Surrogate | ScaledSurrogate, judge: Judge | None) -> Taught:
        """The plain fit, with as much of a step toward the surrogate as held-out rows allow."""
        fitter, count = self._fitter, self.teacher.affordable(_REDRAWN_SHARE, _REDRAWN)
        if judge and judge.efficiency * count > 1.5 * fitter.sample.effective_size:
            more = self._judge(judge.proposal, count, 1.0).sample
            fitter = fitter.of_other(
                in_user_rows(fitter, more.at_most(_REDRAWN // 2, self._rng), self._rng)
            )
        fit = fitter.run()
        fit = with_step(fit, fitter.holding_out(), surrogate, LEARNED, self._rng) or fit
        density = Standardised(fitter.support, fit.density)
        most = int(_JUDGED * min(1, fit.report.acceptance_rate / _QUICK))
        kl, log_mass = (judge or self._judge(density, most))(density)
        if not judge and kl.se > _GOOD and most < _JUDGED:  # a few heavy weights decided it
            kl, log_mass = self._judge(density)(density)
        rounds = fit.report.rounds
        fit = fit.reporting(
            kl=kl.value, rounds=(*rounds[:-1], *(replace(one, kl=kl.value) for one in rounds[-1:]))
        )
        note = "the target is too intricate to be learned whole, so the tails follow the draws"
        return Taught(
            fit.noting(note), log_mass._replace(se=math.hypot(log_mass.se, fit.report.log_z_se))
        )

    def correction(self, fit: Fit) -> str:
        """What to tell a user whose draws had the right shape but not the right weights."""
        sample = self._fitter.support.standardise(self._fitter.sample)
        own = np.tanh(fit.support.forward(NUMPY, fit.resampled(_MAX_DRAWS, self._rng))[0])
        shifts = np.abs(sample.shares @ np.tanh(sample.rows) - own.mean(0)) / own.std(0)
        if shifts.max() < _MOVED + 4 / math.sqrt(sample.effective_size):
            return ""
        return "the draws give some modes or tails the wrong weight, and the fit has the target's"
