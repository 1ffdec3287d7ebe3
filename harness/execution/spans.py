"""Quantities that are known only to lie between two ends."""

from dataclasses import dataclass

from scipy.special import betaincinv

# The chance that a share lies beyond one end of its span.
TAIL = 0.05


@dataclass(frozen=True)
class Span:
    low: float = 0
    likely: float = 0
    high: float = 0

    @classmethod
    def exactly(cls, value: float) -> "Span":
        return cls(value, value, value)

    @classmethod
    def of_share(cls, share: float, count: float) -> "Span":
        """Clopper and Pearson's interval, for a share that was seen among `count` images."""
        hits, misses = share * count, (1 - share) * count
        low = betaincinv(hits, misses + 1, TAIL) if hits else 0
        high = betaincinv(hits + 1, misses, 1 - TAIL) if misses else 1
        return cls(float(low), share, float(high))

    def __add__(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.likely + other.likely, self.high + other.high)

    def __mul__(self, factor: float) -> "Span":
        return Span(self.low * factor, self.likely * factor, self.high * factor)

    def at_most(self, limit: float) -> "Span":
        return Span(min(self.low, limit), min(self.likely, limit), min(self.high, limit))
