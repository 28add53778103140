"""The task `forecast`: the next values of many series, from their own past."""
