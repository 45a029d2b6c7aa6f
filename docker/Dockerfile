# Build from the repository's root: docker build -f docker/Dockerfile -t dpproxy .
FROM python:3.12-slim-bookworm

# The proxy runs PostgreSQL's programs for its mirror. It needs no cluster from the package.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-common locales-all \
    && echo "create_main_cluster = false" >> /etc/postgresql-common/createcluster.conf \
    && apt-get install -y --no-install-recommends postgresql \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home dpproxy

COPY pyproject.toml README.md LICENSE /tmp/source/
COPY dpproxy /tmp/source/dpproxy
RUN pip install --no-cache-dir /tmp/source && rm -rf /tmp/source
COPY docker/entrypoint /usr/local/bin/entrypoint

USER 10001
WORKDIR /home/dpproxy
ENV DPPROXY_CONFIG=/etc/dpproxy/dpproxy.toml DPPROXY_LISTEN=0.0.0.0:6543 DPPROXY_METRICS=127.0.0.1:9187
EXPOSE 6543
HEALTHCHECK --interval=15s --timeout=15s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection(os.environ['DPPROXY_METRICS']); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
