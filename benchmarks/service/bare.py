"""The yardstick for submitting: a FastAPI route that inserts one row, through the same libraries."""

import sys
import uuid

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from tilegate.service.server import listen, url_of


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "bare"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]


class Named(BaseModel):
    name: str


def main(database_url: str) -> None:
    app, engine = FastAPI(), create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)

    @app.post("/rows", status_code=202)
    def add(given: Named) -> dict[str, str]:
        row_id = uuid.uuid4().hex
        with Session(engine) as session, session.begin():
            session.add(Row(id=row_id, name=given.name))
        return {"id": row_id}

    listener = listen("127.0.0.1", 0, lambda: False)
    print(url_of(listener), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
