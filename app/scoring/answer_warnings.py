"""A reply's warning about answers that cannot be right, such as a negative price."""

from app.cells.batch import Locator
from app.schemas import Notice
from app.tasks.answerer import Answerer, Answers
from app.tasks.task import Task


class AnswerWarnings:
    """Counts them over any number of blocks of rows, which come in order."""

    def __init__(self, answerer: Answerer[Task], location: Locator) -> None:
        self._answerer = answerer
        self._location = location
        self._rows = 0
        self._count = 0
        self._first = 0

    def add(self, answers: Answers) -> None:
        is_doubted = self._answerer.doubts(answers)
        if is_doubted is None:
            return
        if not self._count:
            self._first = self._rows + int(is_doubted.argmax())
        self._count += int(is_doubted.sum())
        self._rows += len(is_doubted)

    def notices(self) -> list[Notice]:
        return [self._answerer.doubt_notice(self._count, self._location(self._first))] if self._count else []
