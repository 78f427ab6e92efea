"""What a target file holds, and the questions that passes ask of it."""

from collections import deque
from functools import cached_property
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

DDR = "DDR"  # the one tier that cores share, and the only one whose name is fixed
MAX_ON_CHIP = 64 << 20

Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,31}$")]
Count = Annotated[int, Field(gt=0, le=2**50)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Tier(Table):
    capacity: Count = Field(description="Bytes; for one core, except in DDR.")
    alignment: int = Field(gt=0, le=2**16, multiple_of=8, description="Buffers, and rows on chip, start on this.")


class Path(Table):
    source: Name
    destination: Name
    pipe: Name
    bytes_per_cycle: Count


class Cube(Table):
    pipe: Name
    left: Name
    right: Name
    accumulator: Name
    block: Count = Field(description="Its time rounds each axis up to this.")
    macs_per_cycle: dict[str, Count] = Field(description="By operand dtype. Others multiply on the vector unit.")


class Vector(Table):
    pipe: Name
    tier: Name
    bytes_per_cycle: Count
    slow_factor: Count = Field(description="Division and transcendental functions take this many times longer.")


class Latency(Table):
    ddr: int = Field(ge=0)
    other: int = Field(ge=0)


class Target(Table):
    name: str = Field(min_length=1, max_length=100)
    description: str = ""
    cores: int = Field(gt=0, le=127)
    clock_mhz: Count
    flag_ids: int = Field(ge=0, le=1024, description="For each ordered pair of pipes.")
    ddr_bytes_per_cycle: Count = Field(description="For all cores together.")
    latency: Latency
    tiers: dict[Name, Tier]
    paths: list[Path]
    cube: Cube
    vector: Vector

    @model_validator(mode="after")
    def _is_a_whole_machine(self) -> Self:
        if DDR not in self.tiers:
            raise ValueError(f"tiers.{DDR}: every target needs this tier")
        cube = self.cube
        units = {"vector.tier": self.vector.tier}
        units |= {"cube.left": cube.left, "cube.right": cube.right, "cube.accumulator": cube.accumulator}
        ends = {f"paths.{k}.source": path.source for k, path in enumerate(self.paths)}
        ends |= {f"paths.{k}.destination": path.destination for k, path in enumerate(self.paths)}
        for key, tier in (units | ends).items():
            if tier not in self.tiers:
                raise ValueError(f"{key}: {tier!r} is none of the tiers ({', '.join(self.tiers)})")
        for key, tier in units.items():
            if tier == DDR:
                raise ValueError(f"{key}: a unit works on an on-chip tier, not on {DDR}")
        for name, size in self.capacities().items():
            if name != DDR and size > MAX_ON_CHIP:
                raise ValueError(f"tiers.{name}.capacity: an on-chip tier is simulated up to {MAX_ON_CHIP:,} bytes")
        trips = [(DDR, cube.left), (DDR, cube.right), (cube.accumulator, DDR)]
        for source, destination in [*trips, (DDR, self.vector.tier), (self.vector.tier, DDR)]:
            if self.route(source, destination) is None:
                raise ValueError(f"paths: none leads from {source} to {destination}")
        return self

    @cached_property
    def pipes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(path.pipe for path in self.paths), self.cube.pipe, self.vector.pipe]))

    @cached_property
    def _paths(self) -> dict[tuple[str | None, str | None], Path]:
        return {(path.source, path.destination): path for path in self.paths}

    def path(self, source: str | None, destination: str | None) -> Path | None:
        return self._paths.get((source, destination))

    def route(self, source: str, destination: str) -> tuple[str, ...] | None:
        """Find the tiers that a move passes through after `source`, by the fewest copies."""
        routes: dict[str, tuple[str, ...]] = {source: ()}
        frontier = deque([source])
        while frontier and destination not in routes:
            tier = frontier.popleft()
            for path in self.paths:
                if path.source == tier and path.destination not in routes:
                    routes[path.destination] = (*routes[tier], path.destination)
                    frontier.append(path.destination)
        return routes.get(destination)

    def cube_takes(self, dtype: str) -> bool:
        return dtype in self.cube.macs_per_cycle

    def row_alignment(self, tier: str) -> int:
        return 1 if tier == DDR else self.tiers[tier].alignment

    def capacities(self) -> dict[str, int]:
        return {name: tier.capacity for name, tier in self.tiers.items()}
