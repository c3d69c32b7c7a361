"""The names behind a chunk's keys."""

from functools import cache

from obsdk_profile._frames import NO_STACK
from obsdk_profile.read.jfr.chunk import Chunk
from obsdk_profile.read.recording import Stack

_PRIMITIVES = {
    "B": "byte",
    "C": "char",
    "D": "double",
    "F": "float",
    "I": "int",
    "J": "long",
    "S": "short",
    "Z": "boolean",
}


class Names:
    """A key that its pool lacks has no name, as in a recording that was dumped while the JVM wrote it."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._symbols, self._classes = chunk.pool("jdk.types.Symbol"), chunk.pool("java.lang.Class")
        self._methods, self._threads = chunk.pool("jdk.types.Method"), chunk.pool("java.lang.Thread")
        self.of_class, self.thread, self._method = cache(self._class), cache(self._thread), cache(self._name_method)
        self.stack = cache(self._stack)

    def _stack(self, key: int) -> Stack:
        raw = self._chunk.pool("jdk.types.StackTrace").get(key)
        if raw is None or not raw.methods.size:
            return Stack.of(NO_STACK)
        return Stack(tuple(map(self._method, raw.methods.tolist())), tuple(raw.lines.tolist()), raw.truncated)

    def os_tids(self) -> dict[int, int]:
        """By Java's thread id."""
        java_ids = {key: thread.get("javaThreadId") for key, thread in self._threads.items()}
        return {java_id: os_tid for key, java_id in java_ids.items() if java_id and (os_tid := self.thread(key)[0])}

    def _name_method(self, key: int) -> str:
        method = self._methods.get(key, {})
        owner, name = self.of_class(method.get("type", 0)), self._name(method) or "[unknown]"
        return f"{owner}.{name}" if owner else name

    def _class(self, key: int) -> str:
        name = self._name(self._classes.get(key, {})).replace("/", ".")
        element = name.lstrip("[")
        if element == name or name.endswith("]"):
            return name
        return _PRIMITIVES.get(element, element[1:].rstrip(";")) + "[]" * (len(name) - len(element))

    def _name(self, constant: dict[str, int]) -> str:
        return self._chunk.text(self._symbols.get(constant.get("name", 0), {}).get("string"))

    def _thread(self, key: int) -> tuple[int | None, str | None]:
        """Its OS id and its name."""
        thread = self._threads.get(key, {})
        name = self._chunk.text(thread.get("javaName")) or self._chunk.text(thread.get("osName"))
        os_tid = thread.get("osThreadId")
        return (os_tid if os_tid and os_tid < 2**63 else None), name or None
