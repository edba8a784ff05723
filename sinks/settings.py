"""Settings checked by pydantic, with its complaint put in one line that repeats no secret."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from wire.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], where: str, values: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[-1]  # a misspelt key comes last, and explains a missing one
        cause = "unknown setting" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join([where, *map(str, first["loc"]), cause])) from None
