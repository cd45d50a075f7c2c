"""Which inputs go into a result, so that each shard's rows count once and no history is lost."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardfuse.errors import ShardfuseError, warn
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.profile import Outline
from shardfuse.mixture.shard import Shard
from shardfuse.mixture.sketch import find_overlap

OWN_METHODS = ("fit", "written", "sklearn")  # those that make a shard's own model


@dataclass(frozen=True, eq=False)
class Input:
    """A model that was given to a command."""

    name: str  # as messages should show it
    model: Fitted
    is_output: bool = False  # the file that the result will replace

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.model.shards

    @property
    def outlines(self) -> tuple[Outline, ...]:
        """Those of its shards' outlines that it holds, each with its shard."""
        outlines = self.model.profile.outlines if self.model.profile else ()
        return tuple(replace(one, shard=one.shard or self.shards[0]) for one in outlines)

    @property
    def is_result(self) -> bool:
        """Whether it was combined or refined, and so is not a shard's own model."""
        return self.model.record.method not in OWN_METHODS


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sort names as people do, with day2 before day10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def in_time_order(inputs: Sequence[Input]) -> list[Input]:
    """Sort by name, and leave out any result that holds a shard whose own model is there."""
    own = {shard for item in inputs if not item.is_result for shard in item.shards}
    kept = [item for item in inputs if not item.is_result or own.isdisjoint(item.shards)]
    return sorted(kept, key=lambda item: natural_key(item.name))


def select(inputs: Sequence[Input], update: bool, allow_duplicates: bool) -> list[Input]:
    """Return the inputs that hold every shard exactly once, in an order set by their content."""
    inputs = sorted(inputs, key=lambda item: (item.shards, item.is_result, item.model.digest()))
    largest_first = sorted(inputs, key=lambda item: (-len(item.shards), not item.is_result))
    orders = [largest_first, largest_first[::-1]]
    if update:  # the output gives way last, so that running an update twice changes nothing
        orders.insert(0, sorted(largest_first, key=lambda item: item.is_output))
    choices = [_without_covered(order) for order in orders]
    chosen = next((set(kept) for kept in choices if not _shard_held_twice(kept)), None)
    if chosen is None and (clash := _shard_held_twice(choices[0])):
        raise ShardfuseError(
            f"{clash[0].name} and {clash[1].name} both hold shard {clash[2].name!r}, and each "
            "holds others too; combine the shards' own models instead of one of them"
        )
    kept = [item for item in inputs if item in (chosen or ())]
    _warn_of_refits(inputs, kept)
    if not allow_duplicates:
        refuse_duplicates([(item.name, item.shards) for item in kept])
    if not update:
        _refuse_stale(inputs, kept)
    return kept


def refuse_duplicates(holders: Sequence[tuple[str, Sequence[Shard]]]) -> None:
    """Refuse two shards that have the same content, or mostly the same rows.

    `holders` pairs each model's or table's name with its shards. Shards of one holder are not
    compared, as they were accepted when it was made.
    """
    entries = [(group, shard) for group, (_, shards) in enumerate(holders) for shard in shards]

    def refusal(pair: Sequence[tuple[int, Shard]], problem: str) -> ShardfuseError:
        both = " and ".join(_describe(shard, holders[group][0]) for group, shard in pair)
        return ShardfuseError(
            f"{both} {problem}, or pass --allow-duplicates if they really are two shards"
        )

    first: dict[str, tuple[int, Shard]] = {}
    for group, shard in entries:
        if (twin := first.setdefault(shard.fingerprint, (group, shard)))[0] != group:
            raise refusal([twin, (group, shard)], "have the same content; leave one out")
    sketched = [(group, shard) for group, shard in entries if shard.sketch]
    sketches = [shard.sketch for _, shard in sketched if shard.sketch]
    if found := find_overlap(sketches, [group for group, _ in sketched]):
        raise refusal(
            [sketched[index] for index in found],
            "have mostly the same rows, which would count twice; leave the older one out "
            "(rebuild a history that holds it), keep only the new rows in the newer one",
        )


def _describe(shard: Shard, holder: str) -> str:
    return holder if holder.endswith(shard.name) else f"shard {shard.name!r} in {holder}"


def _without_covered(order: Sequence[Input]) -> list[Input]:
    """Drop, in this order, each input whose shards are all held by the inputs that remain."""
    holders = Counter(shard for item in order for shard in item.shards)
    kept = []
    for item in order:
        if all(holders[shard] > 1 for shard in item.shards):
            holders.subtract(item.shards)
        else:
            kept.append(item)
    return kept


def _shard_held_twice(inputs: Sequence[Input]) -> tuple[Input, Input, Shard] | None:
    holder: dict[Shard, Input] = {}
    for item in inputs:
        for shard in item.shards:
            if holder.setdefault(shard, item) is not item:
                return holder[shard], item, shard
    return None


def _warn_of_refits(inputs: Sequence[Input], kept: Sequence[Input]) -> None:
    own = {item.shards: item for item in kept if not item.is_result}
    for item in inputs:
        twin = own.get(item.shards, item)
        if twin.name != item.name and not item.is_result:
            warn(f"{item.name} is skipped: {twin.name} has a shard of the same name and content")


def _refuse_stale(inputs: Sequence[Input], kept: Sequence[Input]) -> None:
    """Refuse an output or an earlier result that a glob may have picked up by accident."""
    given = {item.shards[0].name: item for item in inputs if not item.is_result}
    holders = Counter(shard for item in inputs for shard in item.shards)
    for item in inputs:
        if item.is_output and not item.is_result and len(holders) > 1:
            raise ShardfuseError(
                f"{item.name} is a shard's own model, which the result would replace; "
                "choose another output"
            )
    for item in kept:
        if not item.is_result or len(inputs) == 1:
            continue
        alone = [shard for shard in item.shards if holders[shard] == 1]
        if item.is_output and alone:
            raise ShardfuseError(
                f"{item.name} is both an input and the output, and holds shards that the other "
                f"inputs lack, such as {alone[0].name!r}; pass --update to keep them, or leave "
                "it out of the inputs to drop them"
            )
        if older := next((shard for shard in alone if shard.name in given), None):
            raise ShardfuseError(
                f"{item.name} holds a different {older.name!r} than {given[older.name].name}; "
                f"leave {item.name} out if that one is out of date, or make it the output and "
                "pass --update to count both"
            )
