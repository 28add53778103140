"""Training a blend: folds choose its recipe and calibrate it, and then the recipe is fitted to all rows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from svm_service.dataset.splits import Fold
from svm_service.errors import counted, figure
from svm_service.errors.warnings import Warnings
from svm_service.limits import MB, usable_cores
from svm_service.svm.blend import Blend
from svm_service.svm.certificate import Progress
from svm_service.svm.threads import one_blas_thread
from svm_service.tasks.registry import trainer_of
from svm_service.tasks.task import Task
from svm_service.training.blend.judged import Judged
from svm_service.training.blend.parts import C_GRIDS, FittedParts, PartFitter
from svm_service.training.blend.recipe import BlendFit, Recipe, choose
from svm_service.training.blend.sizes import FOLDS, SHARE_OF_STEPS_IN_FOLDS, plan
from svm_service.training.budget import OutOfTimeError, stopping_after
from svm_service.training.fitting import Candidate, planned_memory_mb
from svm_service.training.method import Fitted, Method
from svm_service.training.sample import Sample
from svm_service.training.stages import run_together

TOLERANCE = 1e-4
_FOLD_TOLERANCE = 3e-3
_SHARE_FOR_FOLDS = 0.6
_SHARE_FOR_VARIANT = 0.2
_MAX_RACED_ROWS = 12_000
_RACED_TREES = 100
_SHARE_OF_MEMORY = 0.3
_FOR_READING = 0.15  # of the budget; the plan counts on this much, unless reading took longer
_MAX_JUDGED_ROWS = 10_000  # in a fold
_MIN_JUDGED_ROWS = 1000
_SCORES_A_SECOND = 50_000  # of budget, that can be judged and calibrated
_USUAL_PLACE = 5  # in the linear part's grid of C, where there are no folds to choose one
_PART_WORDS = {
    "linear": "a linear one",
    "additive": "one that bends each column",
    "learned": "one with a learned kernel",
    "laplace": "one with a Laplace kernel",
    "leaves": "one on the leaves of trees",
}


class BlendMethod(Method):
    _race_sentences: list[str]  # `fit` sets it

    def fit(self, task: Task, sample: Sample) -> Fitted:
        progress = self.stages.begin("tuning")
        task = self._best_variant(task, sample, lambda _: progress(0.0))
        fitter = self._part_fitter(task, sample)
        is_tried = {"leaves": fitter.sizes.trees > 0, "laplace": fitter.sizes.tries_laplace}
        names = [name for name in C_GRIDS if is_tried.get(name, True)]
        folds = self._fit_folds(fitter, sample, names, _SHARE_FOR_FOLDS, progress)
        progress = self.stages.begin("fitting")
        if not folds:
            self.notices.append(Warnings.not_tuned("There are too few rows to tune on, so the model is linear."))
            served, _ = trainer_of(task).for_blend()
            judged = Judged(served, sample.take(np.arange(0)), fitter.targets(sample)[:0])
            recipe = Recipe(fitter, judged, {"linear": _USUAL_PLACE}, {"linear": 1.0})
            return self._fitted(recipe, sample, recipe.fit(sample, progress))
        recipe = self._choose(task, fitter, sample, folds)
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
        count = len(fitted.fit.recipe.judged.scores)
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
        fewest = min(part.rows for _, (_, part) in parts)
        if fitted.fit.recipe.fitter.sizes.has_largest_kernel and fewest < len(fitted.sample.y):
            sentences.append(f"A kernel takes only {fewest:,} of the rows, because its time grows with their cube.")
        if fitted.fit.quantile_parts:
            sentences.append(
                "That gives the mean. Further machines, with the pinball loss, lead from it to the quantile."
            )
        return sentences + self._race_sentences

    def _best_variant(self, task: Task, sample: Sample, progress: Progress) -> Task:
        """Whether to fit a quantity or its logarithm, by small blends of the quick parts."""
        self._race_sentences = []
        variants = [task] if task.labels else trainer_of(task).variants(sample.y, self.options)
        if len(variants) == 1:
            return task
        sample = sample.at_most(_MAX_RACED_ROWS)
        sizes = self._part_fitter(task, sample).sizes
        sizes = replace(sizes, trees=min(sizes.trees, _RACED_TREES))
        scores = []
        for variant in variants:
            fitter = replace(self._part_fitter(variant, sample), sizes=sizes)
            folds = self._fit_folds(fitter, sample, ["linear", "additive", "leaves"], _SHARE_FOR_VARIANT, progress)
            if len(folds) < sizes.folds:  # the variants would not be judged on the same rows
                return variants[0]
            scores.append(self._choose(variant, fitter, sample, folds).judged.score())
        tried = (
            f"{figure(abs(score.value))} with transform={trainer_of(variant).resolved_options['transform']}"
            for variant, score in zip(variants, scores, strict=True)
        )
        # On a long tail a few rows decide the metric, so the likelier variant stays unless it is clearly behind.
        lead, error = scores[1].lead_over(scores[0])
        within_chance = " That is within chance, so the usual choice for such a target stays." * (0 < lead <= error)
        self._race_sentences = [f"In a trial, its {task.metric} was {' and '.join(tried)}.{within_chance}"]
        return variants[int(lead > error)]

    def _part_fitter(self, task: Task, sample: Sample) -> PartFitter:
        rows_to_judge = trainer_of(task).rows_to_judge(sample.y)
        _, task = trainer_of(task).for_blend()
        options = self.options
        budget = self.budget
        assert budget.seconds is not None
        seconds = max(min((1 - _FOR_READING) * budget.seconds, budget.left), 0.0)
        memory = int(_SHARE_OF_MEMORY * planned_memory_mb(self.limits) * MB)
        count = len(sample.y)
        outputs = trainer_of(task).problems(sample.y, sample.weights, 1.0).count
        final_rows = [count, *[self.refit_rows] * bool(self.refit_rows), *[count] * (options.folds or 0)]
        sizes = plan(sample, outputs, rows_to_judge, seconds, memory, final_rows)
        return PartFitter(
            task, sizes, options.tolerance or TOLERANCE, options.seed, self.limits.fit_threads or usable_cores()
        )

    def _fit_folds(
        self, fitter: PartFitter, sample: Sample, names: list[str], share: float, progress: Progress
    ) -> list[tuple[Fold, FittedParts]]:
        """The first fold with the parts that it had time for, and the other folds that have those too.

        They stop after `share` of the time that is left.
        """
        folds = sample.splitter.folds(FOLDS)[: fitter.sizes.folds]
        affordable = int(_SCORES_A_SECOND * (self.budget.seconds or 0)) // max(1, len(fitter.task.labels))
        most = min(_MAX_JUDGED_ROWS, max(_MIN_JUDGED_ROWS, affordable))
        folds = [Fold(fold.train, fold.test[:: 1 + len(fold.test) // most]) for fold in folds]
        grids = {name: C_GRIDS[name] for name in names}
        at_once = max(1, min(fitter.threads, len(folds)))
        # Folds only compare the parts, which a rougher fit does as well.
        rough = replace(fitter.sizes, steps=round(SHARE_OF_STEPS_IN_FOLDS * fitter.sizes.steps))
        fitter = replace(fitter, sizes=rough, tolerance=_FOLD_TOLERANCE, threads=fitter.threads // at_once)
        deadline = self.budget.left * (1 - share)
        done: dict[int, FittedParts] = {}

        def run(number: int, progress: Progress) -> None:
            in_time = stopping_after(self.budget.left - deadline, progress)
            train, test = map(sample.take, folds[number])
            with suppress(OutOfTimeError):
                done[number] = fitter.fit(train, grids, test, in_time if number else progress, in_time)

        with one_blas_thread():
            run_together([partial(run, number) for number in range(len(folds))], at_once, progress)
        if self.budget.left < deadline:
            self.budget.cuts.append("the search for the best machines was cut short")
        return [(folds[k], done[k]) for k in sorted(done) if done[k].paths.keys() >= done[0].paths.keys()]

    def _choose(self, task: Task, fitter: PartFitter, sample: Sample, folds: list[tuple[Fold, FittedParts]]) -> Recipe:
        served, _ = trainer_of(task).for_blend()
        tested = sample.take(np.concatenate([fold.test for fold, _ in folds]))
        return choose(served, fitter, [parts for _, parts in folds], tested)

    def _fitted(self, recipe: Recipe, sample: Sample, fit: BlendFit) -> Fitted:
        judged = fit.judged
        task, unseen = judged.task, None
        if self.should_calibrate(task):
            # Intervals go by the rows' values, so each encoder needs its own calibration.
            task, unseen = judged.calibrated(self.source.values_of(replace(judged.sample, encoder=sample.encoder)))
        used = sample.at_most(recipe.fitter.sizes.rows)
        _, main_part = max(fit.parts.values(), key=lambda part: part[0])
        candidate = Candidate(judged.task, "auto" if isinstance(fit.machine, Blend) else "linear", "scale", main_part.C)
        return Fitted(used, candidate, fit, task, unseen)
