# One image for the API, the workers and migrations. docker-compose.yml gives each its command.
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/tilegate
WORKDIR /source
COPY . .
# pip also compiles bytecode, without which each worker would take seconds longer to start.
RUN /opt/tilegate/bin/pip install --constraint requirements.lock .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home tilegate && install --directory --owner tilegate --group tilegate /data
COPY --from=build /opt/tilegate /opt/tilegate
ENV PATH=/opt/tilegate/bin:$PATH PYTHONUNBUFFERED=1 TILEGATE_DATA=/data
USER 10001
WORKDIR /data
EXPOSE 8000
CMD ["tilegate", "--help"]
