"""A cause: what a detector saw, as data. It becomes a finding once it is priced, ranked and worded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import msgspec

from obsdk._findings.edits import Edit

if TYPE_CHECKING:
    from obsdk._model.application import Application


@dataclass(frozen=True)
class Fix:
    """One complete change, which can be applied as it stands."""

    text: str
    settings: Mapping[str, str] = field(default_factory=dict)
    """Every setting that it takes, with its new value as the framework spells it."""
    parallelism: Mapping[str, int] = field(default_factory=dict)
    """By operator."""
    changes_code: bool = False


@dataclass(frozen=True)
class Operator:
    """A step of a query's plan."""

    id: str
    name: str
    """The engine's own, such as `BatchEvalPython`."""
    query_id: str | None = None


@dataclass(frozen=True)
class SourceLine:
    """A place in the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Throughput:
    """A stream finding's price: the source records a second that the job can sustain, now and after the first fix."""

    actual_per_s: float
    predicted_per_s: float
    catch_up_s: float | None = None
    """How long the backlog would then last; None if it is unknown, or would never be worked off."""
    at_most: bool = False
    """Whether the prediction is only a bound."""
    missing: str | None = None
    """Why it is a bound, and the measurement that would settle it."""


@dataclass(frozen=True)
class Words:
    """A finding's sentences."""

    summary: str = ""
    """The cause as a subject, such as "One hot join key"."""
    evidence: str = ""
    fixes: Iterable[Fix] = ()
    """Alternatives, best first."""
    no_help: str | None = None
    """A tempting change that would do nothing, and why."""
    basis: str | None = None
    """Where the price or the bound comes from."""


class _ByKeyword(msgspec.StructMeta):
    """Structs do not inherit `kw_only`."""

    def __new__(cls, *definition: Any, **options: Any) -> Any:
        return super().__new__(cls, *definition, kw_only=True, **options)


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
class _Evidence(msgspec.Struct, metaclass=_ByKeyword, frozen=True, eq=False):
    """A struct, since compiling a dataclass for each kind would add 0.1 s to every command."""


class Cause(_Evidence):
    """Subclass it to declare a kind: set `kind`, add the evidence as fields, and write `words`.

    The docstring's first paragraph is the kind's meaning, and the second what to change. A subclass that does not set
    `kind` is other evidence for its parent's kind. Its fields are the finding's `details`, less those
    that start with `_`. It is a frozen `msgspec.Struct`, so only one of a class's bases can add fields.
    """

    kind: ClassVar[str]
    label: ClassVar[str | None] = None
    """Its name under "Checked and fine" and "Cannot see"; by default the kind's, with spaces."""
    explains: ClassVar[tuple[str, ...]] = ()
    """The kinds that it explains away, where it `covers` them."""

    span_id: str | None = None
    """The span that it is about."""
    stage_ids: tuple[str, ...] = ()
    """Where one change would cure several stages, the framework's ids of all, starting with that span's."""
    operator: Operator | None = None
    source: SourceLine | None = None
    failure_class: str | None = None
    """For a failure, its class, such as `container_memory`."""
    edits: tuple[Edit, ...] = ()
    """The run as it would be without the cause."""
    least_edits: tuple[Edit, ...] = ()
    most_edits: tuple[Edit, ...] = ()
    """Where it is unsure how much the fix removes, the least and the most that it could. They widen a price's range,
    and the most is the bound."""
    figure: Literal["price", "bound", "sign", "resources"] = "price"
    """What the saving of its edits is: its price, the most that it could save, or only a sign that it matters.
    With `resources`, the edits save those and not time."""
    at_most_s: float | None = None
    """A bound that needs no simulator."""
    throughput: Throughput | None = None
    """For a stream, what the model of a stream makes of its edits."""
    off_path_s: float | None = None
    """What it costs its own stages, where they are off the critical path."""

    def words(self, app: Application) -> Words:
        """Its sentences, where the framework's `Advice` has none."""
        raise NotImplementedError

    def matters(self, saving_s: float, app: Application) -> bool:
        """Whether it is worth reporting, now that its edits are known to save so much."""
        return self.figure == "resources" or saving_s >= app.worthwhile_s or self.is_off_path(saving_s, app)

    def is_off_path(self, saving_s: float, app: Application) -> bool:
        """Whether it is large, and saves little only because its stages are off the critical path."""
        return saving_s < app.worthwhile_s and (self.off_path_s or 0) >= max(1.5 * app.worthwhile_s, 2 * saving_s)

    def covers(self, other: Cause) -> bool:
        """Whether it is the reason for a cause of a kind that it `explains`."""
        return other.span_id == self.span_id

    def stands(self, others: Sequence[Cause]) -> bool:
        """Whether it is reported beside the other causes that matter."""
        return not any(self.kind in other.explains and other.covers(self) for other in others)


@dataclass(frozen=True)
class Looked:
    """A detector's word on a kind. Without it, a kind that was not found is neither "fine" nor "unseen"."""

    kind: type[Cause]
    could_see: bool = True
    """Whether this input would have shown it."""
    why_not: str | None = None
    seen: bool = False
    """Whether there were signs of it. It is then not fine, even if no cause is large or sure enough to list."""


@dataclass(frozen=True)
class Remark:
    """Further evidence for whichever findings are about a span."""

    span_id: str
    text: str
    details: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Advice:
    """How one framework words the kinds that others detect. Return it from `obsdk_analyses`."""

    framework: str
    wordings: Mapping[type[Cause], Callable[[Any, Application], Words | Iterable[Fix]]]
    """Each gives the fixes alone, or `Words`. Whatever it leaves empty comes from the cause's own words."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """The framework's own words for `executor`, `job`, kinds' labels and its own name."""
