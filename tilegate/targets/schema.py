"""What a target file holds, and the questions that passes ask of it."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from tilegate.targets.units import Count, Cube, Name, Table, Unit, Vector

DDR = "DDR"  # what the off-chip memory is called, unless a target says otherwise
MAX_ON_CHIP = 64 << 20


class Tier(Table):
    capacity: Count = Field(description="Bytes; for one core, unless it is shared.")
    alignment: int = Field(gt=0, le=2**16, multiple_of=8, description="Buffers, and rows of tiles, start on this.")
    shared: bool = Field(False, description="All cores see the same bytes, so tensors can stay there between kernels.")


class Path(Table):
    source: Name
    destination: Name
    pipe: Name
    bytes_per_cycle: Count
    cycles_per_run: int = Field(0, ge=0, le=2**20, description="Paid for each run of contiguous bytes.")


class Latency(Table):
    ddr: int = Field(ge=0)
    other: int = Field(ge=0)


class Target(Table):
    name: str = Field(min_length=1, max_length=100)
    description: str = ""
    cores: int = Field(gt=0, le=127)
    clock_mhz: Count
    flag_ids: int = Field(ge=0, le=1024, description="For each ordered pair of pipes.")
    off_chip: Name = Field(DDR, description="The tier that holds inputs, outputs and weights. It is always shared.")
    ddr_bytes_per_cycle: Count = Field(description="Of the off-chip tier, for all cores together.")
    latency: Latency
    tiers: dict[Name, Tier]
    paths: list[Path]
    cube: Cube | None = None
    vector: Vector
    units: dict[Name, Unit] = Field({}, description="Any further cubes and vector units.")

    @model_validator(mode="after")
    def _is_a_whole_machine(self) -> Self:
        if self.off_chip not in self.tiers:
            raise ValueError(f"tiers.{self.off_chip}: every target needs this tier, or another named in `off_chip`")
        if taken := self.units.keys() & {"cube", "vector"}:
            raise ValueError(f"units.{min(taken)}: that name is for the table [{min(taken)}]")
        worked_on = dict(self._tiers_of_units())
        ends = {f"paths.{k}.source": path.source for k, path in enumerate(self.paths)}
        ends |= {f"paths.{k}.destination": path.destination for k, path in enumerate(self.paths)}
        for key, tier in (worked_on | ends).items():
            if tier not in self.tiers:
                raise ValueError(f"{key}: {tier!r} is none of the tiers ({', '.join(self.tiers)})")
        for key, tier in worked_on.items():
            if self.is_shared(tier):
                raise ValueError(f"{key}: a unit works on an on-chip tier of its own core, not on {tier}")
        for name, size in self.capacities().items():
            if name != self.off_chip and size > MAX_ON_CHIP:
                raise ValueError(f"tiers.{name}.capacity: an on-chip tier is simulated up to {MAX_ON_CHIP:,} bytes")
        for source, destination in self._needed_routes():
            if self.route(source, destination) is None:
                raise ValueError(f"paths: none leads from {source} to {destination}")
        return self

    def _tiers_of_units(self) -> Iterator[tuple[str, str]]:
        for name, unit in self.all_units.items():
            for field in ("left", "right", "accumulator") if isinstance(unit, Cube) else ("tier",):
                yield f"{self.key_of(name)}.{field}", getattr(unit, field)

    def _needed_routes(self) -> Iterator[tuple[str, str]]:
        for memory in (self.off_chip, *self.shared_on_chip):
            for cube in self.cubes:
                yield from ((memory, cube.left), (memory, cube.right), (cube.accumulator, memory))
            for vector in self.vectors:
                yield from ((memory, vector.tier), (vector.tier, memory))

    # Units.

    @cached_property
    def all_units(self) -> dict[str, Cube | Vector]:
        """Every unit by its name, in the order in which they are offered an op."""
        return {**({"cube": self.cube} if self.cube else {}), "vector": self.vector, **self.units}

    @cached_property
    def cubes(self) -> list[Cube]:
        return [unit for unit in self.all_units.values() if isinstance(unit, Cube)]

    @cached_property
    def vectors(self) -> list[Vector]:
        return [unit for unit in self.all_units.values() if isinstance(unit, Vector)]

    def name_of(self, unit: Cube | Vector) -> str:
        return next(name for name, each in self.all_units.items() if each is unit)

    def key_of(self, name: str) -> str:
        """Get a unit's key in the target file."""
        return f"units.{name}" if name in self.units else name

    def cube_for(self, a: str, b: str) -> Cube | None:
        return next((cube for cube in self.cubes if cube.rate(a, b)), None)

    def cube_takes(self, dtype: str) -> bool:
        return self.cube_for(dtype, dtype) is not None

    def vector_for(self, kind: str, *dtypes: str) -> Vector | None:
        return next((unit for unit in self.vectors if not unit.lacks(kind, dtypes)), None)

    @cached_property
    def pipes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.pipe for each in (*self.paths, *self.all_units.values())))

    # Memories.

    @cached_property
    def shared_on_chip(self) -> tuple[str, ...]:
        return tuple(name for name, tier in self.tiers.items() if tier.shared and name != self.off_chip)

    def is_shared(self, tier: str | None) -> bool:
        return tier == self.off_chip or tier in self.shared_on_chip

    @cached_property
    def bases(self) -> dict[str, int]:
        """Where each shared tier begins in the one map that tensors' addresses are in. The off-chip one comes last."""
        bases, end = {}, 0
        for name in (*self.shared_on_chip, self.off_chip):
            bases[name] = end + -end % self.tiers[name].alignment
            end = bases[name] + self.tiers[name].capacity
        return bases

    def row_alignment(self, tier: str) -> int:
        return 1 if self.is_shared(tier) else self.tiers[tier].alignment

    def capacities(self) -> dict[str, int]:
        return {name: tier.capacity for name, tier in self.tiers.items()}

    @cached_property
    def _paths(self) -> dict[tuple[str | None, str | None], Path]:
        return {(path.source, path.destination): path for path in self.paths}

    @cached_property
    def pays_for_strides(self) -> bool:
        return any(path.cycles_per_run for path in self.paths)

    def path(self, source: str | None, destination: str | None) -> Path | None:
        return self._paths.get((source, destination))

    def route(self, source: str, destination: str) -> tuple[str, ...] | None:
        """Find the tiers that a move passes through after `source`, by the fewest copies.

        Of the shared tiers, only the off-chip one has scratch for a tile on its way.
        """
        routes: dict[str, tuple[str, ...]] = {source: ()}
        frontier = deque([source])
        while frontier and destination not in routes:
            tier = frontier.popleft()
            for path in self.paths:
                if path.source == tier and path.destination not in routes:
                    routes[path.destination] = (*routes[tier], path.destination)
                    if path.destination not in self.shared_on_chip:
                        frontier.append(path.destination)
        return routes.get(destination)
