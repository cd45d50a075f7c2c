"""What a model file records of each shard behind it."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Shard:
    name: str
    fingerprint: str

    @classmethod
    def of(cls, name: str | None, fingerprint: str) -> "Shard":
        """Shards without a name must not share one, or one would pass for another's old version."""
        return cls(name or f"unnamed-{fingerprint[:8]}", fingerprint)

    @property
    def is_named(self) -> bool:
        """False for rows that came from an array, a data frame or a pipe."""
        return self.name != f"unnamed-{self.fingerprint[:8]}"
