FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# TLS to AWS trusts the system's certificates.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home leasehold
COPY --from=build /installed/bin/leasehold /usr/local/bin/leasehold
USER 10001
WORKDIR /home/leasehold
# With no shell in between, it is process 1: it gets SIGTERM, and reaps orphans.
ENTRYPOINT ["leasehold"]
CMD ["--help"]
