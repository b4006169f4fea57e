"""What every section of golem.yaml is built from."""

from typing import Annotated

import msgspec

Positive = Annotated[int, msgspec.Meta(gt=0, le=1_000_000_000)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1_000_000_000)]


class Section(msgspec.Struct, rename="camel", kw_only=True):
    """A mapping in golem.yaml. A field `max_tokens` is the key `maxTokens`."""
