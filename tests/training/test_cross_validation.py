import pytest

from svm_service.training import held_out
from tests.samples import RARE
from tests.tabular import fit


@pytest.mark.parametrize("options", [{"metric": "log_loss"}, {"min_recall": 0.8, "metric": "f1"}])
def test_a_fold_learns_its_calibration_and_threshold_without_its_own_rows(monkeypatch, options):
    seen = []

    def results_on(task, fitted, held, values, real=held_out.results_on):
        seen.append((task, len(held.y)))
        return real(task, fitted, held, values)

    monkeypatch.setattr(held_out, "results_on", results_on)
    model = fit(RARE[:600], folds=3, test_size=0, **options)
    assert [len(task.out_of_fold) + held for task, held in seen] == [600] * 3
    assert len({task.sigmoids.tobytes() for task, _ in [*seen, (model.task, 0)]}) == 4
    assert len({task.threshold for task, _ in seen}) == 3
