"""An immutable map whose changed copies share nearly all of their memory."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_WIDTH = 64


class PersistentMap(Generic[K, V]):
    """Three levels of small dicts, chosen by the key's hash. A change copies one of each."""

    __slots__ = ("_root",)

    def __init__(self, root: dict[int, dict[int, dict[K, V]]] | None = None) -> None:
        self._root = root or {}

    def get(self, key: K) -> V | None:
        outer, inner = _place(key)
        return self._root.get(outer, {}).get(inner, {}).get(key)

    def set(self, key: K, value: V) -> "PersistentMap[K, V]":
        outer, inner = _place(key)
        branch = self._root.get(outer, {})
        leaf = {**branch.get(inner, {}), key: value}
        return PersistentMap({**self._root, outer: {**branch, inner: leaf}})


def _place(key: Hashable) -> tuple[int, int]:
    return divmod(hash(key) % (_WIDTH * _WIDTH), _WIDTH)
