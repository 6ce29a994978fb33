"""The starts of a hidden chain's search.

Most hidden states last, and show a few seen states that are often found side by side. Random tables are nothing like
that, and seldom climb to the best fit. So most starts lie near the diagonal, with the seen states shared out among the
hidden ones. They race under EM, and the leader then races against its neighbours.
"""

import numpy as np

from memarkov.aliases import Array
from memarkov.models.hidden.em import BatchedEM
from memarkov.models.hidden.lumping import best_lumpings
from memarkov.models.hidden.neighbours import Proposer, by_how_they_move, by_what_is_shown
from memarkov.models.hidden.slots import Tables, packed

# The steps of EM in each round of a race, after which the better half go on.
_ROUNDS = (5, 5, 10)
# If the leader then still gains this much in a round, there is another race, whose rounds are so many times as long.
_SETTLED = 0.02
_PATIENCE = 3
# On little data there is also one if another solution is within this much of the leader.
_RIVAL = 5.0
_MOST_SETTLED = 6
# On little data that race has more starts: until they, times the steps, times the hidden states, come to this.
_CHEAP_RACE = 1_000_000
# The starts of the first race, and the number of times that the leader may be improved.
_STARTS_PER_STATE = (6, 18)
_MISCLASSIFIED_STARTS = 8
_MOST_ROUNDS_OF_MOVES = 10
# Two solutions are one if no expected share of any use differs by more than this.
_ALIKE = 0.02
# With no more hidden and seen states than this together, the starts alone cover the ways to share them out.
_FEW_STATES = 5
# One start in so many is not near the diagonal.
_RESTLESS = 4


