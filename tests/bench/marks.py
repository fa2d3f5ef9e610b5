"""Makes the resume mark of a place that would take hours to reach. See lib/feed/mark.c."""

import string

DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase + "_-"
VERSION = 1
MASK = 2**64 - 1


def splitmix(seed: int, n: int) -> int:
    z = (seed + (n + 1) * 0x9E3779B97F4A7C15) & MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def numbers_of(mark: str) -> list[int]:
    numbers, number, shift = [], 0, 0
    for character in mark.partition("-")[2]:
        more, bits = divmod(DIGITS.index(character), 32)
        number, shift = number | bits << shift, shift + 5
        if not more:
            numbers.append(number)
            number = shift = 0
    return numbers


def spelled(number: int) -> str:
    return DIGITS[number] if number < 32 else DIGITS[32 + number % 32] + spelled(number // 32)


def moved(mark: str, step: int, tokens: int) -> str:
    """A mark of the same feed for a step that ends after so many tokens, between two documents of
    the first phase, with no batch left in best-fit's buffer."""
    _version, _checksum, options, _hash, _batches, _steps, *rest = numbers_of(mark)
    fields = [options, 0, 0, 0, *rest[:4], tokens, 0, 0, 0]  # rest begins with the blend's digest
    checksum = step
    for place, field in enumerate(fields, 2):
        checksum = splitmix(checksum + place, field) if field else checksum
    return f"step{step}-" + "".join(map(spelled, [VERSION, checksum % 2**15, *fields]))
