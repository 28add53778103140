"""For `uvicorn app.main:app` in a clone. The wheel holds only the package beside this file."""

from svm_service.main import app

__all__ = ["app"]