class Explorer:
    """Proposes points, and keeps those that EM has run furthest.

    Parameters
    ----------
    em : BatchedEM
    counts : array (seen, seen)
        The moves between the seen states.
    n_free : int
        The number of free hidden states, which come before the absorbing ones. It is 0 if they are the seen states.
    rng : Generator

    Attributes
    ----------
    points : array (solutions, parameters)
    values : array (solutions,)
        They fall.
    without_phases : array (parameters,) or None
        The leader until it lost to one with two states that show the same. Covariates may do the work of such a pair.
    starts, moves : int
        The numbers of runs from each kind of start.
    """

    def __init__(self, em: BatchedEM, counts: Array, n_free: int, rng: np.random.Generator) -> None:
        self._em = em
        self._counts = counts + 1e-3 * counts.mean() + 1e-9
        self._shares = self._counts.sum(axis=0) / self._counts.sum()
        self._n_free = n_free
        # The seen states that the free ones share out.
        self._shared = np.flatnonzero(em.allowed.emissions[0])
        self._rng = rng
        self._n_hidden = len(em.allowed.moves)
        self.points = np.zeros((0, len(packed(em.allowed))))
        self.values = np.zeros(0)
        self.without_phases: Array | None = None
        self.starts = 0
        self.moves = 0

    def explore(self, n_starts: int | None) -> None:
        """Race some starts, and then improve the leader until that gains nothing."""
        if n_starts is None:
            n_starts = self._usual_starts()
        self.start(n_starts)
        self._improve()
        affordable = _CHEAP_RACE // (self._em.n_steps * self._n_hidden)
        if self._is_still_rising() or (affordable >= n_starts and self._has_rival()):
            # On a flat likelihood a short race says little, and many peaks are nearly as high as the best.
            # Those may look like anything, so the starts of this race do too.
            self._settle()
            n_random = int(np.clip(affordable, 2 * n_starts, 8 * n_starts))
            self.starts += n_random
            self._race(self._rng.gamma(0.5, size=(n_random, self.points.shape[1])) + self._anchor(), _PATIENCE)
            self._settle()

    def _usual_starts(self) -> int:
        """More seen states can be shared out in more ways, so each hidden state gets about a start for each."""
        if not self._n_free:
            return _MISCLASSIFIED_STARTS
        return self._n_free * int(np.clip(len(self._shared), *_STARTS_PER_STATE))

    def _anchor(self) -> Array:
        """What is added to a random start. It keeps misclassified states mostly seen as they are."""
        allowed = self._em.allowed
        emissions = np.zeros(allowed.emissions.shape) if self._n_free else 3 * np.eye(self._n_hidden)
        return packed(Tables(np.zeros(allowed.opening.shape), np.zeros(allowed.moves.shape), emissions)) + 0.01

    def _is_still_rising(self) -> bool:
        _, (value,) = self._em.run(self.points[:1], _ROUNDS[0])
        return bool(value > self.values[0] + _SETTLED * self._em.scale)

    def _has_rival(self) -> bool:
        """Whether another solution is nearly as high as the leader."""
        _, values, _ = self.solutions()
        return len(values) > 1 and bool(values[1] > values[0] - _RIVAL * self._em.scale)

    def _settle(self) -> None:
        """Run the leaders much further."""
        points, values = self._em.run(self.points[:_MOST_SETTLED], _PATIENCE * sum(_ROUNDS))
        self._keep(np.vstack([points, self.points[_MOST_SETTLED:]]), np.append(values, self.values[_MOST_SETTLED:]))

    def _improve(self) -> None:
        if self._n_free < 2 or self._n_hidden + len(self._counts) <= _FEW_STATES:
            return
        for _ in range(_MOST_ROUNDS_OF_MOVES):
            if self._race_neighbours(by_what_is_shown):
                continue
            leader = self.points[0]
            if not self._race_neighbours(by_how_they_move):
                break
            if self.without_phases is None:
                self.without_phases = leader

    def start(self, n_starts: int) -> None:
        """Race some new starts."""
        self.starts += n_starts
        propose = self._free_start if self._n_free else self._misclassified_start
        starts = []
        if 1 < self._n_free < len(self._shared):
            lumpings = best_lumpings(self._among_shared(), self._n_free, self._rng)[: n_starts // 3]
            starts = [self._near(shows, 0.02, self._lumped(shows)) for shows in map(self._in_full, lumpings)]
        starts += map(propose, range(n_starts - len(starts)))
        self._race(np.array([packed(tables) for tables in starts]))

    def _race(self, points: Array, patience: int = 1) -> None:
        """Run EM from some points, dropping the worse half after each round, and keep those that last."""
        points = self._em.normalised(points)
        for n_steps in _ROUNDS:
            points, values = self._em.run(points, n_steps * patience)
            leaders = np.argsort(-values)[: max(len(values) // 2, 3)]
            points = points[leaders]
        self._keep(np.vstack([self.points, points]), np.append(self.values, values[leaders]))

    def _keep(self, points: Array, values: Array) -> None:
        order = np.argsort(-values, kind="stable")
        self.points = points[order]
        self.values = values[order]

    def _opening(self, emissions: Array) -> Array:
        if len(self._em.allowed.opening) == 1:
            return (emissions @ self._counts.sum(axis=1))[None]
        return emissions.T

    def _misclassified_start(self, number: int) -> Tables:
        """The chain of what was seen, with errors that are rare in the first start and more common in the others."""
        identity = np.eye(self._n_hidden)
        scale = 1.0 if number else 0.02
        can_show = self._em.allowed.emissions
        errors = scale * self._rng.beta(0.5, 0.5, identity.shape) / can_show.sum(axis=1, keepdims=True)
        emissions = (identity + errors) * can_show
        moves = self._counts / self._counts.sum(axis=1, keepdims=True)
        moves = moves + 0.01 + number * self._rng.random() * identity
        return Tables(self._opening(emissions), moves, emissions)

    def _free_start(self, number: int) -> Tables:
        n_hidden = self._n_hidden
        shows = self._in_full(self._share_out())
        moves = self._lumped(shows)
        if number % _RESTLESS == _RESTLESS - 1:
            moves = self._rng.dirichlet(np.ones(n_hidden), n_hidden)
        elif number % 2 or n_hidden > len(self._counts):
            moves = moves + 3 * np.eye(n_hidden)
        return self._near(shows, self._rng.uniform(0.02, 0.4), moves)

    def _among_shared(self) -> Array:
        return self._counts[np.ix_(self._shared, self._shared)]

    def _in_full(self, groups: Array) -> Array:
        """The mask (hidden, seen) in which the free states have these groups (free, shared)."""
        shows = self._em.allowed.emissions.astype(float)
        shows[: self._n_free, self._shared] = groups
        return shows

    def _lumped(self, shows: Array) -> Array:
        """The matrix of the seen moves between the groups of states in a mask (hidden, seen), without zeros."""
        counts = shows @ self._counts @ shows.T
        return counts / counts.sum(axis=1, keepdims=True) + 0.01

    def _near(self, shows: Array, blur: float, moves: Array) -> Tables:
        """A start in which each hidden state shows its own group, but for a share `blur` that is spread at random."""
        own = shows * self._shares / (shows @ self._shares)[:, None]
        emissions = (1 - blur) * own + blur * self._rng.dirichlet(np.ones(len(self._shares)), self._n_hidden)
        return Tables(self._opening(emissions), moves, emissions)

    def _share_out(self) -> Array:
        """A mask (free, shared). Each free state gets a seen one, and the others join one that they often adjoin."""
        shares = self._shares[self._shared]
        counts = self._among_shared()
        n_seen = len(shares)
        appeal = np.sqrt(shares) / np.sqrt(shares).sum()
        cores = self._rng.choice(n_seen, min(self._n_free, n_seen), replace=False, p=appeal)
        cores = np.append(cores, self._rng.choice(n_seen, self._n_free - len(cores), p=appeal))
        shows = np.eye(n_seen)[cores]
        affinity = (counts + counts.T)[cores] / shares[cores, None]
        for seen in np.setdiff1d(np.arange(n_seen), cores):
            chances = np.sqrt(affinity[:, seen])
            shows[self._rng.choice(self._n_free, p=chances / chances.sum()), seen] = 1
        return shows

    def _race_neighbours(self, propose: Proposer) -> bool:
        """Race some points that differ from the leader in a few hidden states, and say whether that gained."""
        before = self.values[0]
        uses = Tables(*(stack[0] for stack in self._em.tables(self._em.expect(self.points[:1])[1])))
        proposals = propose(uses, self._n_free, self._rng)
        self.moves += len(proposals)
        blurred = ([table + 0.002 * table.sum(axis=1, keepdims=True) for table in tables] for tables in proposals)
        self._race(np.array([packed(Tables(*tables)) for tables in blurred]))
        return bool(self.values[0] > before + 0.5 * self._em.scale)

    def solutions(self) -> tuple[Array, Array, int]:
        """The distinct solutions and their values, the best first, and the number of runs that ended at the best."""
        uses = self._em.tables(self._em.expect(self.points)[1])
        total = uses.emissions.sum(axis=(1, 2))[:, None]
        # Sorting makes these the same under any numbering of the hidden states.
        marks = np.hstack([np.sort(table.reshape(len(total), -1)) for table in (uses.moves, uses.emissions)]) / total
        is_alike = np.abs(np.sqrt(marks[:, None]) - np.sqrt(marks)).max(axis=2) < _ALIKE
        is_new = ~np.tril(is_alike, -1).any(axis=1)
        return self.points[is_new], self.values[is_new], int(is_alike[0].sum())
