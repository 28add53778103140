"""Training a blend: folds choose its recipe and calibrate it, and then the recipe is fitted to all rows."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from svm_service.dataset.splits import Fold
from svm_service.errors import counted, figure
from svm_service.errors.warnings import Warnings
from svm_service.limits import memory_limit, usable_cores
from svm_service.svm.blend import Blend
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.fit import Fit
from svm_service.svm.threads import one_blas_thread
from svm_service.tasks.task import Task
from svm_service.training.blend.parts import GRIDS, FittedParts, PartFitter
from svm_service.training.blend.recipe import BlendFit, FoldScores, Recipe, choose
from svm_service.training.blend.sizes import FOLDS, affordable_sizes
from svm_service.training.budget import OutOfTimeError, stopping_after
from svm_service.training.fitting import Candidate
from svm_service.training.folds import run_folds
from svm_service.training.rows import Fitted, Learner, TrainingRows
from svm_service.training.sample import Sample

TOLERANCE = 1e-4
_FOLD_TOLERANCE = 3e-3
_SHARE_FOR_FOLDS = 0.6
_SHARE_FOR_VARIANT = 0.2
_MAX_RACED_ROWS = 12_000
_RACED_TREES = 100
_SHARE_OF_MEMORY = 0.4
_FOR_READING = 0.15  # of the budget; the sizes count on this much, unless reading took longer
_NEARLY_ALL = 0.89
_MAX_JUDGED_ROWS = 25_000  # in a fold
_MIN_JUDGED_ROWS = 1000
_SCORES_A_SECOND = 50_000  # of budget, that can be judged and calibrated
_USUAL_PLACE = 5  # in the linear part's grid of C, where there are no folds to choose one
_PART_WORDS = {
    "linear": "a linear one",
    "additive": "one that bends each column",
    "learned": "one with a learned kernel",
    "laplace": "one with a Laplace kernel",
    "leaves": "one on the leaves of small trees",
    "deep_leaves": "one on the leaves of large trees",
    "timeless_leaves": "one on the leaves of trees that do not see the time",
}


class BlendLearner(Learner):
    # `fit` sets these.
    _refit_rows: int
    _race_sentences: list[str]
    _recipe: Recipe

    def fit(self, rows: TrainingRows) -> Fitted:
        sample = rows.sample
        self._refit_rows = rows.refit_rows
        progress = self.stages.begin("tuning")
        task = self._best_variant(rows.task_for(sample), sample, lambda _: progress(0.0))
        fitter = self._part_fitter(task, sample)
        folds = self._fit_folds(fitter, sample, list(fitter.sizes.parts), _SHARE_FOR_FOLDS, progress)
        progress = self.stages.begin("fitting")
        if not folds:
            self.notices.append(Warnings.not_tuned("There are too few rows to tune on, so the model is linear."))
            served, _ = task.for_blend(self.plan.searched)
            nothing = FoldScores(sample.take(np.arange(0)), fitter.targets(sample)[:0])
            self._recipe = Recipe(served, fitter, nothing, {"linear": _USUAL_PLACE}, {"linear": 1.0})
            return self._fitted(rows, sample, self._recipe.fit(sample, progress))
        self._recipe = recipe = self._choose(task, fitter, sample, folds)
        fold, parts = folds[0]
        # A fold's own fit is scored if it has nearly all rows and a refit will follow, or if time is up.
        if not (self._refit_rows and len(fold.train) >= _NEARLY_ALL * len(sample.y)) or recipe.quantile:
            with suppress(OutOfTimeError):
                return self._fitted(rows, sample, recipe.fit(sample, stopping_after(0.9 * self.budget.left, progress)))
            sample = sample.take(fold.train)
        recipe = replace(recipe, fitter=replace(fitter, tolerance=_FOLD_TOLERANCE))
        return self._fitted(rows, sample, recipe.blended(parts, recipe.places))

    def refit(self, rows: TrainingRows, first: Fitted) -> Fitted:
        progress = stopping_after(0.95 * self.budget.left, self.stages.begin("refitting"))
        return self._fitted(rows, rows.sample, self._recipe.fit(rows.sample, progress))

    def fit_fold(self, rows: TrainingRows, first: Fitted, train: Sample, progress: Progress) -> tuple[Fit, Task]:
        return self._recipe.fit(train, progress), first.task  # its calibration is part of its recipe

    def choices(self, fitted: Fitted) -> list[str]:
        assert isinstance(fitted.fit, BlendFit)
        count = len(fitted.fit.recipe.out_of_fold.scores)
        if not count:
            return []
        parts = sorted(fitted.fit.parts.items(), key=lambda item: -item[1][0])
        listed = ", ".join(f"{_PART_WORDS[name]} ({share:.0%})" for name, (share, _) in parts)
        what = (
            f"the sum of {len(parts)} machines: {listed}"
            if len(parts) > 1
            else f"a single machine, {_PART_WORDS[parts[0][0]]}"
        )
        sentences = [f"It is {what}. That did best on {counted(count, 'training row')} that were set aside in turn."]
        fewer = [f"{name} ({part.rows:,})" for name, (_, part) in parts if part.rows < len(fitted.sample.y)]
        if fewer and fitted.fit.recipe.fitter.sizes.is_whole:
            sentences.append(
                f"Some are solved on a sample, which keeps the model small and quick: {', '.join(fewer)}. "
                "Trees are grown on all rows."
            )
        if fitted.fit.quantile_parts:
            sentences.append(
                "That gives the mean. Further machines, with the pinball loss, lead from it to the quantile."
            )
        return sentences + self._race_sentences

    def _best_variant(self, task: Task, sample: Sample, progress: Progress) -> Task:
        """Whether to fit a quantity or its logarithm, by small blends of the quick parts."""
        self._race_sentences = []
        variants = [task] if task.labels else task.variants(sample.y, self.plan.searched)
        if len(variants) == 1:
            return task
        sample = sample.at_most(_MAX_RACED_ROWS)
        sizes = self._part_fitter(task, sample).sizes
        sizes = replace(sizes, trees=min(sizes.trees, _RACED_TREES))
        scores = []
        for variant in variants:
            fitter = replace(self._part_fitter(variant, sample), sizes=sizes)
            folds = self._fit_folds(fitter, sample, ["linear", "leaves"], _SHARE_FOR_VARIANT, progress)
            if len(folds) < sizes.folds:  # the variants would not be judged on the same rows
                return variants[0]
            scores.append(self._choose(variant, fitter, sample, folds).score())
        tried = (
            f"{figure(abs(score.value))} with transform={variant.resolved_options['transform']}"
            for variant, score in zip(variants, scores, strict=True)
        )
        # On a long tail a few rows decide the metric, so the likelier variant stays unless it is clearly behind.
        lead, error = scores[1].lead_over(scores[0])
        within_chance = " That is within chance, so the usual choice for such a target stays." * (0 < lead <= error)
        self._race_sentences = [f"In a trial, its {task.metric} was {' and '.join(tried)}.{within_chance}"]
        return variants[int(lead > error)]

    def _part_fitter(self, task: Task, sample: Sample) -> PartFitter:
        rows_to_judge = task.rows_to_judge(sample.y)
        _, task = task.for_blend(self.plan.searched)
        options = self.plan.options
        budget = self.budget
        assert budget.seconds is not None
        seconds = max(min((1 - _FOR_READING) * budget.seconds, budget.left), 0.0)
        memory = int(_SHARE_OF_MEMORY * memory_limit(self.plan.limits.fit_memory_mb))
        count = len(sample.y)
        outputs = task.problems(sample.y, sample.weights, 1.0).count
        final_rows = [count, *[self._refit_rows] * bool(self._refit_rows), *[count] * (options.folds or 0)]
        sizes = affordable_sizes(sample, outputs, rows_to_judge, seconds, memory, final_rows)
        return PartFitter(
            task, sizes, options.tolerance or TOLERANCE, options.seed, self.plan.limits.fit_threads or usable_cores()
        )

    def _fit_folds(
        self, fitter: PartFitter, sample: Sample, names: list[str], share: float, progress: Progress
    ) -> list[tuple[Fold, FittedParts]]:
        """The first fold with the parts that it had time for, and the other folds that have those too.

        They stop after `share` of the time that is left.
        """
        sizes, splitter = fitter.sizes, sample.splitter
        is_long = sizes.tested_share < 1 / FOLDS and splitter.times is None
        folds = [splitter.hold_out(sizes.tested_share)] if is_long else splitter.folds(FOLDS)[: sizes.folds]
        if splitter.times is not None and not self.plan.options.time:
            # A time that was only found does not say that all new rows are later ones, so random rows have a say too.
            folds += replace(splitter, times=None).folds(FOLDS)[: math.ceil(len(folds) / 2)]
        folds = [fold for fold in folds if len(fold.train) and len(fold.test)]
        affordable = int(_SCORES_A_SECOND * (self.budget.seconds or 0)) // max(1, len(fitter.task.labels))
        most = min(_MAX_JUDGED_ROWS, max(_MIN_JUDGED_ROWS, affordable))
        folds = [Fold(fold.train, fold.test[:: 1 + len(fold.test) // most]) for fold in folds]
        grids = {name: GRIDS[name] for name in names}
        at_once = max(1, min(fitter.threads, len(folds)))
        # Folds only compare the parts, which a rougher fit does as well.
        fitter = replace(fitter, tolerance=_FOLD_TOLERANCE, threads=fitter.threads // at_once)
        kept_back = self.budget.left * (1 - share)
        first_rows = sample.rows[folds[0].test] if folds else None

        def fit_parts(train: Sample, test: Sample, in_time: Progress) -> FittedParts:
            is_first = first_rows is not None and test.rows[0] == first_rows[0]  # whose linear part must be finished
            return fitter.fit(train, grids, test, no_progress if is_first else in_time, in_time)

        with one_blas_thread():
            done = list(run_folds(sample, folds, fit_parts, progress, self.budget.left - kept_back, at_once))
        if self.budget.left < kept_back:
            self.budget.cuts.append("the search for the best machines was cut short")
        return [(fold, parts) for fold, parts in done if parts.paths.keys() >= done[0][1].paths.keys()]

    def _choose(self, task: Task, fitter: PartFitter, sample: Sample, folds: list[tuple[Fold, FittedParts]]) -> Recipe:
        served, _ = task.for_blend(self.plan.searched)
        tested = sample.take(np.concatenate([fold.test for fold, _ in folds]))
        times = sample.splitter.times
        in_order = [fold for fold, _ in folds if times is None or times[fold.train].max() < times[fold.test].min()]
        calibrating = sum(len(fold.test) for fold in in_order) or len(tested.y)
        return choose(served, fitter, [parts for _, parts in folds], tested, calibrating)

    def _fitted(self, rows: TrainingRows, sample: Sample, fit: BlendFit) -> Fitted:
        task = fit.recipe.task
        _, main_part = max(fit.parts.values(), key=lambda part: part[0])
        candidate = Candidate(task, "auto" if isinstance(fit.machine, Blend) else "linear", "scale", main_part.C)
        out_of_fold = fit.out_of_fold.for_task(task) if self.should_calibrate(task) else None
        return rows.fitted(sample.at_most(fit.recipe.fitter.sizes.rows), candidate, fit, out_of_fold)
