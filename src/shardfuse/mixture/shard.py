"""What a model file records of each shard behind it."""

from dataclasses import dataclass, field

from shardfuse.mixture.sketch import Sketch


@dataclass(frozen=True, order=True)
class Shard:
    """A shard is identified by its name and fingerprint, whether or not it has a sketch."""

    name: str
    fingerprint: str
    sketch: Sketch | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, name: str | None, fingerprint: str, sketch: Sketch | None = None) -> "Shard":
        """Shards without a name must not share one, or one would pass for another's old version."""
        return cls(name or _stand_in_name(fingerprint), fingerprint, sketch)

    @property
    def is_named(self) -> bool:
        """False for rows that came from an array, a data frame or a pipe."""
        return self.name != _stand_in_name(self.fingerprint)


def _stand_in_name(fingerprint: str) -> str:
    return f"unnamed-{fingerprint[:8]}"
