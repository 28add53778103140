"""The single numbers of a report, beside its accuracy, that the command line and the card list."""

FIGURES = (
    "rmse", "mae", "r2", "bias", "pinball", "share_at_or_below", "coverage", "flagged", "roc_auc", "average_precision",
    "f1", "log_loss", "brier", "sure_share", "sure_accuracy", "micro_f1", "macro_f1", "exact_match",
)  # fmt: skip
