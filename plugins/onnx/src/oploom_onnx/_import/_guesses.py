"""In ONNX a rank can depend on a size, as when an axis is squeezed if it is 1. A program's ranks are fixed.

So such a node guesses. If the rest of the model then does not convert, the latest guesses are changed first.
"""

from collections.abc import Callable
from typing import TypeVar

import oploom as ol

T = TypeVar("T")
_MOST_ATTEMPTS = 16


class Guesses:
    def __init__(self, answers: list[bool]) -> None:
        self.answers, self.asked = answers, 0
        self._questions: dict[str, int] = {}

    def about(self, question: str) -> tuple[int, bool]:
        """The number of the guess that answers a question, and the answer."""
        if question not in self._questions:
            self._questions[question] = self.asked
            self.next()
        return self._questions[question], self.answers[self._questions[question]]

    def next(self) -> bool:
        if self.asked == len(self.answers):
            self.answers.append(True)
        self.asked += 1
        return self.answers[self.asked - 1]


def first_fit(attempt: Callable[[Guesses], T], fits: Callable[[T], bool]) -> T:
    """The first result that fits, or else the first there is, or else the error of the attempt that got furthest."""
    answers, results, faults = list[bool](), list[T](), list[tuple[int, ol.OploomError]]()
    for _ in range(_MOST_ATTEMPTS):
        guesses = Guesses(answers)
        try:
            if fits(result := attempt(guesses)):
                return result
            results = results or [result]
        except ol.OploomError as error:
            faults.append((guesses.asked, error))
        if True not in answers:
            break
        answers = [*answers[: len(answers) - 1 - answers[::-1].index(True)], False]
    if not results:
        raise max(faults, key=lambda fault: fault[0])[1]
    return results[0]
