"""The whole-number weights that, from rounded inputs, come nearest to what float weights make of exact ones.

Ridge regression finds real weights that undo what can be foreseen of the inputs' errors. They are then rounded one by
one, and those still to come make up for each rounding, as far as their inputs go together (Frantar et al., "GPTQ").
"""

import numpy as np

BLOCK = 288  # Weights that make up for each other. Time and memory grow with it.
_DAMPING = 0.01  # Of the inputs' mean variance.
_CLIPPINGS = np.linspace(1, 0.5, 11)  # Of a channel's largest weight, to try for 4 bits.


class Regression:
    """`weights` are [outputs, depth]. The patches are [groups, patches, depth], and `step` is that of the rounded."""

    def __init__(self, weights: np.ndarray, exact: np.ndarray, rounded: np.ndarray, step: float) -> None:
        self._groups, self._count, self._depth = exact.shape
        self._blocks = -(-self._depth // BLOCK)
        self._size = -(-self._depth // self._blocks)
        self._centre = rounded.mean(1, np.float64, keepdims=True)
        exact_centre = exact.mean(1, np.float64, keepdims=True)
        self.means = (self._by_group(weights) * exact_centre).sum(-1).ravel()  # Of the float layer's sums.

        # In steps, so that no product overflows.
        inputs = self._in_blocks((rounded - self._centre.astype(np.float32)) / np.float32(step))
        errors = self._in_blocks((exact - exact_centre.astype(np.float32)) / np.float32(step)) - inputs
        self._covariance = (inputs.mT @ inputs).astype(np.float64) / self._count
        self._variances = np.diagonal(self._covariance, 0, 1, 2) + 1e-3
        before = self._in_blocks(self._by_group(weights))
        change = np.linalg.solve(self._damped(4), (inputs.mT @ errors / self._count) @ before.mT)
        self.weights = self._from_blocks(before + change.mT.astype(np.float32))

    def means_with(self, weights: np.ndarray) -> np.ndarray:
        """Of the sums that these weights make of the rounded patches."""
        return (self._by_group(weights) * self._centre).sum(-1).ravel()

    def steps(self, limits: tuple[int, int]) -> np.ndarray:
        """For each output. With few bits, it pays to clip the largest weights."""
        whole = np.abs(self.weights).max(1) / limits[1]
        if limits[1] == 127:
            return whole
        importance = self._from_blocks(self._variances[:, None]).repeat(len(whole) // self._groups, 0)

        def errors(steps: np.ndarray) -> np.ndarray:
            steps = np.maximum(steps, np.finfo(np.float32).tiny).astype(np.float32)[:, None]
            return ((np.rint(self.weights / steps).clip(*limits) * steps - self.weights) ** 2 * importance).sum(1)

        return whole * _CLIPPINGS[np.argmin([errors(whole * share) for share in _CLIPPINGS], 0)]

    def codes(self, steps: np.ndarray, limits: tuple[int, int]) -> np.ndarray:
        """Whole numbers near the weights over their steps, with little error along what varies most in the inputs."""
        order = np.argsort(self._variances, 1, kind="stable")  # The inputs that matter most are rounded first.
        blocks = np.arange(len(order))[:, None]
        # With covariance = L @ L.T, the error is |e @ L|^2, whose term k depends on e[k:] alone.
        lower = np.linalg.cholesky(self._damped(1)[blocks[..., None], order[:, :, None], order[:, None]])
        feedback = (lower / np.diagonal(lower, 0, 1, 2)[:, None]).mT.astype(np.float32, order="C")
        wanted = self._in_blocks(self._by_group(self.weights / steps[:, None].astype(np.float32))).mT[blocks, order]
        codes, errors = np.empty_like(wanted), np.zeros_like(wanted)
        for k in reversed(range(self._size)):
            carried = feedback[:, k : k + 1, k + 1 :] @ errors[:, k + 1 :]
            codes[:, k] = np.rint(wanted[:, k] + carried[:, 0]).clip(*limits)
            errors[:, k] = wanted[:, k] - codes[:, k]
        return self._from_blocks(codes[blocks, order.argsort(1)].mT)

    def _damped(self, caution: float) -> np.ndarray:
        """The covariance. From few patches, inputs seem to go together by chance, so its diagonal is raised."""
        variances = self._variances
        damping = caution * variances * self._size / self._count + _DAMPING * variances.mean(1, keepdims=True)
        return self._covariance + damping[:, None] * np.eye(self._size)

    def _by_group(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(self._groups, -1, self._depth)

    def _in_blocks(self, rows: np.ndarray) -> np.ndarray:
        """[groups, rows, depth] as [groups * blocks, rows, size], filled up with zeros."""
        if missing := self._blocks * self._size - self._depth:
            rows = np.pad(rows, [(0, 0), (0, 0), (0, missing)])
        blocks = rows.reshape(self._groups, -1, self._blocks, self._size).swapaxes(1, 2)
        return blocks.reshape(self._groups * self._blocks, -1, self._size)

    def _from_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """[groups * blocks, rows, size] as [groups * rows, depth]."""
        rows = blocks.reshape(self._groups, self._blocks, -1, self._size).swapaxes(1, 2)
        return rows.reshape(-1, self._blocks * self._size)[:, : self._depth]
