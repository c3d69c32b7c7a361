"""Ask a cluster again and again where its groups are."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import obsdk
from obsdk_kafka.read.broker.address import Address
from obsdk_kafka.read.groups import Partition, job_id, role_of
from obsdk_kafka.read.progress import PATIENCE_NS, SECOND, Mark, Meter, Place, Stretch
from obsdk_kafka.read.tables import TABLES

try:
    from obsdk_kafka.read.broker.cluster import Cluster
    from obsdk_kafka.read.broker.properties import client_settings
except ImportError:
    raise obsdk.MissingExtraError("a kafka:// address", "kafka") from None

_PAUSE_S, _LISTING_S = 0.25, 30
_SHORTEST_NS, _ENOUGH_NS, _LONGEST_NS = 4 * SECOND, 8 * SECOND, 18 * SECOND
_POLLS_IN_A_RATE = 30
"""A commit is seen up to one poll late, so a rate over this many is within about 3%."""
# By default, Streams commits every 30 s and a sink connector every 60 s.
_PATIENCE_NS = {"streams": 65 * SECOND, "connector": 125 * SECOND}
_RARE_COMMITS_NS = 90 * SECOND
"""While its oldest record is younger, a member that stands still may only commit rarely, as Flink does."""
_REBALANCING = ("PREPARING_REBALANCING", "COMPLETING_REBALANCING")
_BY_NUMBER = ("", "range", "stream")


@dataclass
class _Group:
    meter: Meter
    role: str = "group"
    members: int | None = None
    """None where they cannot be seen, as when consumers assign partitions to themselves."""
    owners: dict[Partition, str] = field(default_factory=dict)
    offsets: dict[Partition, int] = field(default_factory=dict)
    uncommitted: dict[Partition, int] = field(default_factory=dict)
    """The ends of its partitions that have no commit."""
    unseen: set[Partition] = field(default_factory=set)
    by_number: bool = True
    commits_unowned: bool = False
    rebalancing: bool = False

    def describe(self, description: Any, offsets: dict[Partition, int]) -> None:
        advanced = any(offset > self.offsets.get(key, offset) for key, offset in offsets.items())
        self.offsets = offsets
        if description and description.state.name in _REBALANCING:
            self.rebalancing = True  # It shows no assignment meanwhile, so the last one stands.
            return
        if description and description.state.name == "DEAD":  # So a broker describes a group of the Streams protocol.
            description, self.role = None, "streams"
        members = description.members if description else []
        clients = Counter(member.client_id for member in members)
        self.owners = {
            (held.topic, held.partition): member.client_id if clients[member.client_id] == 1 else member.member_id
            for member in members
            for held in member.assignment.topic_partitions
        }
        self.rebalancing = False
        self.commits_unowned = not members and (self.commits_unowned or (advanced and self.members == 0))
        self.members = None if not description or self.commits_unowned else len(members)
        self.by_number = not description or (description.partition_assignor or "") in _BY_NUMBER
        self.role = role_of(clients) or self.role
        self.meter.patience_ns = _PATIENCE_NS.get(self.role, PATIENCE_NS)

    def read(self, now: int, places: dict[Partition, Place]) -> list[Stretch]:
        held: dict[str | None, dict[Partition, Place]] = defaultdict(dict)
        for partition, place in places.items():
            held[self.owners.get(partition)][partition] = place
        self.meter.keep_only(held, places)
        found = (self.meter.read(member, Mark(now, member, own, self.members)) for member, own in held.items())
        return [stretch for stretch in found if stretch]


class Brokers(obsdk.SourceReader):
    """A cluster is one application. `analyze` asks until it knows every member's rate, and `watch` for ever."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._follower: _Follower | None = None
        self._answered = True

    def read(self, sources: Sequence[obsdk.Source]) -> None:
        for source in sources:
            follower = None
            try:
                follower = _Follower(self.loader, source)
                follower.sample()
            except obsdk.InputError as error:
                self.loader.discard(follower.app if follower else None)
                self.loader.reject(error)

    def feed(self, source: obsdk.Source, _: bytes) -> None:
        self._follower = self._follower or _Follower(self.loader, source)
        if time.monotonic() < self._follower.due:
            return
        try:
            self._follower.poll()
            self._answered = True
        except obsdk.InputError as error:
            if self._answered:
                self.loader.warn(f"{error}; still trying", "server_lost")
            self._answered = False


