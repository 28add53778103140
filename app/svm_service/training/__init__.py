"""From a dataset to a scored model: tuning, fitting, calibration and evaluation."""
