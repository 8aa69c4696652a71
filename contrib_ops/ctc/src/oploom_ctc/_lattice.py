"""The forward and backward recursions over a target with blanks between its labels, for a whole batch at once."""

import numpy as np

import oploom as ol


class Lattice:
    def __init__(
        self, log_probs: ol.Array, targets: ol.Array, input_lengths: ol.Array, target_lengths: ol.Array, blank: int
    ) -> None:
        steps, batch, classes = log_probs.shape
        _check_range("an input length", input_lengths, steps + 1)
        _check_range("a target length", target_lengths, targets.shape[1] + 1)
        _check_range("the blank", np.array(blank), classes)
        real = np.arange(targets.shape[1]) < target_lengths[:, None]
        _check_range("a label", targets[real], classes)
        if (targets[real] == blank).any():
            raise ValueError(f"a target holds the blank, {blank}")
        self.labels = np.full((batch, 2 * targets.shape[1] + 1), blank)
        self.labels[:, 1::2][real] = targets[real]
        self.running = (np.arange(steps)[:, None] < input_lengths)[..., None]
        self._emissions = np.take_along_axis(log_probs, self.labels[None], axis=2).astype(np.float64)
        to_the_end = 2 * target_lengths.astype(np.int64)[:, None] - np.arange(self.labels.shape[1])
        self._ends = np.where((to_the_end == 0) | (to_the_end == 1), 0, -np.inf)
        # A path may skip a blank unless the labels on its two sides are the same.
        self._skips = np.where(self.labels[:, 2:] != self.labels[:, :-2], 0, -np.inf)

    def forward(self) -> tuple[ol.Array, ol.Array]:
        """The log-probability of each state after each step, and that of each whole target."""
        alphas, alpha = np.empty_like(self._emissions), np.full(self.labels.shape, -np.inf)
        alpha[:, 0] = 0
        for t, emission in enumerate(self._emissions):
            alphas[t] = alpha = np.where(self.running[t], _moved(alpha, self._skips) + emission, alpha)
        return alphas, np.logaddexp.reduce(alpha + self._ends, axis=1)

    def posteriors(self) -> ol.Array:
        """The probability of each state at each step, given the target; 0 for padding and impossible targets."""
        alphas, totals = self.forward()
        beta = self._ends
        for t in reversed(range(len(alphas))):
            alphas[t] += beta
            earlier = _moved((beta + self._emissions[t])[:, ::-1], self._skips[:, ::-1])[:, ::-1]
            beta = np.where(self.running[t], earlier, beta)
        return np.where(self.running & (totals[:, None] != -np.inf), np.exp(alphas - totals[:, None]), 0)


def _moved(states: ol.Array, skips: ol.Array) -> ol.Array:
    """Each path stays, moves on by one, or skips a blank."""
    moved = states.copy()
    moved[:, 1:] = np.logaddexp(moved[:, 1:], states[:, :-1])
    moved[:, 2:] = np.logaddexp(moved[:, 2:], states[:, :-2] + skips)
    return moved


def _check_range(what: str, values: ol.Array, stop: int) -> None:
    if (bad := (values < 0) | (values >= stop)).any():
        raise ValueError(f"{what} must be from 0 to {stop - 1}, got {values[bad][0]}")
