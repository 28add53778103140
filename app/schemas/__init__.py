"""The records that the service stores and sends, shared with the Python client."""

from app.schemas.common import About, Item, Notice, Outcome, Page, Versioned
from app.schemas.jobs import UNFINISHED, Comparison, Job, JobError, JobProgress, JobStatus
from app.schemas.models import (
    BlendPart,
    Certificate,
    Description,
    Dropped,
    Facts,
    FeatureInfo,
    Importance,
    ModelSummary,
    Plot,
    PlotPoint,
    RowCounts,
    Source,
    Split,
    Term,
    Trial,
    VersionSummary,
)
from app.schemas.monitoring import Drift, DriftPeriod, FeedbackResult, Shift
from app.schemas.predictions import Explanation, Prediction, Predictions, RowPrediction
from app.schemas.previews import ColumnPreview, Preview
from app.schemas.reports import (
    AnomalyReport,
    AnomalyScores,
    AnyReport,
    ClassScore,
    Confusion,
    CrossValidation,
    CurvePoint,
    Measured,
    Period,
    RegressionReport,
    RegressionScores,
    ReliabilityBin,
    Report,
    Residual,
    ScoredFit,
    Scores,
)

__all__ = [
    "UNFINISHED", "About", "AnomalyReport", "AnomalyScores", "AnyReport", "BlendPart", "Certificate", "ClassScore",
    "ColumnPreview", "Comparison", "Confusion", "CrossValidation", "CurvePoint", "Description", "Drift", "DriftPeriod",
    "Dropped", "Explanation", "Facts", "FeatureInfo", "FeedbackResult", "Importance", "Item", "Job", "JobError",
    "JobProgress", "JobStatus", "Measured", "ModelSummary", "Notice", "Outcome", "Page", "Period", "Plot", "PlotPoint",
    "Prediction", "Predictions", "Preview", "RegressionReport", "RegressionScores", "ReliabilityBin", "Report",
    "Residual", "RowCounts", "RowPrediction", "ScoredFit", "Scores", "Shift", "Source", "Split", "Term", "Trial",
    "VersionSummary", "Versioned",
]  # fmt: skip
