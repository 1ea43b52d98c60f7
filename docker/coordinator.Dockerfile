# Build from the repository's root: docker build -f docker/coordinator.Dockerfile -t hashfed-coordinator .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
# The coordinator never loads torch, which would be most of the image.
RUN python -c "import tomllib; print(*(need for need in tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'] if not need.startswith('torch')), sep='\n')" > /tmp/needs.txt \
    && python -m venv /opt/hashfed \
    && /opt/hashfed/bin/pip install --no-cache-dir --constraint constraints.txt --requirement /tmp/needs.txt 'psycopg[binary]' \
    && /opt/hashfed/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home hashfed && install -d -o hashfed -m 700 /coordinator
COPY --from=build /opt/hashfed /opt/hashfed
ENV PATH=/opt/hashfed/bin:$PATH HASHFED_DIR=/coordinator
USER 10001
VOLUME /coordinator
EXPOSE 9443 9444
HEALTHCHECK --interval=30s --timeout=20s --start-period=120s CMD ["hashfed", "coordinator", "ready"]
CMD ["hashfed", "coordinator", "serve"]
