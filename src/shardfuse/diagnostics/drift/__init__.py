"""Whether a shard differs from a history by more than its shards differ from each other."""

from shardfuse.errors import UsageError

ALARM_RATE = 0.01
SHORT_HISTORY = 8  # shards; fewer have not shown a week's variation


def check_alarm_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise UsageError(f"--alarm-rate must be above 0 and below 1, not {rate:g}")
