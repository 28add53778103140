"""The table behind a sample, for steps that need its rows in another form."""

from dataclasses import dataclass, replace

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.encoding import encode, fit_encoder, read_rows
from svm_service.dataset.splits import RowSelection
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Floats, Ints
from svm_service.training.sample import Sample


@dataclass(frozen=True)
class SourceTable:
    data: Dataset
    options: TrainOptions
    limits: TableLimits

    def values_of(self, sample: Sample) -> Floats:
        """The sample's rows as they were read."""
        return read_rows(self.data, sample.encoder, sample.rows).values

    def values_to_calibrate(self, sample: Sample) -> Floats | None:
        """None for classes, whose probabilities go by scores alone."""
        return None if self.data.task.labels else self.values_of(sample)

    def encoded(self, rows: Ints, encoder: Encoder, chosen: RowSelection) -> Sample:
        return Sample.of(encode(self.data, encoder, rows, self.limits).X, encoder, self.data, chosen, rows)

    def encoded_anew(self, train: Sample, test: Sample, kernel: str) -> tuple[Sample, Sample]:
        """Both samples, by an encoder that has seen only the first."""
        encoder = fit_encoder(self.data, train.rows, train.weights, self.options, self.limits).for_kernel(kernel)

        def encoded(sample: Sample) -> Sample:
            return replace(sample, X=encode(self.data, encoder, sample.rows, self.limits).X, encoder=encoder)

        return encoded(train), encoded(test)
