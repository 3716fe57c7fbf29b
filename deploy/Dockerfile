# Untested: no Docker engine was at hand. Build from the repository's root:
#   docker build -f deploy/Dockerfile -t longrein .
FROM python:3.13-slim
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster]"
RUN useradd --create-home longrein && install -d -o longrein /workspace
USER longrein
ENTRYPOINT ["longrein", "--config", "/etc/longrein.toml"]
CMD ["serve", "--host", "0.0.0.0"]
