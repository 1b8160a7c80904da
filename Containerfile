# An image with hakase and the programs that its agents use most. docs/install.md shows how to run it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 hakase \
    && install -d -o hakase -g hakase -m 700 /home/hakase/.hakase \
    && install -d -o hakase -g hakase /work
COPY --from=build /source/target/release/hakase /usr/local/bin/hakase
USER hakase
ENV LANG=C.UTF-8
VOLUME /home/hakase/.hakase
WORKDIR /work
# tini passes signals on, and collects the processes that outlive their parent.
ENTRYPOINT ["tini", "--", "hakase"]
