"""Training a blend: folds choose its recipe and calibrate it, and then the recipe is fitted to all rows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from app.arrays import Floats
from app.codes.warnings import Warnings
from app.dataset.splits import Fold
from app.errors import counted
from app.machine_limits import usable_cores
from app.settings import MB
from app.svm.blend import Blend
from app.svm.certificate import Progress
from app.svm.machine import LinearMachine
from app.svm.threads import one_blas_thread
from app.tasks.answerer import RowBlock
from app.tasks.registry import trainer_of
from app.tasks.task import Task
from app.training.blend.parts import C_GRIDS, FittedParts, PartFitter
from app.training.blend.recipe import BlendFit, Recipe, choose
from app.training.blend.sizes import FOLDS, SHARE_OF_STEPS_IN_FOLDS, plan
from app.training.budget import OutOfTimeError, stopping_after
from app.training.fitting import Candidate, planned_memory_mb
from app.training.method import ENOUGH_ROWS, Fitted, Method
from app.training.sample import Sample
from app.training.stages import run_together

TOLERANCE = 1e-4
_FOLD_TOLERANCE = 3e-3
_SHARE_FOR_FOLDS = 0.6  # of the time that is left, after which they stop
_SHARE_OF_MEMORY = 0.3
_FOR_READING = 0.15  # of the budget; the plan counts on this much, unless reading took longer
_SECONDS_PER_COMPARISON = 1e-8
_MAX_JUDGED_ROWS = 10_000  # in a fold
_USUAL_PLACE = 5  # in the linear part's grid of C, where there are no folds to choose one
_PART_WORDS = {
    "linear": "a linear one",
    "additive": "one that bends each column",
    "learned": "one with a learned kernel",
    "laplace": "one with a Laplace kernel",
    "leaves": "one on the leaves of trees",
}


class BlendMethod(Method):
    # `fit` sets these.
    _task: Task  # as it is served, before calibration
    _judged: Sample  # the folds' test rows
    _scores: Floats  # and the recipe's scores for them

    def fit(self, task: Task, sample: Sample) -> Fitted:
        self._task, fitted_task = trainer_of(task).for_blend()
        fitter = self._part_fitter(fitted_task, sample)
        folds = self._fit_folds(fitter, sample)
        progress = self.stages.begin("fitting")
        if not folds:
            self.notices.append(Warnings.not_tuned("There are too few rows to tune on, so the model is linear."))
            self._judged = sample.take(np.arange(0))
            self._scores = fitter.targets(sample)[:0]
            recipe = Recipe(fitter, {"linear": _USUAL_PLACE}, {"linear": 1.0})
            return self._fitted(recipe, sample, recipe.fit(sample, progress))
        recipe = self._choose(fitter, sample, folds)
        with suppress(OutOfTimeError):
            return self._fitted(recipe, sample, recipe.fit(sample, stopping_after(0.9 * self.budget.left, progress)))
        fold, parts = folds[0]  # with no time for more, the first fold's own fit serves
        recipe = replace(recipe, fitter=replace(fitter, tolerance=_FOLD_TOLERANCE))
        return self._fitted(recipe, sample.take(fold.train), recipe.blended(parts, recipe.places))

    def refit(self, first: Fitted, sample: Sample) -> Fitted:
        assert isinstance(first.fit, BlendFit)
        recipe = first.fit.recipe
        progress = stopping_after(0.95 * self.budget.left, self.stages.begin("refitting"))
        return self._fitted(recipe, sample, recipe.fit(sample, progress))

    def choices(self, fitted: Fitted) -> list[str]:
        assert isinstance(fitted.fit, BlendFit)
        if not len(self._scores):
            return []
        parts = sorted(fitted.fit.parts.items(), key=lambda item: -item[1][0])
        listed = ", ".join(f"{_PART_WORDS[name]} ({share:.0%})" for name, (share, _) in parts)
        what = (
            f"the sum of {len(parts)} machines: {listed}"
            if len(parts) > 1
            else f"a single machine, {_PART_WORDS[parts[0][0]]}"
        )
        sentences = [
            f"It is {what}. That did best on {counted(len(self._scores), 'training row')} that were set aside in turn."
        ]
        fewest = min(part.rows for _, (_, part) in parts)
        if fitted.fit.recipe.fitter.sizes.has_largest_kernel and fewest < len(fitted.sample.y):
            sentences.append(f"A kernel takes only {fewest:,} of the rows, because its time grows with their cube.")
        return sentences

    def _part_fitter(self, task: Task, sample: Sample) -> PartFitter:
        options = self.options
        budget = self.budget
        assert budget.seconds is not None
        seconds = max(min((1 - _FOR_READING) * budget.seconds, budget.left), 0.0)
        memory = int(_SHARE_OF_MEMORY * planned_memory_mb(self.limits) * MB)
        count = len(sample.y)
        outputs = trainer_of(task).problems(sample.y, sample.weights, 1.0).count
        final_rows = [count, *[self.refit_rows] * bool(self.refit_rows), *[count] * (options.folds or 0)]
        sizes = plan(sample, outputs, seconds, memory, final_rows)
        return PartFitter(
            task, sizes, options.tolerance or TOLERANCE, options.seed, self.limits.fit_threads or usable_cores()
        )

    def _fit_folds(self, fitter: PartFitter, sample: Sample) -> list[tuple[Fold, FittedParts]]:
        """The first fold with the parts that it had time for, and the other folds that have those too."""
        folds = sample.splitter.folds(FOLDS)[: fitter.sizes.folds]
        folds = [Fold(fold.train, fold.test[:: 1 + len(fold.test) // _MAX_JUDGED_ROWS]) for fold in folds]
        is_tried = {"leaves": fitter.sizes.trees > 0, "laplace": fitter.sizes.tries_laplace}
        grids = {name: grid for name, grid in C_GRIDS.items() if is_tried.get(name, True)}
        at_once = max(1, min(fitter.threads, len(folds)))
        # Folds only compare the parts, which a rougher fit does as well.
        rough = replace(fitter.sizes, steps=round(SHARE_OF_STEPS_IN_FOLDS * fitter.sizes.steps))
        fitter = replace(fitter, sizes=rough, tolerance=_FOLD_TOLERANCE, threads=fitter.threads // at_once)
        deadline = self.budget.left * (1 - _SHARE_FOR_FOLDS)
        done: dict[int, FittedParts] = {}

        def run(number: int, progress: Progress) -> None:
            in_time = stopping_after(self.budget.left - deadline, progress)
            train, test = map(sample.take, folds[number])
            with suppress(OutOfTimeError):
                done[number] = fitter.fit(train, grids, test, in_time if number else progress, in_time)

        with one_blas_thread():
            run_together([partial(run, number) for number in range(len(folds))], at_once, self.stages.begin("tuning"))
        if self.budget.left < deadline:
            self.budget.cuts.append("the search for the best machines was cut short")
        return [(folds[k], done[k]) for k in sorted(done) if done[k].paths.keys() >= done[0].paths.keys()]

    def _choose(self, fitter: PartFitter, sample: Sample, folds: list[tuple[Fold, FittedParts]]) -> Recipe:
        self._judged = sample.take(np.concatenate([fold.test for fold, _ in folds]))
        recipe, self._scores = choose(fitter, [parts for _, parts in folds], fitter.judge(self._judged))
        shift = -trainer_of(self._calibrated(self._judged)).even_score()
        self._scores += shift
        return replace(recipe, shift=shift)

    def _calibrated(self, judged: Sample) -> Task:
        """By the folds' scores. Intervals also go by the rows' values, so each encoder needs its own calibration."""
        trainer = trainer_of(self._task)
        outputs = self._scores.shape[1]
        to_units = trainer.in_target_units(LinearMachine(np.eye(outputs), np.zeros(outputs)))
        block = RowBlock(self.values_of(judged), None, to_units.decide(self._scores))
        return trainer.calibrate(trainer.calibration_inputs(block, judged.y), judged.y, judged.weights, to_units)

    def _fitted(self, recipe: Recipe, sample: Sample, fit: BlendFit) -> Fitted:
        task = self._calibrated(replace(self._judged, encoder=sample.encoder)) if self.options.calibrate else self._task
        used = sample.at_most(recipe.fitter.sizes.rows)
        _, main_part = max(fit.parts.values(), key=lambda part: part[0])
        candidate = Candidate(task, "auto" if isinstance(fit.machine, Blend) else "linear", "scale", main_part.C)
        is_late = (
            self.test_rows > ENOUGH_ROWS
            and self.test_rows * _SECONDS_PER_COMPARISON * fit.machine.comparisons > 0.1 * self.budget.left
        )
        return Fitted(used, candidate, fit, task, is_late)