class _Follower:
    def __init__(self, loader: obsdk.Loader, source: obsdk.Source) -> None:
        self._address = address = Address.parse(source.url or "")
        settings = client_settings(address.config) if address.config else {}
        self._cluster = Cluster(address.name, address.servers, settings)
        self._groups: dict[str, _Group] = {}
        self._told: set[tuple[str, str]] = set()
        self._list()
        if not self._groups and not loader.watching:
            which = "no group of that name" if address.groups else "no consumer group"
            raise obsdk.InputError(f"{address.name}: shows {which}; a login needs the right to Describe a group")
        self.due = 0.0
        self.app = app = loader.application("kafka", self._cluster.id)
        app.name = ", ".join(self._groups) if 0 < len(self._groups) <= 3 else address.name
        app.streaming, app.status, app.start_ns = True, "running", time.time_ns()
        for table in TABLES:
            app.create(table)

    def sample(self) -> None:
        began, longest_gap_s = time.monotonic(), 0.0
        while True:
            asked = time.monotonic()
            self.poll()
            if self._is_enough(time.monotonic() - began, longest_gap_s):
                break
            longest_gap_s = max(longest_gap_s, self.due - asked)
            time.sleep(max(self.due - time.monotonic(), 0))
        self._add([(group, stretch) for group in self._groups.values() for stretch in group.meter.unmeasured()])
        if not self.app.has("kafka_lag") and self._cluster.refusals:
            what, why = next(iter(self._cluster.refusals.items()))
            raise obsdk.InputError(f"{self._address.name}: did not tell of {what} ({why}); check the login's rights")
        for name in (name for name, group in self._groups.items() if group.rebalancing):
            self.app.notes.append(f"Group {name} was rebalancing when it was last seen.")

    def _is_enough(self, elapsed_s: float, gap_s: float) -> bool:
        if self._address.seconds:
            return elapsed_s >= self._address.seconds
        meters = [group.meter for group in self._groups.values()]
        enough_ns = min(max(round(_POLLS_IN_A_RATE * gap_s * SECOND), _ENOUGH_NS), _LONGEST_NS)
        return all(m.has_covered(enough_ns) or elapsed_s * SECOND > 2 * m.patience_ns + _ENOUGH_NS for m in meters)

    def _list(self) -> None:
        patterns = self._address.groups or ["*"]
        names = [name for name in self._cluster.groups() if any(name == p or fnmatchcase(name, p) for p in patterns)]
        self._groups = {n: self._groups.get(n) or _Group(Meter(n, _SHORTEST_NS)) for n in names}
        self._listed = time.monotonic()

    def poll(self) -> None:
        began = time.monotonic()
        if began - self._listed > _LISTING_S:
            self._list()
        descriptions = self._cluster.descriptions(list(self._groups))
        # Ends are read after commits, so that no lag is negative.
        commits = self._cluster.commits(self._groups)
        for name, offsets in commits.items():
            self._groups[name].describe(descriptions.get(name), offsets)
        wanted = {name: set(self._groups[name].owners or offsets) for name, offsets in commits.items()}
        ends = self._cluster.ends(set().union(*wanted.values()))
        now = self.app.end_ns = time.time_ns()
        ended = []
        for name, offsets in commits.items():
            group, known = self._groups[name], wanted[name] & ends.keys()
            # A partition that never had a record needs no commit.
            offsets = {key: 0 for key in known if not ends[key]} | offsets
            places = {key: Place(offsets[key], ends[key]) for key in known & offsets.keys()}
            # Records that come where it has never committed are a load that its rates would leave out.
            before, group.uncommitted = group.uncommitted, {key: ends[key] for key in known - offsets.keys()}
            group.unseen = {
                key for key, end in group.uncommitted.items() if key in group.unseen or end > before.get(key, end)
            }
            ended += [(group, stretch._replace(measured=not group.unseen)) for stretch in group.read(now, places)]
            if len(places) < len(known):
                message = f"group {name} had committed no offset on some of its partitions, whose lag is left out"
                self._tell_once("no_commit", name, message, "capture its consumers, if they keep offsets elsewhere")
        self._add(ended)
        for what, why in self._cluster.refusals.items():
            self._tell_once("refused", what, f"the brokers did not tell of {what} ({why})", "check the login's rights")
        # Leave the brokers alone for most of the time, however many groups they have.
        self.due = time.monotonic() + max(_PAUSE_S, 3 * (time.monotonic() - began))

    def _add(self, ended: list[tuple[_Group, Stretch]]) -> None:
        behind = [_behind(stretch) for _, stretch in ended]
        starts = self._cluster.starts(set().union(*behind))
        for (group, stretch), offsets, ages in zip(ended, behind, self._cluster.ages_ns(behind), strict=True):
            name, last = group.meter.group, stretch.last
            if last.position == stretch.first.position and 0 < max(ages.values(), default=0) < _RARE_COMMITS_NS:
                stretch = stretch._replace(measured=False)
            group.meter.add_reading(self.app, stretch, ages)
            for (topic, number), place in last.places.items():
                where = {"group_id": name, "member": last.member, "topic": topic, "partition": number}
                figures = {"position": place.position, "lag": place.lag, "age_ns": ages.get((topic, number))}
                self.app.add("kafka_lag", time_ns=last.time_ns, **where, **figures)
            if deleted := sum(max(starts.get(key, 0) - offset, 0) for key, offset in offsets.items()):
                message = f"{deleted:,} offsets in the lag of group {name} were deleted before it read them"
                self._tell_once("deleted_unread", name, message, "raise the topic's retention.ms")
        for name, group in {group.meter.group: group for group, _ in ended}.items():
            job = {"key": name, "name": name, "attributes": {"kafka.group": name, "kafka.role": group.role}}
            self.app.add("span", id=job_id(name), parent_id=self.app.ROOT, kind="job", **job)
            group.meter.add_operator(self.app, group.members, by_number=group.by_number)

    def _tell_once(self, code: str, subject: str, message: str, remedy: str) -> None:
        if (code, subject) not in self._told:
            self._told.add((code, subject))
            self.app.add_gap(code, message, remedy)


def _behind(stretch: Stretch) -> dict[Partition, int]:
    """The positions that are worth dating: those short of where their partitions ended when the stretch began."""
    first = stretch.first.places
    return {
        key: place.position
        for key, place in stretch.last.places.items()
        if stretch.last.backlog and place.position < (first[key].end or 0)
    }
