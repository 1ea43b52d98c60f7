# Build from the repository's root, with --target cpu or --target cuda:
#   docker build -f docker/owner.Dockerfile --target cpu -t hashfed-owner .
FROM python:3.11-slim-bookworm AS build
# An index with the build of torch that you want. PyTorch's CPU index saves gigabytes in the cpu image.
# Left empty, pip's default build is taken, which on x86-64 brings the CUDA libraries.
ARG TORCH_INDEX=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/hashfed \
    && /opt/hashfed/bin/pip install --no-cache-dir ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} \
        --constraint constraints.txt ".[media]"

FROM python:3.11-slim-bookworm AS cpu
RUN useradd --uid 10001 --create-home hashfed && install -d -o hashfed -m 700 /owner /data
COPY --from=build /opt/hashfed /opt/hashfed
ENV PATH=/opt/hashfed/bin:$PATH HASHFED_DIR=/owner HF_HOME=/owner/models
USER 10001
VOLUME /owner
HEALTHCHECK --interval=30s --timeout=20s --start-period=1h CMD ["hashfed", "owner", "ready"]
CMD ["hashfed", "owner", "run"]

# torch brings CUDA's libraries, and NVIDIA's container toolkit brings the driver: run with --gpus all.
FROM cpu AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN python -c "import sys, torch; sys.exit(None if torch.version.cuda else 'This torch lacks CUDA. Unset TORCH_INDEX.')"
