FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/postbell && /opt/postbell/bin/pip install --no-cache-dir /source

FROM python:3.11-slim-bookworm
# `postbell run` starts this Redis itself when the config names no other.
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /app postbell \
    && install -d -o postbell -g postbell -m 700 /app /app/data
COPY --from=build /opt/postbell /opt/postbell
ENV PATH=/opt/postbell/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /app
ENTRYPOINT ["postbell"]
CMD ["run"]
