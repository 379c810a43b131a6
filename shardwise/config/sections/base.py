"""What the sections share."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from shardwise.records import Stage

MAX_COLUMNS = 20_000
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _expand_ranges(names: tuple[str, ...]) -> tuple[str, ...]:
    expanded: list[str] = []
    for name in names:
        if match := _RANGE.search(name):
            first, last = match.groups()
            if not 0 <= int(last) - int(first) <= MAX_COLUMNS - len(expanded):
                raise ValueError(f"{name} must count upwards, to at most {MAX_COLUMNS:,} columns")
            before, after = name[: match.start()], name[match.end() :]
            expanded += (f"{before}{n:0{len(first)}}{after}" for n in range(int(first), int(last) + 1))
        else:
            expanded.append(name)
    return tuple(expanded)


def plain_login(url: str) -> str:
    """Refuse a login that could not be told from the rest of its URL, and so would be stored with it."""
    if re.match(r"(?i)s3://[^/]*[:@]", url):
        raise ValueError("an S3 address takes no login; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if re.match(r"[\w+]+://[^/?@:\[]*:(?!\d*[/?]|\$\{\w+\}[/?])[^@]*[/?#][^@]*@", url):
        raise ValueError("a password in a URL must have / written as %2F, ? as %3F and # as %23")
    return url


def _plain_logins(files: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(plain_login, files))


Texts = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=str | list[str | float])]
Names = Annotated[Texts, AfterValidator(_expand_ranges)]
Files = Annotated[Texts, AfterValidator(_plain_logins)]


@dataclass(frozen=True)
class Affects:
    """Marks the first stage whose work a section, or one setting in it, can change. None: it changes no result.

    Fingerprints alone decide what runs. But a digest cannot say why, so `plan` words its reasons from these.
    """

    stage: Stage | None


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


def section_of(annotation: Any) -> type[Section] | None:
    """Return the section that a field holds, alone, in a list or as one choice."""
    choices = (annotation, *get_args(annotation))
    return next((choice for choice in choices if isinstance(choice, type) and issubclass(choice, Section)), None)
