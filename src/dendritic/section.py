"""A section of the config, and the one rule for which of its keys enter a hash."""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
# A column or class may well be called 2019.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

# Marks a key that changes no result.
UNHASHED = object()


class Earlier(NamedTuple):
    """Marks a key added after a release, with the value that gives that release's behaviour."""

    value: Any


def hashed(model: BaseModel) -> dict[str, Any]:
    """The keys that identify a result. Adding a marked key changes no existing hash."""
    values = model.model_dump()
    for key, field in type(model).model_fields.items():
        if UNHASHED in field.metadata or Earlier(values[key]) in field.metadata:
            del values[key]
        elif isinstance(getattr(model, key), BaseModel):
            values[key] = hashed(getattr(model, key))
    return values


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def idle_keys(self) -> dict[str, str]:
        """The keys that have no effect beside this section's other values, and why."""
        return {}


def as_list(given: object) -> object:
    return given if isinstance(given, list) else [given]


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
