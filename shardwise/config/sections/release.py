"""`release`: what becomes of a completed run's model."""

import re

USUAL_ALIAS = "production"
ALIAS_RULE = "may hold only letters, digits, - and _"


def is_alias(word: str) -> bool:
    return re.fullmatch(r"[\w-]+", word) is not None
