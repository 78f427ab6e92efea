"""What an agent and the service say to each other."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}$"
MAX_TEXT = 2000

Name = Annotated[str, Field(pattern=NAME)]


class CheckIn(BaseModel):
    """A device, and how its health check went."""

    model_config = ConfigDict(extra="forbid")

    labels: list[Name] = Field([], max_length=32, description="What else a job may ask for it by.")
    identity: str = Field("", max_length=MAX_TEXT)
    fault: str | None = Field(None, min_length=1, max_length=MAX_TEXT, description="Null if it is healthy.")


class Assignment(BaseModel):
    """One attempt at one of a job's device runs. It is the agent's only for as long as the lease is renewed."""

    job: str
    position: int
    attempt: int
    lease_seconds: float


class Claim(BaseModel):
    run: Assignment | None = Field(description="Null if there is nothing for the device to do.")
    quarantined: bool = Field(description="If so, it gets no work until it checks in healthy.")
