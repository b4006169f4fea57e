# Build it from the root of the clone: docker build -f deploy/Dockerfile -t golemd .
# It has the anthropic, openai and worker engines. Mount an assistant directory at /assistant.

FROM python:3.11-slim AS build
WORKDIR /source
COPY README.md constraints.txt pyproject.toml ./
COPY clients/python/golemd clients/python/golemd
COPY server server
RUN python -m venv /opt/golemd && /opt/golemd/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/golemd /opt/golemd
ENV PATH=/opt/golemd/bin:$PATH HOME=/tmp
WORKDIR /assistant
# Only a SQLite store is written here. With PostgreSQL, all of the file system may be read-only.
RUN install -d -o 10001 -g 10001 -m 700 /assistant/.golem
USER 10001:10001
EXPOSE 50051 50052 9464
ENTRYPOINT ["golemd"]
CMD ["serve", "--listen", "0.0.0.0:50051", "--health-listen", "0.0.0.0:50052", "--metrics-listen", "0.0.0.0:9464"]
