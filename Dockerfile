# Torch's wheels carry CUDA, and the NVIDIA container runtime brings the driver, so a plain Python image will do.
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM base AS dependencies
WORKDIR /src
COPY requirements.lock ./
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --require-hashes --only-binary :all: --requirement requirements.lock

FROM base AS wheel
WORKDIR /src
COPY pyproject.toml README.md ./
COPY app app
RUN python -m pip wheel --no-deps --wheel-dir /wheel .

FROM base
# Triton compiles C at run time. Debian keeps only the newest version of a package, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /cache --no-create-home headway \
    && install --directory --owner headway --group headway /cache
# A change to Headway leaves this layer of several gigabytes as it is.
COPY --from=dependencies /opt/venv /opt/venv
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    /opt/venv/bin/pip install --no-deps /wheel/*.whl && /opt/venv/bin/pip check

# Only /cache and /tmp are written to. Some clusters mount the driver in /usr/local/nvidia.
ENV PATH=/opt/venv/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/cache \
    HF_HOME=/cache/huggingface \
    HF_HUB_DISABLE_PROGRESS_BARS=1 \
    TRITON_CACHE_DIR=/cache/triton \
    HEADWAY_CACHE_DIR=/cache/headway \
    HEADWAY_HOST=0.0.0.0 \
    HEADWAY_PORT=8000 \
    HEADWAY_LOG_FORMAT=json
# A models.yaml that is mounted here replaces the shipped one.
WORKDIR /config
USER 10001:10001
VOLUME ["/cache", "/tmp"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30m CMD ["python", "-c", "import http.client, os; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['HEADWAY_PORT'])); \
server.request('GET', '/health'); raise SystemExit(server.getresponse().status != 200)"]
ENTRYPOINT ["headway"]
CMD ["serve"]
